"""A ridge regression on all levels and words, for what the kernel models leave unexplained.

The kernel sees only a text's leading axes and, in a large table, only the rows of its own part. One
sparse linear model of its leave-one-out residuals adds every single word, and every row of a level.
"""

from typing import NamedTuple

import numpy as np

from similarity_learn._shared.arrays import Array, Sparse, reciprocal
from similarity_learn._shared.reporting import track
from similarity_learn._shared.splits import make_splits

N_FOLDS = 4
RIDGES = (30.0, 8.0, 2.0, 0.5)  # in rows; they are tried on one fold until the error rises
N_STEPS = 15  # of conjugate gradients
MAX_ENTRIES = 2**25  # of the coefficients; with so many classes and terms, the model is left out


class TermsFit(NamedTuple):
    """The coefficients, and what they do on held-out records."""

    coefficients: Array  # (n_terms, n_outputs)
    held_out: Array  # (n_records, n_outputs)
    gains: Array  # (n_columns,): by how much shuffling a column's terms raises the squared error


def fit_terms(
    terms: Sparse,
    term_columns: Array,
    n_columns: int,
    residuals: Array,
    counts: Array,
    groups: Array,
    seed: int,
) -> TermsFit | None:
    """Fit the records' residuals, or return None if that does not help on held-out groups."""
    splits = [split for split in make_splits(groups, N_FOLDS, seed) if all(map(len, split))]
    if not splits or terms.shape[1] * residuals.shape[1] > MAX_ENTRIES:
        return None
    residuals = residuals - counts @ residuals / counts.sum()

    def solved(rows: Array, ridge: float) -> Array:
        weights = np.zeros(len(counts))
        weights[rows] = counts[rows]
        return _ridge(terms, residuals, weights, ridge)

    def error(predicted: Array, rows: Array) -> float:
        return float(counts[rows] @ ((residuals[rows] - predicted) ** 2).sum(axis=1))

    train, test = splits[0]
    test_terms = terms[test]
    ridge, least = RIDGES[0], np.inf
    for candidate in RIDGES:
        if (found := error(test_terms @ solved(train, candidate), test)) > least:
            break
        ridge, least = candidate, found

    held_out = np.zeros(residuals.shape)
    gains = np.zeros(n_columns)
    for train, test in track(splits, "words and levels"):
        coefficients, test_terms = solved(train, ridge), terms[test]
        held_out[test] = test_terms @ coefficients
        # Shuffling an additive term raises the error by twice its covariance with the target.
        of_terms = coefficients * (test_terms.T @ (residuals[test] * counts[test, None]))
        gains += 2 * np.bincount(term_columns, of_terms.sum(axis=1), n_columns) / counts.sum()
    if gains.sum() <= 0:
        return None
    return TermsFit(solved(np.arange(len(counts)), ridge), held_out, gains)


def _ridge(X: Sparse, Y: Array, weights: Array, ridge: float) -> Array:
    """Solve (XᵀWX + ridge I) B = XᵀWY by conjugate gradients, for all outputs in one pass."""
    W = weights[:, None].astype(X.dtype)
    residual = X.T @ (W * Y.astype(X.dtype))
    B = np.zeros_like(residual)
    direction = residual.copy()
    size = (residual**2).sum(axis=0)
    for _ in range(N_STEPS):
        product = X.T @ (W * (X @ direction)) + ridge * direction
        step = size * reciprocal((direction * product).sum(axis=0))
        B += step * direction
        residual -= step * product
        size, previous = (residual**2).sum(axis=0), size
        direction = residual + size * reciprocal(previous) * direction
    return np.asarray(B)
