"""Logistic regression with a normal prior, by Newton's method."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from similarity_learn._shared.arrays import Array

MAX_STEPS = 50
TOLERANCE = 1e-4


class Posterior(NamedTuple):
    """The most probable weights, and the Laplace approximation around them."""

    mean: Array
    covariance: Array


def fit_logistic(X: Array, y: Array, weights: Array, offsets: Array, spreads: Array) -> Posterior:
    """Fit logits ``offsets + X @ w``, where each w has a prior around 0 with its own spread."""
    signs = np.where(y, 1, -1)
    precisions = 1 / spreads**2

    def log_posterior(w: Array) -> float:
        return float(weights @ log_expit(signs * (offsets + X @ w)) - precisions @ w**2 / 2)

    w = np.zeros(X.shape[1])
    for _ in range(MAX_STEPS):
        p = expit(offsets + X @ w)
        hessian = (X.T * (weights * p * (1 - p))) @ X + np.diag(precisions)
        step = np.linalg.solve(hessian, X.T @ (weights * (y - p)) - precisions * w)
        reached = log_posterior(w)
        while np.abs(step).max() > TOLERANCE and log_posterior(w + step) < reached:
            step /= 2
        w += step
        if np.abs(step).max() <= TOLERANCE:
            break
    return Posterior(w, np.linalg.inv(hessian))
