"""Edges from rows to their nearest rows of the same class or of others, found in blocks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from sklearn.utils.extmath import row_norms

from .arrays import Array, dense, inner, origin_near, squared_distances, subtract
from .matches import smallest
from .memory import blocks, require_memory
from .rows import Rows

EDGE_BYTES = 128  # while a sparse graph is being assembled


class Edges(NamedTuple):
    """Directed edges and their squared lengths."""

    source: Array
    target: Array
    squared: Array


class Ends(NamedTuple):
    """Masks of the rows at which an edge may start, and may end."""

    sources: Array
    targets: Array

    @classmethod
    def anywhere(cls, n_rows: int) -> "Ends":
        return cls(*np.ones((2, n_rows), bool))

    @classmethod
    def into_gallery(cls, n_gallery: int, n_queries: int) -> "Ends":
        """For queries that are stacked below a gallery."""
        in_gallery = np.arange(n_gallery + n_queries) < n_gallery
        return cls(~in_gallery, in_gallery)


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
    points: Points, classes: Array, same: bool | None, ends: Ends | None = None
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield (rows, columns, squared distances), infinite where no edge may run.

    Edges join distinct rows of the same class, of different classes, or, for None, of any.
    """
    ends = ends or Ends.anywhere(len(classes))
    known = np.flatnonzero(classes >= 0)
    for part in _class_batches(classes, known) if same else [known]:
        gallery = part[ends.targets[part]]
        for rows, squared in points.tiles(part[ends.sources[part]], gallery):
            if same is not None:
                compare = np.not_equal if same else np.equal
                np.putmask(squared, compare(classes[rows, None], classes[gallery]), np.inf)
            inside = np.flatnonzero(ends.targets[rows])
            squared[inside, np.searchsorted(gallery, rows[inside])] = np.inf
            yield rows, gallery, squared


def _class_batches(classes: Array, known: Array) -> list[Array]:
    """Split rows into batches of whole classes; small classes share a batch."""
    order = known[np.argsort(classes[known], kind="stable")]
    starts = np.flatnonzero(np.diff(classes[order], prepend=-1))
    cuts = starts[np.flatnonzero(np.diff(starts // 128, prepend=-1))]
    return [np.sort(batch) for batch in np.split(order, cuts[1:])]


def require_edge_memory(classes: Array, k: int, same: bool | None) -> None:
    """Refuse to join each row to k permitted rows if the edges cannot be held."""
    sizes = np.bincount(classes[classes >= 0]).astype(np.float64)
    mates, others = sizes - 1, sizes.sum() - sizes
    permitted = mates + others if same is None else mates if same else others
    count = float(np.sum(sizes * np.minimum(permitted, min(k, len(classes)))))
    what = f"Joining {sizes.sum():,.0f} rows to {k:,} neighbours each"
    require_memory(count * EDGE_BYTES / 8, what, "Lower n_neighbors.")


def nearest_edges(
    points: Points, classes: Array, k: int, same: bool | None, ends: Ends | None = None
) -> Edges:
    """Join each row to its k nearest permitted rows, or to as many as there are."""
    parts = []
    for rows, columns, squared in class_tiles(points, classes, same, ends):
        # Single precision makes equal distances compare equal, whatever their rounding.
        chosen, rounded = smallest(squared.astype(np.float32), min(k, len(columns)))
        row, place = np.nonzero(np.isfinite(rounded))
        column = chosen[row, place]
        parts.append(Edges(rows[row], columns[column], squared[row, column]))
    return join_edges(parts)


def tree_edges(Y: Array, classes: Array, k: int, same: bool | None, ends: Ends) -> Edges:
    """Do as ``nearest_edges``, but faster where dimensions and classes are few."""
    known, parts = np.flatnonzero(classes >= 0), []
    groups = np.zeros_like(classes) if same is None else classes
    for group in np.unique(groups[known]):
        member = groups[known] == group
        rows, gallery = known[member], known[~member if same is False else member]
        rows, gallery = rows[ends.sources[rows]], gallery[ends.targets[gallery]]
        count = min(k + (same is not False), len(gallery))  # one spare, for the row itself
        if count == 0:
            continue
        lengths, found = KDTree(Y[gallery]).query(Y[rows], list(range(1, count + 1)))
        others = gallery[found] != rows[:, None]
        row, place = np.nonzero(others & (others.cumsum(axis=1) <= k))
        parts.append(Edges(rows[row], gallery[found[row, place]], lengths[row, place] ** 2))
    return join_edges(parts)
