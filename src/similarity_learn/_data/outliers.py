"""The few corrupt rows, such as sentinels of -9999, that would decide every mean and variance."""

import numpy as np
from sklearn.utils.extmath import row_norms

from .._utils.arrays import Array, Matrix, dense, is_sparse, reciprocal, unit_rows
from .._utils.memory import blocks
from .._utils.reporting import warn
from .._utils.rows import Rows
from .dataset import Dataset
from .moments import Moments

# Outliers lie this many times farther out than every other row. Heavy tails, as of incomes or
# word counts, have no such gap.
GAP = 30
MAX_SHARE = 0.05  # of the rows; more are a part of the data
MIN_ROWS = 20
USUAL_REACH = 3  # standard deviations, at about which a column's farthest sound rows lie
SAMPLE_ROWS = 500  # on which the centre and the spread are estimated


def far_rows(rows: Rows) -> Array:
    """Return a mask (n,) of the rows that lie far beyond all others, as a whole or in a column."""
    if len(rows) < MIN_ROWS:
        return np.zeros(len(rows), bool)
    with np.errstate(over="ignore", invalid="ignore"):
        reach = _reach(rows)
    farthest = np.sort(reach)[-int(MAX_SHARE * len(rows)) - 1 :]
    gaps = np.flatnonzero(farthest[1:] / GAP > np.maximum(farthest[:-1], 1))
    return reach > farthest[gaps[0]] if len(gaps) else np.zeros(len(rows), bool)


def find_outliers(data: Dataset) -> Array:
    """Return ``far_rows``, less a small class that lies far away: that is there to be learned."""
    is_far = far_rows(data.rows)
    slots = data.strata + 1
    sizes = np.bincount(slots)
    is_far_class = np.bincount(slots, is_far) > sizes / 2
    is_far_class[0] = False
    if not data.supervision.judges_all_pairs:  # a row that no similar pair joins is no class
        is_far_class &= sizes > 1
    return np.asarray(is_far & ~is_far_class[slots])


def beyond_moments(rows: Rows, moments: Moments, by_column: bool = True) -> Array:
    """Do as ``far_rows`` for some rows, when only the moments of all others are left."""
    variances = moments.variances()
    is_far = np.zeros(len(rows), bool)
    with np.errstate(over="ignore"):
        for block in blocks(len(rows), 8 * rows.n_features):
            squares = (dense(rows.read(block)) - moments.mean) ** 2 / (GAP * USUAL_REACH) ** 2
            is_far[block] = squares.sum(axis=1) > variances.sum() / USUAL_REACH
            if by_column:
                is_far[block] |= ((squares > variances) & (variances > 0)).any(axis=1)
    return is_far & variances.any()


def warn_of_outliers(is_outlier: Array, name: str = "rows", has_numbers: bool = True) -> None:
    """Say that rows are left out, if any are. Those of a stream have no numbers."""
    if is_outlier.any():
        example = f", such as row {is_outlier.argmax()}," if has_numbers else ""
        warn(
            f"{is_outlier.sum()} of the {name}{example} lie far beyond all others, and are left "
            "out of the fit as outliers. If they hold sentinels such as -9999, impute those; if "
            "they are real, compress the scale, as with a logarithm."
        )


def _reach(rows: Rows) -> Array:
    """Return how far out each row lies, (n,), in units of how far most rows do."""
    sample = rows.read(slice(None, None, 1 + len(rows) // SAMPLE_ROWS))
    center = np.zeros(rows.n_features)
    column_factors = np.zeros(rows.n_features)
    if not is_sparse(sample):
        center = np.median(sample, axis=0)
        typical, most = _typical_and_most(np.abs(sample - center))
        # A column that is mostly constant, such as a rare category, has no spread to go by.
        column_factors = reciprocal(most) * (typical > 0)

    def deviations(X: Matrix) -> Matrix:
        return X if is_sparse(X) else np.abs(X - center)

    row_factor = reciprocal(_typical_and_most(row_norms(deviations(sample))[:, None])[1])
    reach = np.empty(len(rows))
    for block in rows.blocks():
        gaps = deviations(rows.read(block))
        reach[block] = row_norms(gaps) * row_factor
        if column_factors.any():
            gaps *= column_factors
            reach[block] = np.maximum(reach[block], gaps.max(axis=1))
    return reach


def _typical_and_most(deviations: Array) -> Array:
    """Return each column's median, and the value that only outliers exceed: (2, n_columns)."""
    return np.asarray(np.quantile(deviations, [0.5, 1 - MAX_SHARE], axis=0, method="lower"))


def leaves_a_line(data: Dataset) -> bool:
    """Whether the rows vary in two directions, once their lengths and units are evened out."""
    if data.precomputed or len(data) == 0:
        return False
    X = dense(data.rows.read(slice(None, None, 1 + len(data) // MIN_ROWS)))
    X = X - np.median(X, axis=0)
    X *= reciprocal(np.quantile(np.abs(X), 0.75, axis=0))
    return bool(np.linalg.matrix_rank(unit_rows(X), tol=1e-3) > 1)
