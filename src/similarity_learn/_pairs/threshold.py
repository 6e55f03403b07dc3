"""Placing a verifier's threshold on the similarities of held-out pairs."""

import numpy as np
from sklearn.metrics import roc_curve

from similarity_learn._shared.arrays import Array
from similarity_learn._shared.reporting import warn

CRITERIA = ("accuracy", "f1", "equal_error")


def choose_threshold(
    scores: Array, same: Array, weights: Array, criterion: str | float, prior: float
) -> float:
    """Return the best threshold, midway between two scores.

    ``criterion`` is one of CRITERIA, or a false-accept rate. ``prior`` is the share of similar
    pairs among all pairs, which differs from their share among the held-out ones.
    """
    fpr, tpr, cuts = roc_curve(same, scores, sample_weight=weights, drop_intermediate=False)
    if criterion == "accuracy":
        best = np.argmax(prior * tpr - (1 - prior) * fpr)
    elif criterion == "f1":
        best = np.argmax(prior * tpr / (prior * (1 + tpr) + (1 - prior) * fpr))
    elif criterion == "equal_error":
        best = np.argmin(np.abs(fpr + tpr - 1))
    else:
        best = np.flatnonzero(fpr <= criterion)[-1]
        n_different = np.count_nonzero(~same)
        if 0 < float(criterion) * n_different < 1:
            warn(
                f"{n_different} held-out dissimilar pairs cannot show a false-accept rate of "
                f"{criterion}; the threshold rejects them all. Add dissimilar pairs.",
            )
    bounds = np.r_[scores.max(), cuts[1:], scores.min() - 1e-6]
    return float((bounds[best] + bounds[best + 1]) / 2)
