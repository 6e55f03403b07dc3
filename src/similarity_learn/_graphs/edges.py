"""Edges from rows to their nearest rows of the same class or of others, found in blocks.

Throughout, ``same`` says where an edge may run: True within a class, False between classes, and
None anywhere. A row of class -1 has no edges.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from sklearn.utils.extmath import row_norms

from .._utils.arrays import Array, dense, inner, origin_near, squared_distances, subtract
from .._utils.matches import smallest
from .._utils.memory import blocks, require_memory
from .._utils.rows import Rows

EDGE_BYTES = 128  # while a sparse graph is being assembled
BATCH_ROWS = 128  # small classes are compared together, up to about this many rows


class Edges(NamedTuple):
    """Directed edges and their squared lengths, each (n_edges,)."""

    source: Array
    target: Array
    squared: Array


def join_edges(parts: list[Edges]) -> Edges:
    """Concatenate lists of edges; there may be none."""
    empty = Edges(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))
    return Edges(*map(np.concatenate, zip(empty, *parts, strict=True)))


def edge_squares(Y: Array, Z: Array, source: Array, target: Array) -> Array:
    """Return ‖Y[source] - Z[target]‖², (n_edges,)."""
    squared = np.empty(len(source), Y.dtype)
    for block in blocks(len(source), 16 * Y.itemsize * Y.shape[1]):  # tiles that stay in the cache
        gaps = Y.take(source[block], axis=0)
        gaps -= Z.take(target[block], axis=0)
        squared[block] = row_norms(gaps, squared=True)
    return squared


class Distances:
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
        """Yield blocks of the queries, each with its squared distances (block, n_gallery)."""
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
    distances: Distances, classes: Array, same: bool | None, ends: Array | None = None
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield (rows, columns, squared distances), infinite where no edge may run.

    ``ends``, (2, n), masks the rows at which an edge may start and those at which it may end.
    """
    may_start, may_end = np.ones((2, len(classes)), bool) if ends is None else ends
    known = np.flatnonzero(classes >= 0)
    for part in _class_batches(classes, known) if same else [known]:
        gallery = part[may_end[part]]
        for rows, squared in distances.tiles(part[may_start[part]], gallery):
            if same is not None:
                forbidden = np.not_equal if same else np.equal
                np.putmask(squared, forbidden(classes[rows, None], classes[gallery]), np.inf)
            inside = np.flatnonzero(may_end[rows])
            squared[inside, np.searchsorted(gallery, rows[inside])] = np.inf
            yield rows, gallery, squared


def _class_batches(classes: Array, known: Array) -> list[Array]:
    """Split the rows ``known`` into batches of whole classes."""
    order = known[np.argsort(classes[known], kind="stable")]
    starts = np.flatnonzero(np.diff(classes[order], prepend=-1))
    cuts = starts[np.flatnonzero(np.diff(starts // BATCH_ROWS, prepend=-1))]
    return [np.sort(batch) for batch in np.split(order, cuts[1:])]


def require_edge_memory(classes: Array, k: int, same: bool | None) -> None:
    """Refuse to join each row to k permitted rows if the edges cannot be held."""
    sizes = np.bincount(classes[classes >= 0]).astype(np.float64)
    permitted = np.zeros(len(sizes))
    if same is not False:
        permitted += sizes - 1
    if same is not True:
        permitted += sizes.sum() - sizes
    count = float(np.sum(sizes * np.minimum(permitted, min(k, len(classes)))))
    what = f"Joining {sizes.sum():,.0f} rows to {k:,} neighbours each"
    require_memory(count * EDGE_BYTES / 8, what, "Lower n_neighbors.")


def nearest_edges(
    distances: Distances, classes: Array, k: int, same: bool | None, ends: Array | None = None
) -> Edges:
    """Join each row to its k nearest permitted rows, or to as many as there are."""
    parts = []
    for rows, columns, squared in class_tiles(distances, classes, same, ends):
        # Single precision makes equal distances compare equal, whatever their rounding.
        chosen, rounded = smallest(squared.astype(np.float32), min(k, len(columns)))
        row, place = np.nonzero(np.isfinite(rounded))
        column = chosen[row, place]
        parts.append(Edges(rows[row], columns[column], squared[row, column]))
    return join_edges(parts)


def tree_edges(Y: Array, classes: Array, k: int, same: bool | None, ends: Array) -> Edges:
    """Do as ``nearest_edges`` for Y (n, d), but faster where dimensions and classes are few."""
    may_start, may_end = ends
    known = np.flatnonzero(classes >= 0)
    groups = np.zeros_like(classes) if same is None else classes
    parts = []
    for group in np.unique(groups[known]):
        member = groups[known] == group
        rows = known[member & may_start[known]]
        gallery = known[(~member if same is False else member) & may_end[known]]
        count = min(k + (same is not False), len(gallery))  # one spare, for the row itself
        if count == 0:
            continue
        lengths, found = KDTree(Y[gallery]).query(Y[rows], list(range(1, count + 1)))
        others = gallery[found] != rows[:, None]
        row, place = np.nonzero(others & (others.cumsum(axis=1) <= k))
        parts.append(Edges(rows[row], gallery[found[row, place]], lengths[row, place] ** 2))
    return join_edges(parts)
