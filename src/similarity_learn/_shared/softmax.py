"""Probabilities from held-out evidence, by a softmax whose weights all classes share.

With E (n, n_classes, k) the evidence, P = softmax(E w). That is McFadden's conditional logit.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from similarity_learn._shared.arrays import Array, reciprocal

# On the weights of standardised evidence, against the loss summed over the rows. It only keeps
# them finite; ten times more or less changed the Brier score by under 1%.
PENALTY = 0.1
LEAST_SPREAD = 1e-6  # evidence that differs less between the classes is rounding


def fit_weights(folds: list[tuple[Array, Array, Array]]) -> Array:
    """Return w (k,), from each fold's evidence, its rows' true classes and their counts.

    No weight is negative: more likeness, or a larger class, never speaks against a class.
    """
    n_rows = sum(counts.sum() for _, _, counts in folds)
    variances = sum(counts @ E.var(axis=1) for E, _, counts in folds) / n_rows
    spreads = np.sqrt(variances, dtype=np.float64)
    factors = reciprocal(spreads) * (spreads > LEAST_SPREAD)
    # As in Platt's scaling: n rows without an error do not show that there never is one.
    doubt = 1 / (n_rows + 2)

    def objective(x: Array) -> tuple[float, Array]:
        loss = PENALTY * x @ x / 2
        gradient = PENALTY * x
        for evidence, truth, counts in folds:
            logs = log_softmax(evidence @ (x * factors).astype(evidence.dtype), axis=1)
            own = np.arange(len(truth)), truth
            loss -= counts @ ((1 - doubt) * logs[own] + doubt * logs.mean(axis=1))
            errors = np.exp(logs) - doubt / logs.shape[1]
            errors[own] -= 1 - doubt
            errors *= counts[:, None]
            gradient = gradient + factors * np.tensordot(errors, evidence, 2)
        return float(loss), gradient

    start = np.zeros(len(factors))
    options = {"ftol": float(np.finfo(folds[0][0].dtype).eps) * 10, "maxiter": 200}
    bounds = [(0, None)] * len(start)
    best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return np.asarray(best.x * factors)
