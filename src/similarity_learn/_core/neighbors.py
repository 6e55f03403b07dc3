"""Exact neighbour search in blocks, with ties broken by row number."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.utils.extmath import row_norms

from .arrays import Array, Matrix, dense, inner, origin_near, squared_distances, subtract, unit_rows
from .memory import blocks
from .progress import track
from .rows import Rows

# Up to this many neighbours, repeated passes of argmin beat a partition.
FEW_NEIGHBORS = 24

Matches = Iterator[tuple[slice, Array, Array]]


class Edges(NamedTuple):
    """Directed edges and their squared lengths."""

    source: Array
    target: Array
    squared: Array


def join_edges(parts: list[Edges]) -> Edges:
    empty = Edges(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))
    return Edges(*map(np.concatenate, zip(empty, *parts, strict=True)))


class Points:
    """Squared distances between rows: Euclidean, or those that a precomputed kernel implies."""

    def __init__(self, rows: Rows, precomputed: bool = False) -> None:
        self._kernel = rows if precomputed else None
        if precomputed:
            self._norms = rows.source.diagonal()[rows.positions].astype(np.float64)
        else:
            X = rows.read()
            self._X = subtract(X, origin_near(X))
            self._norms = row_norms(self._X, squared=True)

    def tiles(self, queries: Array, gallery: Array) -> Iterator[tuple[Array, Array]]:
        """Yield blocks of the queries, each with its squared distances to the gallery."""
        columns = self._X[gallery] if self._kernel is None else self._kernel.positions[gallery]
        for block in blocks(len(queries), 24 * len(gallery), at_least=64):
            rows = queries[block]
            if self._kernel is None:
                products = inner(self._X[rows], columns)
            else:
                products = dense(self._kernel.read(rows)[:, columns])
            yield rows, squared_distances(products, self._norms[rows], self._norms[gallery])

    def edges(self, source: Array, target: Array) -> Edges:
        """Measure the given edges."""
        if self._kernel is not None:
            at = self._kernel.positions
            products = dense(self._kernel.source[at[source], at[target]]).astype(np.float64)
            squared = np.maximum(self._norms[source] + self._norms[target] - 2 * products, 0)
            return Edges(source, target, squared)
        squared = np.empty(len(source))
        for block in blocks(len(source), 3 * Rows(self._X).row_bytes):
            gaps = self._X[source[block]] - self._X[target[block]]
            squared[block] = row_norms(gaps, squared=True)
        return Edges(source, target, squared)


def class_tiles(
    points: Points, classes: Array, same: bool | None, split: int = 0
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield (rows, columns, squared distances), infinite where no edge may run.

    Edges join distinct rows of the same class, of different classes, or, for None, of any.
    With a ``split``, they run only from the rows after it to those before it.
    """
    known = np.flatnonzero(classes >= 0)
    for part in _class_batches(classes, known) if same else [known]:
        gallery = part[part < split] if split else part
        for rows, squared in points.tiles(part[part >= split], gallery):
            if same is not None:
                compare = np.not_equal if same else np.equal
                np.putmask(squared, compare(classes[rows, None], classes[gallery]), np.inf)
            if not split:
                squared[np.arange(len(rows)), np.searchsorted(gallery, rows)] = np.inf
            yield rows, gallery, squared


