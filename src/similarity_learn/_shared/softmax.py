"""Class probabilities from held-out evidence, by a softmax whose weights all classes share.

E (n, n_classes, k) holds k pieces of evidence, such as similarities, for each row and class. The
probabilities are P = softmax(E w), which is McFadden's conditional logit.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from similarity_learn._shared.arrays import Array, reciprocal

# The L2 penalty on the weights of the standardised evidence, against the loss summed over the rows.
# It only keeps them finite: ten times more or less changed the Brier score by under 1%.
PENALTY = 0.1
LEAST_SPREAD = 1e-6  # a smaller standard deviation between the classes is rounding error


def fit_weights(
    folds: list[tuple[Array, Array, Array]], offsets: list[Array] | None = None
) -> Array:
    """Return w (k,). Each fold gives its evidence E, its rows' true classes and their weights.

    No weight is negative, so a higher similarity or a larger class never lowers a probability.
    ``offsets`` are added to each fold's logits.
    """
    n_rows = sum(counts.sum() for _, _, counts in folds)
    variances = sum(counts @ E.var(axis=1) for E, _, counts in folds) / n_rows
    spreads = np.sqrt(np.asarray(variances, np.float64))
    factors = reciprocal(spreads) * (spreads > LEAST_SPREAD)
    # Label smoothing, as in Platt's scaling: n rows without an error do not prove certainty.
    smoothing = 1 / (n_rows + 2)

    def objective(x: Array) -> tuple[float, Array]:
        loss = PENALTY * x @ x / 2
        gradient = PENALTY * x
        for fold, (evidence, truth, counts) in enumerate(folds):
            logits = evidence @ (x * factors).astype(evidence.dtype)
            log_P = log_softmax(logits + offsets[fold] if offsets else logits, axis=1)
            at_truth = np.arange(len(truth)), truth
            loss -= counts @ ((1 - smoothing) * log_P[at_truth] + smoothing * log_P.mean(axis=1))
            errors = np.exp(log_P) - smoothing / log_P.shape[1]
            errors[at_truth] -= 1 - smoothing
            errors *= counts[:, None]
            gradient = gradient + factors * np.tensordot(errors, evidence, 2)
        return float(loss), gradient

    start = np.zeros(len(factors))
    options = {"ftol": float(np.finfo(folds[0][0].dtype).eps) * 10, "maxiter": 200}
    bounds = [(0, None)] * len(start)
    best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return np.asarray(best.x * factors)
