"""The few corrupt rows, such as sentinels of -9999, that would decide every mean and variance."""

import numpy as np
from sklearn.utils.extmath import row_norms

from similarity_learn._learners.solve.data.dataset import Dataset
from similarity_learn._learners.solve.data.moments import Moments
from similarity_learn._shared.arrays import Array, Matrix, dense, is_sparse, reciprocal, unit_rows
from similarity_learn._shared.memory import blocks
from similarity_learn._shared.reporting import warn
from similarity_learn._shared.rows import Rows

# Outliers lie this many times farther out than every other row. Heavy tails, as of incomes or
# word counts, have no such gap.
GAP = 30
MAX_SHARE = 0.05  # of the rows; more are a part of the data
MIN_ROWS = 20
USUAL_REACH = 3  # standard deviations, at about which a column's farthest sound rows lie
SAMPLE_ROWS = 500  # on which the centre and the spread are estimated


def outlier_mask(rows: Rows) -> Array:
    """Return a mask (n,) of the rows that lie far beyond all others, as a whole or in a column."""
    if len(rows) < MIN_ROWS:
        return np.zeros(len(rows), bool)
    with np.errstate(over="ignore", invalid="ignore"):
        reach = _reach(rows)
    farthest = np.sort(reach)[-int(MAX_SHARE * len(rows)) - 1 :]
    gaps = np.flatnonzero(farthest[1:] / GAP > np.maximum(farthest[:-1], 1))
    return reach > farthest[gaps[0]] if len(gaps) else np.zeros(len(rows), bool)


def find_outliers(data: Dataset) -> Array:
    """Return ``outlier_mask``, less a small class that lies far away: that is there to be learned."""
    is_far = outlier_mask(data.rows)
    if not is_far.any():
        return is_far
    slots = data.strata + 1
    sizes = np.bincount(slots)
    is_far_class = np.bincount(slots, is_far) > sizes / 2
    is_far_class[0] = False
    if not data.supervision.judges_all_pairs:  # a row that no similar pair joins is no class
        is_far_class &= sizes > 1
    return np.asarray(is_far & ~is_far_class[slots])


def extremes_of(rows: Rows) -> Array:
    """Return each column's least and greatest value, (2, n_features)."""
    ends = []
    for block in rows.blocks():
        X = rows.read(block, np.result_type(rows.source.dtype, np.float32))
        ends += [dense(X.min(axis=0)).ravel(), dense(X.max(axis=0)).ravel()]
    return np.array([np.min(ends, axis=0), np.max(ends, axis=0)], dtype=np.float64)


def beyond_summary(rows: Rows, moments: Moments, extremes: Array | None) -> Array:
    """Do as ``outlier_mask`` for some rows, from the moments and the extremes of all others."""
    reach = USUAL_REACH * np.sqrt(moments.variances())
    if extremes is not None:
        reach = np.maximum(reach, np.abs(extremes - moments.mean).max(axis=0))
    is_far = np.zeros(len(rows), bool)
    if not reach.any():
        return is_far
    row_reach = max(reach.max(), np.sqrt(moments.variances().sum()))
    with np.errstate(over="ignore"):
        for block in blocks(len(rows), 8 * rows.n_features):
            gaps = np.abs(dense(rows.read(block)) - moments.mean) / GAP
            is_far[block] = (row_norms(gaps) > row_reach) | ((gaps > reach) & (reach > 0)).any(
                axis=1
            )
    return is_far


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
