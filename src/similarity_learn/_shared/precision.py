"""From a user's verdicts to the precision of a grouping.

A model ranks pairs well, but does not know how many of them are right in a new collection. So its
logit z for a pair is corrected to a + b z (Platt scaling), with a and b fitted on the verdicts. The
precision is the mean corrected probability of the pairs that share a group. The verdicts may be
drawn more often at some z than at others, as the curve is conditional on z.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from similarity_learn._shared.arrays import Array

MIN_VERDICTS = 10  # fewer support no precision
# The standard deviations of the priors on a, around 0, and on b, around 1. They are wide, so that
# a dozen verdicts outweigh them.
PRIOR_SPREADS = np.array([2.0, 0.7])
LEAST_SLOPE = 0.05  # a better rank never gives a lower probability
N_SAMPLED_PAIRS = 5000  # over which the probabilities are averaged


class Curve(NamedTuple):
    """The correction a + b z."""

    intercept: float = 0.0
    slope: float = 1.0

    @classmethod
    def fit(cls, logits: Array, same: Array) -> Self:
        """Return the most probable curve, given the judged pairs' logits."""
        signs = np.where(same, 1, -1)
        design = np.c_[np.ones(len(logits)), logits] * signs[:, None]

        def loss(x: Array) -> tuple[float, Array]:
            deviations = (x - cls()) / PRIOR_SPREADS
            value = deviations @ deviations / 2 - log_expit(design @ x).sum()
            return value, deviations / PRIOR_SPREADS - expit(-design @ x) @ design

        bounds = [(None, None), (LEAST_SLOPE, None)]
        return cls(*minimize(loss, cls(), jac=True, bounds=bounds).x.tolist())

    def __call__(self, logits: Array) -> Array:
        """Return the corrected probabilities."""
        return np.asarray(expit(self.intercept + self.slope * logits))


def precision_of(
    labels: Array, probabilities: Callable[[Array], Array], sources: Array | None = None
) -> float | None:
    """Return the mean probability of the pairs that share a label, or None if there are none.

    With ``sources``, only pairs from two of them count.
    """
    order = np.argsort(labels, kind="stable")
    n_later = (
        np.searchsorted(labels[order], labels[order], side="right") - np.arange(len(order)) - 1
    )
    # Number all those pairs, and take them at even steps.
    ends = np.cumsum(n_later)
    count = min(int(ends[-1]), N_SAMPLED_PAIRS)
    numbers = ((np.arange(count) + 0.5) * ends[-1] / max(count, 1)).astype(np.int64)
    first = np.searchsorted(ends, numbers, side="right")
    pairs = order[np.c_[first, first + ends[first] - numbers]]
    if sources is not None:
        pairs = pairs[sources[pairs[:, 0]] != sources[pairs[:, 1]]]
    return float(probabilities(pairs).mean()) if len(pairs) else None
