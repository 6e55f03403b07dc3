"""Find the edges from each row to its nearest rows of the same class, or of other classes.

Throughout, ``same`` says which edges are permitted: True within a class, False between classes, and
None both. A row of class -1 is unlabelled and has no edges. Distances are computed in blocks.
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

EDGE_BYTES = 128  # memory per edge while a sparse graph is being assembled
# A k-d tree beats brute force only with more rows than this, and at most this many features.
# A nearest-neighbour search builds one tree per class, so the classes must be large too.
TREE_ROWS = 1000
TREE_ROWS_PER_CLASS = 100
TREE_FEATURES = 5
RADIUS_TREE_FEATURES = 10
TIE_TOLERANCE = (
    1e-6  # relative difference below which two distances may be equal in single precision
)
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


def squared_edge_lengths(Y: Array, Z: Array, source: Array, target: Array) -> Array:
    """Return ‖Y[source] - Z[target]‖², (n_edges,)."""
    squared = np.empty(len(source), Y.dtype)
    # The blocks are small, so that they stay in the processor's cache.
    for block in blocks(len(source), 16 * Y.itemsize * Y.shape[1]):
        differences = Y.take(source[block], axis=0)
        differences -= Z.take(target[block], axis=0)
        squared[block] = row_norms(differences, squared=True)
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
    def points_for_tree(self) -> Array | None:
        """The rows, if they are dense and numerous enough for a k-d tree to help; else None."""
        if self._kernel is not None or is_sparse(self._X) or len(self._X) <= TREE_ROWS:
            return None
        return self._X

    def to(self, gallery: Array) -> Callable[[Array], Array]:
        """Return a function that maps n row numbers to their squared distances (n, n_gallery)."""
        columns = self._X[gallery] if self._kernel is None else self._kernel.positions[gallery]

        def measure(rows: Array) -> Array:
            if self._kernel is None:
                products = inner(self._X[rows], columns)
            else:
                products = dense(self._kernel.read(rows)[:, columns])
            return squared_distances(products, self._norms[rows], self._norms[gallery])

        return measure

    def edges(self, source: Array, target: Array) -> Edges:
        """Return the given edges with their squared lengths."""
        if self._kernel is not None:
            positions = self._kernel.positions
            entries = self._kernel.source[positions[source], positions[target]]
            products = dense(entries).astype(np.float64)
            squared = np.maximum(self._norms[source] + self._norms[target] - 2 * products, 0)
            return Edges(source, target, squared)
        squared = np.empty(len(source))
        for block in blocks(len(source), 3 * Rows(self._X).row_bytes):
            differences = self._X[source[block]] - self._X[target[block]]
            squared[block] = row_norms(differences, squared=True)
        return Edges(source, target, squared)


def excluded(classes: Array, rows: Array, gallery: Array, same: bool | None) -> Array:
    """Return a mask (n_rows, n_gallery) of the pairs that may not be joined by an edge."""
    if same is False:
        return np.asarray(classes[rows, None] == classes[gallery])
    is_itself = rows[:, None] == gallery
    if same is None:
        return np.asarray(is_itself)
    return np.asarray(is_itself | (classes[rows, None] != classes[gallery]))


def class_batches(classes: Array, same: bool | None) -> list[Array]:
    """Split the labelled rows into batches, so that both ends of any edge are in one batch."""
    known = np.flatnonzero(classes >= 0)
    if not same:
        return [known]
    order = known[np.argsort(classes[known], kind="stable")]
    starts = np.flatnonzero(np.diff(classes[order], prepend=-1))
    cuts = starts[np.flatnonzero(np.diff(starts // BATCH_ROWS, prepend=-1))]
    return [np.sort(batch) for batch in np.split(order, cuts[1:])]


def require_edge_memory(classes: Array, k: int, same: bool | None) -> None:
    """Raise ValueError if k edges from each row would not fit in memory."""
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
    distances: Distances,
    classes: Array,
    k: int,
    same: bool | None,
    is_candidate: Array | None = None,
) -> Edges:
    """Join each row to its k nearest permitted rows, or to as many as there are.

    ``is_candidate``, (n,), masks the rows that may be neighbours: by default, all labelled rows.
    """
    is_candidate = classes >= 0 if is_candidate is None else is_candidate
    Y = distances.points_for_tree
    parts = []
    needs_search = np.ones(len(classes), bool)
    few_classes = classes.max() < len(classes) / TREE_ROWS_PER_CLASS
    if Y is not None and Y.shape[1] <= TREE_FEATURES and few_classes:
        parts.append(_nearest_by_tree(Y, classes, k, same, is_candidate))
        needs_search[parts[0].source] = False
    for batch in class_batches(classes, same):
        rows = batch[needs_search[batch]]
        gallery = batch[is_candidate[batch]]
        if len(rows) and len(gallery):
            parts.append(_nearest_by_brute_force(distances, classes, rows, gallery, k, same))
    return join_edges(parts)


def _nearest_by_brute_force(
    distances: Distances, classes: Array, rows: Array, gallery: Array, k: int, same: bool | None
) -> Edges:
    """Join each of ``rows`` to its k nearest permitted gallery rows, by computing all distances."""
    measure = distances.to(gallery)

    def block_distances(block: slice) -> Array:
        # Single precision makes equal distances compare equal, whatever their rounding.
        return measure(rows[block]).astype(np.float32)

    def block_excluded(block: slice) -> Array:
        return excluded(classes, rows[block], gallery, same)

    costs = Costs(len(rows), 24 * len(gallery), block_distances)
    search = MatchParams(min(k, len(gallery)), block_excluded)
    squared, found = collect(nearest(costs, search))
    row, column = np.nonzero(np.isfinite(squared))
    return distances.edges(rows[row], gallery[found[row, column]])


def _nearest_by_tree(
    Y: Array, classes: Array, k: int, same: bool | None, is_candidate: Array
) -> Edges:
    """Join rows to their k nearest permitted rows, using k-d trees.

    A row is left to the brute-force search, and gets no edges here, if its k-th neighbour ties with
    the next one or if it has too few candidates.
    """
    groups = np.minimum(classes, 0) if same is None else classes
    count = k + 1 + (same is not False)  # one more to detect a tie, and perhaps the row itself
    parts = []
    for group in np.unique(groups[classes >= 0]):
        rows = np.flatnonzero(groups == group)
        is_permitted = groups != group if same is False else groups == group
        gallery = np.flatnonzero(is_candidate & is_permitted)
        if len(gallery) < count:
            continue
        lengths, found = KDTree(Y[gallery]).query(Y[rows], count)
        is_other = gallery[found] != rows[:, None]
        ranks = np.cumsum(is_other, axis=1) * is_other  # from 1; the row itself gets 0
        is_untied = lengths[ranks == k + 1] > lengths[ranks == k] * (1 + TIE_TOLERANCE)
        row, column = np.nonzero(is_other & (ranks <= k) & is_untied[:, None])
        parts.append(Edges(rows[row], gallery[found[row, column]], lengths[row, column] ** 2))
    return join_edges(parts)


def edges_within(
    distances: Distances, classes: Array, radius: float, same: bool, max_edges: int
) -> Edges | None:
    """Return the permitted edges that are no longer than ``radius``, using a k-d tree.

    Return None if a tree would not help, or if a sample suggests more than ``max_edges`` edges.
    """
    Y = distances.points_for_tree
    if Y is None or Y.shape[1] > RADIUS_TREE_FEATURES:
        return None
    tree = KDTree(Y)
    step = 1 + len(Y) // TREE_ROWS
    estimated_edges = step * tree.query_ball_point(Y[::step], radius, return_length=True).sum()
    if estimated_edges > max_edges:
        return None
    source, target = tree.query_pairs(radius, output_type="ndarray").T
    are_known = np.minimum(classes[source], classes[target]) >= 0
    is_permitted = are_known & ((classes[source] == classes[target]) == same)
    return distances.edges(source[is_permitted], target[is_permitted])
