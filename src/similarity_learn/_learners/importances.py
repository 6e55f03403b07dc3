"""What a fitted map makes of each feature, free of the features' units."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from similarity_learn._learners.solve.data.outliers import outlier_mask
from similarity_learn._learners.solve.features.linear_output import LinearOutput
from similarity_learn._shared.arrays import (
    Array,
    Matrix,
    dense,
    is_sparse,
    origin_near,
    reciprocal,
    subtract,
)
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.sampling import lexicographic_ranks, shuffle

# A kernel's importances cost one transformed row for each feature and each row of a sample. The
# sample has this many rows over the number of features, within the bounds.
PROBES = 20_000
SAMPLE_ROWS = (8, 400)


def linear_importances(components: Array, variances: Array) -> Array:
    """Return the features' shares of M_jj * variance_j, (n_features,).

    That is how far the output moves, squared, when a feature moves by its standard deviation.
    """
    return _shares(np.einsum("ij,ij->j", components, components) * variances)


def probed_importances(embed: Callable[[Matrix], Array], rows: Matrix) -> Array:
    """Do as ``linear_importances`` for any map, by moving each feature in some of the rows."""
    rows = rows[np.flatnonzero(~outlier_mask(Rows(rows)))].astype(np.float64)
    rows = rows[np.argsort(lexicographic_ranks(Rows(rows)))]
    least = dense(rows.min(axis=0)).ravel()
    variances, sizes = _variances_and_steps(rows)
    varying = np.flatnonzero(variances)
    n_rows = int(np.clip(PROBES // max(len(varying), 1), *SAMPLE_ROWS))
    moves = np.zeros(len(sizes))
    for number in shuffle(rows.shape[0], 0)[:n_rows]:
        row = rows[[number]]
        start = embed(row)
        # A step goes down if that stays within the data, so that a count never turns negative.
        goes_down = dense(row).ravel() - sizes >= least
        steps = sparse.diags_array(np.where(goes_down, -sizes, sizes), format="csr")
        copies = Rows(row, np.zeros(len(varying), int))
        for block in copies.blocks():
            step = steps[varying[block]]
            moved = copies.read(block) + (step if is_sparse(row) else step.toarray())
            moves[varying[block]] += row_norms(embed(moved) - start, squared=True)
    return _shares(moves * variances * reciprocal(sizes**2))


def _variances_and_steps(rows: Matrix) -> tuple[Array, Array]:
    """Return each feature's variance, and the size of the departures that make up most of it.

    For a rare category that size is the jump from 0 to 1, where a kernel has long saturated.
    """
    X = subtract(rows, origin_near(rows))
    mean, second, third, fourth = ((X**power).mean(axis=0) for power in (1, 2, 3, 4))
    variances = np.maximum(second - mean**2, 0) * (
        dense(rows.max(axis=0) > rows.min(axis=0)).ravel()
    )
    fourth += 6 * mean**2 * second - 4 * mean * third - 3 * mean**4
    return variances, np.sqrt(np.maximum(fourth * reciprocal(variances), variances))


def _shares(values: Array) -> Array:
    """Scale values to a sum of one. If all are zero, they share alike."""
    return values / values.sum() if values.any() else np.full(len(values), 1 / len(values))


def correlation_shares(
    X: Array, Y: Array, output: LinearOutput, center: Array, importances: Array
) -> Array:
    """Split the cosine of each pair's outputs among the features, (n, n_features).

    With u and v the rows less ``center``, and b the offset, the outputs are Wᵀu + b and Wᵀv + b.
    Their product is uᵀW(Wᵀv / 2 + b) + vᵀW(Wᵀu / 2 + b) + bᵀb. The first two terms are sums over
    the features. The last is the same for all pairs, and is shared out by the importances.
    """
    A = output(Rows(X), np.float64)
    B = output(Rows(Y), np.float64)
    offset = (center - output.mean) @ output.components.T
    shares = (X - center) * ((B + offset) @ output.components) / 2
    shares += (Y - center) * ((A + offset) @ output.components) / 2
    shares += importances * (offset @ offset)
    return np.asarray(shares * reciprocal(row_norms(A) * row_norms(B))[:, None])