def _class_batches(classes: Array, known: Array) -> list[Array]:
    """Split rows into batches of whole classes; small classes share a batch."""
    order = known[np.argsort(classes[known], kind="stable")]
    starts = np.flatnonzero(np.diff(classes[order], prepend=-1))
    cuts = starts[np.flatnonzero(np.diff(starts // 128, prepend=-1))]
    return [np.sort(batch) for batch in np.split(order, cuts[1:])]


def nearest_edges(
    points: Points, classes: Array, k: int, same: bool | None, split: int = 0
) -> Edges:
    """Join each row to its k nearest permitted rows, or to as many as there are."""
    parts = []
    for rows, columns, squared in class_tiles(points, classes, same, split):
        # Single precision makes equal distances compare equal, whatever their rounding.
        chosen, rounded = smallest(squared.astype(np.float32), min(k, len(columns)))
        row, place = np.nonzero(np.isfinite(rounded))
        column = chosen[row, place]
        parts.append(Edges(rows[row], columns[column], squared[row, column]))
    return join_edges(parts)


def tree_edges(Y: Array, classes: Array, k: int, same: bool | None) -> Edges:
    """Do as ``nearest_edges`` in n log n time, for few dimensions and classes."""
    known, parts = np.flatnonzero(classes >= 0), []
    groups = np.zeros_like(classes) if same is None else classes
    for group in np.unique(groups[known]):
        member = groups[known] == group
        rows, gallery = known[member], known[~member if same is False else member]
        count = min(k + (same is not False), len(gallery))  # one spare, for the row itself
        lengths, found = KDTree(Y[gallery]).query(Y[rows], list(range(1, count + 1)))
        others = gallery[found] != rows[:, None]
        row, place = np.nonzero(others & (others.cumsum(axis=1) <= k))
        parts.append(Edges(rows[row], gallery[found[row, place]], lengths[row, place] ** 2))
    return join_edges(parts)


def smallest(values: Array, k: int) -> tuple[Array, Array]:
    """Return the columns and values of each row's k smallest entries. Overwrites ``values``."""
    rows = np.arange(len(values))
    if k <= FEW_NEIGHBORS:
        columns, found = np.empty((len(rows), k), np.intp), np.empty((len(rows), k), values.dtype)
        for place in range(k):
            columns[:, place] = best = values.argmin(axis=1)
            found[:, place] = values[rows, best]
            values[rows, best] = np.inf
        return columns, found
    bound = np.partition(values, k - 1, axis=1)[:, k - 1, None]
    keep = values <= bound
    surplus = keep.sum(axis=1) - k
    for row in np.flatnonzero(surplus):
        keep[row, np.flatnonzero(values[row] == bound[row])[-surplus[row] :]] = False
    columns = (np.flatnonzero(keep) % values.shape[1]).reshape(-1, k)
    found = values[keep].reshape(-1, k)
    order = np.argsort(found, axis=1, kind="stable")
    return np.take_along_axis(columns, order, 1), np.take_along_axis(found, order, 1)


def unit_gallery(rows: Rows, dtype: type) -> Matrix:
    """Return a unit-length copy of the rows, to search by cosine."""
    if sparse.issparse(rows.source) and rows.dense_width is None:
        return unit_rows(rows.read(dtype=dtype))
    return rows.mapped(unit_rows, rows.width).collect(dtype)


def most_similar(queries: Rows, gallery: Matrix, k: int, skip_self: bool = False) -> Matches:
    """Yield (block of queries, cosines, gallery rows), best first, for a unit-length gallery."""

    def negated(X: Matrix) -> Array:
        return inner(-unit_rows(X).astype(gallery.dtype), gallery)

    for block, costs, rows in _cheapest(queries, negated, gallery, k, skip_self):
        yield block, np.clip(0.0 - costs, -1, 1), rows


def nearest(queries: Rows, gallery: Array, k: int, skip_self: bool = False) -> Matches:
    """Yield (block of queries, squared Euclidean distances, gallery rows), best first."""
    norms = row_norms(gallery, squared=True)

    def squared(X: Array) -> Array:
        return squared_distances(X @ gallery.T, row_norms(X, squared=True), norms)

    return _cheapest(queries, squared, gallery, k, skip_self)


def _cheapest(
    queries: Rows, cost: Callable[[Matrix], Array], gallery: Matrix, k: int, skip_self: bool
) -> Matches:
    row_bytes = max(2 * gallery.dtype.itemsize * gallery.shape[0], queries.row_bytes)
    for block in track(blocks(len(queries), row_bytes, at_least=256), "neighbours"):
        costs = cost(queries.read(block))
        if skip_self:
            costs[np.arange(len(costs)), np.arange(block.start, block.stop)] = np.inf
        rows, costs = smallest(costs, k)
        yield block, costs, rows
