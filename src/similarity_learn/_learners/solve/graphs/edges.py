"""Edges from rows to their nearest rows of the same class or of others, found in blocks.

Throughout, ``same`` says where an edge may run: True within a class, False between classes, and
None anywhere. A row of class -1 has no edges.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from sklearn.utils.extmath import row_norms

from similarity_learn._shared.arrays import (
    Array,
    dense,
    inner,
    is_sparse,
    origin_near,
    squared_distances,
    subtract,
)
from similarity_learn._shared.memory import blocks, require_memory
from similarity_learn._shared.nearest import Costs, MatchParams, collect, nearest
from similarity_learn._shared.rows import Rows

EDGE_BYTES = 128  # while a sparse graph is being assembled
# A k-d tree pays on so many rows, and so few features. It is built class by class.
TREE_ROWS = 1000
TREE_ROWS_PER_CLASS = 100
TREE_FEATURES = 5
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
        """The rows, if they are dense, and so many that a tree may pay."""
        suits = self._kernel is None and not is_sparse(self._X) and len(self._X) > TREE_ROWS
        return self._X if suits else None

    def to(self, gallery: Array) -> Callable[[Array], Array]:
        """Return the function from row numbers to their squared distances (n, n_gallery)."""
        columns = self._X[gallery] if self._kernel is None else self._kernel.positions[gallery]

        def measure(rows: Array) -> Array:
            if self._kernel is None:
                products = inner(self._X[rows], columns)
            else:
                products = dense(self._kernel.read(rows)[:, columns])
            return squared_distances(products, self._norms[rows], self._norms[gallery])

        return measure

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


def excluded(classes: Array, rows: Array, gallery: Array, same: bool | None) -> Array:
    """Return the mask (n_rows, n_gallery) of where no edge may run."""
    if same is False:
        return np.asarray(classes[rows, None] == classes[gallery])
    is_itself = rows[:, None] == gallery
    return np.asarray(is_itself | (classes[rows, None] != classes[gallery]) if same else is_itself)


def class_batches(classes: Array, same: bool | None) -> list[Array]:
    """Split the rows that have a class into batches that no edge leaves."""
    known = np.flatnonzero(classes >= 0)
    if not same:
        return [known]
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
    distances: Distances, classes: Array, k: int, same: bool | None, offered: Array | None = None
) -> Edges:
    """Join each row to its k nearest permitted rows, or to as many as there are.

    ``offered``, (n,), masks the rows at which an edge may end.
    """
    offered = classes >= 0 if offered is None else offered
    Y = distances.points
    parts = []
    is_open = np.ones(len(classes), bool)
    few_classes = classes.max() < len(classes) / TREE_ROWS_PER_CLASS
    if Y is not None and Y.shape[1] <= TREE_FEATURES and few_classes:
        parts.append(_by_tree(Y, classes, k, same, offered))
        is_open[parts[0].source] = False
    for batch in class_batches(classes, same):
        rows = batch[is_open[batch]]
        gallery = batch[offered[batch]]
        if len(rows) and len(gallery):
            parts.append(_among(distances, classes, rows, gallery, k, same))
    return join_edges(parts)


def _among(
    distances: Distances, classes: Array, rows: Array, gallery: Array, k: int, same: bool | None
) -> Edges:
    """Do as ``nearest_edges``, by comparing some rows with all of a gallery."""
    measure = distances.to(gallery)
    # Single precision makes equal distances compare equal, whatever their rounding.
    costs = Costs(len(rows), 24 * len(gallery), lambda block: measure(rows[block]).astype("f4"))
    search = MatchParams(min(k, len(gallery)), lambda b: excluded(classes, rows[b], gallery, same))
    squared, found = collect(nearest(costs, search))
    row, place = np.nonzero(np.isfinite(squared))
    return distances.edges(rows[row], gallery[found[row, place]])


def _by_tree(Y: Array, classes: Array, k: int, same: bool | None, offered: Array) -> Edges:
    """Do as ``nearest_edges``, for the rows whose last neighbour ties with no other."""
    groups = np.minimum(classes, 0) if same is None else classes
    count = k + 1 + (same is not False)  # with the next neighbour, and the row itself
    parts = []
    for group in np.unique(groups[classes >= 0]):
        rows = np.flatnonzero(groups == group)
        gallery = np.flatnonzero(offered & ((groups == group) != (same is False)))
        if len(gallery) < count:
            continue
        lengths, found = KDTree(Y[gallery]).query(Y[rows], count)
        is_other = gallery[found] != rows[:, None]
        places = np.cumsum(is_other, axis=1) * is_other
        is_sure = lengths[places == k + 1] > lengths[places == k] * (1 + TIE)
        row, place = np.nonzero(is_other & (places <= k) & is_sure[:, None])
        parts.append(Edges(rows[row], gallery[found[row, place]], lengths[row, place] ** 2))
    return join_edges(parts)


def edges_within(
    distances: Distances, classes: Array, radius: float, same: bool, max_edges: int
) -> Edges | None:
    """List the edges up to a radius by a tree; None if no tree pays, or they are too many."""
    Y = distances.points
    if Y is None or Y.shape[1] > RADIUS_TREE_FEATURES:
        return None
    tree = KDTree(Y)
    step = 1 + len(Y) // TREE_ROWS
    if step * tree.query_ball_point(Y[::step], radius, return_length=True).sum() > max_edges:
        return None
    source, target = tree.query_pairs(radius, output_type="ndarray").T
    are_known = np.minimum(classes[source], classes[target]) >= 0
    is_permitted = are_known & ((classes[source] == classes[target]) == same)
    return distances.edges(source[is_permitted], target[is_permitted])
