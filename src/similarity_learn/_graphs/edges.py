"""Edges from rows to their nearest rows of the same class or of others, found in blocks.

Throughout, ``same`` says where an edge may run: True within a class, False between classes, and
None anywhere. A row of class -1 has no edges.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from sklearn.utils.extmath import row_norms

from .._utils import shortcuts
from .._utils.arrays import Array, dense, inner, is_sparse, origin_near, squared_distances, subtract
from .._utils.matches import smallest
from .._utils.memory import blocks, require_memory
from .._utils.rows import Rows

EDGE_BYTES = 128  # while a sparse graph is being assembled
# The shortcuts run class by class, and pay only on so many rows.
SHORTCUT_ROWS = 1000
SHORTCUT_ROWS_PER_CLASS = 100
RADIUS_TREE_FEATURES = 10
TIE = 1e-6  # relative gap below which two distances may be equal in single precision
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

    @property
    def points(self) -> Array | None:
        """The rows, if they are dense, and so many that a shortcut to their neighbours may pay."""
        suits = self._kernel is None and not is_sparse(self._X) and len(self._X) > SHORTCUT_ROWS
        return self._X if suits else None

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
    Y = distances.points
    if Y is not None and classes.max() < len(Y) / SHORTCUT_ROWS_PER_CLASS:
        may_start, may_end = np.ones((2, len(Y)), bool) if ends is None else ends
        edges, is_open = _by_shortcut(Y, classes, k, same, may_start, may_end)
        parts.append(edges)
        ends = np.array([is_open, may_end])
    for rows, columns, squared in class_tiles(distances, classes, same, ends):
        # Single precision makes equal distances compare equal, whatever their rounding.
        chosen, rounded = smallest(squared.astype(np.float32), min(k, len(columns)))
        row, place = np.nonzero(np.isfinite(rounded))
        column = chosen[row, place]
        parts.append(Edges(rows[row], columns[column], squared[row, column]))
    return join_edges(parts)


def _by_shortcut(
    Y: Array, classes: Array, k: int, same: bool | None, may_start: Array, may_end: Array
) -> tuple[Edges, Array]:
    """Do as ``nearest_edges`` where a shortcut pays and is sure. Also mask the rows (n,) left."""
    known = np.flatnonzero(classes >= 0)
    groups = np.zeros_like(classes) if same is None else classes
    is_open = may_start.copy()
    parts = []
    for group in np.unique(groups[known]):
        is_member = groups[known] == group
        rows = known[is_member & may_start[known]]
        gallery = known[(~is_member if same is False else is_member) & may_end[known]]
        count = k + 1 + (same is not False)  # with the next neighbour, and the row itself
        has_tree = Y.shape[1] <= shortcuts.TREE_FEATURES and len(gallery) >= count
        if len(rows) == 0 or not (has_tree or shortcuts.screening_pays(len(gallery), count)):
            continue
        search = shortcuts.by_tree if has_tree else shortcuts.by_screening
        lengths, found = search(Y[rows], Y[gallery], count)
        is_other = gallery[found] != rows[:, None]
        places = np.cumsum(is_other, axis=1) * is_other
        # A tie for the last place goes to the earlier row, which only the full comparison knows.
        is_sure = lengths[places == k + 1] > lengths[places == k] * (1 + TIE)
        is_open[rows[is_sure]] = False
        row, place = np.nonzero(is_other & (places <= k) & is_sure[:, None])
        parts.append(Edges(rows[row], gallery[found[row, place]], lengths[row, place] ** 2))
    return join_edges(parts), is_open


def edges_within(
    distances: Distances, classes: Array, radius: float, same: bool, max_edges: int
) -> Edges | None:
    """List the edges up to a radius by a tree; None if no tree pays, or they are too many."""
    Y = distances.points
    if Y is None or Y.shape[1] > RADIUS_TREE_FEATURES:
        return None
    tree = KDTree(Y)
    step = 1 + len(Y) // SHORTCUT_ROWS
    if step * tree.query_ball_point(Y[::step], radius, return_length=True).sum() > max_edges:
        return None
    source, target = tree.query_pairs(radius, output_type="ndarray").T
    are_known = np.minimum(classes[source], classes[target]) >= 0
    is_permitted = are_known & ((classes[source] == classes[target]) == same)
    return distances.edges(source[is_permitted], target[is_permitted])
