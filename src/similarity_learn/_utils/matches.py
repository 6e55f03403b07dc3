"""The best matches of queries in a gallery: exact, in blocks, with ties broken by row number."""

from collections.abc import Callable, Iterator

import numpy as np
from sklearn.utils.extmath import row_norms

from .arrays import Array, Matrix, inner, is_sparse, squared_distances, unit_rows
from .memory import blocks
from .reporting import track
from .rows import Rows

# Up to this many neighbours, repeated passes of argmin beat a partition.
FEW_NEIGHBORS = 24

# A block of queries, their values (block, k) and their gallery rows (block, k), best first
Matches = Iterator[tuple[slice, Array, Array]]


def smallest(values: Array, k: int) -> tuple[Array, Array]:
    """Return the columns and values, (n, k), of each row's k smallest. Overwrites ``values``."""
    rows = np.arange(len(values))
    if k <= FEW_NEIGHBORS:
        columns = np.empty((len(rows), k), np.intp)
        found = np.empty((len(rows), k), values.dtype)
        for place in range(k):
            best = values.argmin(axis=1)
            columns[:, place] = best
            found[:, place] = values[rows, best]
            values[rows, best] = np.inf
        return columns, found
    bound = np.partition(values, k - 1, axis=1)[:, k - 1, None]
    keep = values <= bound
    surplus = keep.sum(axis=1) - k
    for row in np.flatnonzero(surplus):
        keep[row, np.flatnonzero(values[row] == bound[row])[-surplus[row] :]] = False
    entries = np.flatnonzero(keep).reshape(-1, k)
    columns = entries - values.shape[1] * rows[:, None]
    found = values.take(entries)
    order = np.argsort(found, axis=1, kind="stable")
    return np.take_along_axis(columns, order, 1), np.take_along_axis(found, order, 1)


def unit_gallery(rows: Rows, dtype: type) -> Matrix:
    """Return a unit-length copy of the rows, to search by cosine."""
    if is_sparse(rows.source) and rows.n_mapped is None:
        return unit_rows(rows.read(dtype=dtype))
    return rows.mapped(unit_rows, rows.n_features).collect(dtype)


def most_similar(queries: Rows, gallery: Matrix, k: int, skip_self: bool = False) -> Matches:
    """Yield (block of queries, cosines, gallery rows), best first, for a unit-length gallery."""

    def negated(X: Matrix) -> Array:
        return inner(-unit_rows(X).astype(gallery.dtype), gallery)

    for block, costs, rows in _cheapest(queries, negated, gallery, k, skip_self):
        yield block, np.clip(0.0 - costs, -1, 1), rows


def best_cosines(queries: Rows, gallery: Rows, k: int, skip_self: bool) -> Matches:
    """Do as ``most_similar``, for a gallery of any length."""
    dtype = np.float32 if gallery.source.dtype == np.float32 else np.float64
    return most_similar(queries, unit_gallery(gallery, dtype), k, skip_self)


def nearest(queries: Rows, gallery: Array, k: int, skip_self: bool = False) -> Matches:
    """Yield (block of queries, squared Euclidean distances, gallery rows), best first."""
    norms = row_norms(gallery, squared=True)

    def squared(X: Array) -> Array:
        return squared_distances(X @ gallery.T, row_norms(X, squared=True), norms)

    return _cheapest(queries, squared, gallery, k, skip_self)


def _cheapest(
    queries: Rows, cost: Callable[[Matrix], Array], gallery: Matrix, k: int, skip_self: bool
) -> Matches:
    """Yield the k gallery rows of least cost; with ``skip_self``, query i is gallery row i."""
    row_bytes = max(2 * gallery.dtype.itemsize * gallery.shape[0], queries.row_bytes)
    for block in track(blocks(len(queries), row_bytes, at_least=256), "neighbours"):
        costs = cost(queries.read(block))
        if skip_self:
            costs[np.arange(len(costs)), np.arange(block.start, block.stop)] = np.inf
        rows, costs = smallest(costs, k)
        yield block, costs, rows
