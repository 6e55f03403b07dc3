"""The similar and dissimilar neighbours of each row in an embedding (Liu et al., Eq. 2)."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from .arrays import Array, Matrix
from .dataset import Dataset
from .energy import Field, GlobalField, LocalField, class_alpha, edge_squares
from .neighbors import Edges, Points, join_edges, nearest_edges, tree_edges
from .ordering import turns
from .rows import Rows

# Trees, one for each class, beat comparing all rows only within these bounds.
TREE_DIMENSIONS = 4
TREE_ROWS_PER_CLASS = 100

# (k_s, k_f); or one k_total for the nearest rows of any class; or None for all rows
Neighbors = tuple[int, int] | int | None


def training_field(Y: Array, data: Dataset, neighbors: Neighbors) -> Field:
    """Find the neighbours of the training rows among each other."""
    if neighbors is None:
        return GlobalField(data.classes, data.classes, data.weights)
    if data.links is None:
        edges = _nearest(Y, data.classes, neighbors)
        return _field(edges, data.classes, data.classes, data.weights, data.weights)
    # A row's neighbours are the nearest of the rows that it was paired with.
    similar, dissimilar = data.links
    if dissimilar.nnz == 0:
        k = neighbors if isinstance(neighbors, int) else neighbors[1]
        alone = data.n_classes + np.arange(len(data))
        chains = np.where(data.classes >= 0, data.classes, alone)
        others = nearest_edges(Points(Rows(Y)), chains, k, same=False)
        shape = similar.shape
        dissimilar = sparse.csr_array((np.ones(len(others.source)), others[:2]), shape=shape)
    if isinstance(neighbors, int):
        parts = [_nearest_links(Y, similar - dissimilar, neighbors)]
    else:
        parts = [
            _nearest_links(Y, similar, neighbors[0]),
            _nearest_links(Y, -dissimilar, neighbors[1]),
        ]
    source, target, signed = map(np.concatenate, zip(*parts, strict=True))
    counts = data.weights[target]
    alpha = _alpha(source, data.classes[target], signed > 0, counts, data.weights)
    return LocalField(source, target, signed > 0, np.abs(signed) * counts, alpha)


def query_field(
    Y: Array, classes: Array, twins: Array, Z: Array, gallery_classes: Array, weights: Array,
    neighbors: Neighbors,
) -> Field:  # fmt: skip
    """Find the neighbours of the rows Y in the gallery Z, apart from each one's twin (or -1)."""
    if neighbors is None:
        return GlobalField(classes, gallery_classes, weights)
    more = neighbors + 1 if isinstance(neighbors, int) else (neighbors[0] + 1, neighbors[1])
    points = np.vstack([Z, Y])
    source, target, squared = _nearest(points, np.r_[gallery_classes, classes], more, len(Z))
    source = source - len(Z)
    # One spare neighbour was found; it replaces the twin, or is dropped.
    counted = isinstance(neighbors, int) | (classes[source] == gallery_classes[target])
    places = turns(source, np.where(counted & (target != twins[source]), squared, np.inf))
    k = neighbors if isinstance(neighbors, int) else neighbors[0]
    keep = ~counted | ((places < k) & (target != twins[source]))
    edges = Edges(source[keep], target[keep], squared[keep])
    return _field(
        edges,
        classes,
        gallery_classes,
        np.where(twins < 0, np.median(weights), weights[twins]),
        weights,
    )


def _nearest(Y: Array, classes: Array, k: tuple[int, int] | int, split: int = 0) -> Edges:
    kinds = [(k, None)] if isinstance(k, int) else [(k[0], True), (k[1], False)]
    if not split and Y.shape[1] <= TREE_DIMENSIONS and classes.max() < len(Y) / TREE_ROWS_PER_CLASS:
        return join_edges([tree_edges(Y, classes, count, same) for count, same in kinds])
    points = Points(Rows(Y))
    return join_edges([nearest_edges(points, classes, count, same, split) for count, same in kinds])


def _field(
    edges: Edges, classes: Array, gallery_classes: Array, weights: Array, gallery_weights: Array
) -> LocalField:
    source, target, _ = edges
    similar, counts = classes[source] == gallery_classes[target], gallery_weights[target]
    alpha = _alpha(source, gallery_classes[target], similar, counts, weights)
    return LocalField(source, target, similar, counts, alpha)


def _nearest_links(Y: Array, links: Matrix, k: int) -> tuple[Array, Array, Array]:
    edges = links.tocoo()
    near = turns(edges.row, edge_squares(Y, Y, edges.row, edges.col)) < k
    return edges.row[near], edges.col[near], edges.data[near]


def _alpha(source: Array, classes: Array, similar: Array, counts: Array, weights: Array) -> Array:
    """Eq. 7 over each row's neighbours and the row itself, clipped to the paper's range."""
    n, shape = len(weights), (len(weights), classes.max(initial=0) + 2)
    own = weights + np.bincount(source, counts * similar, n)
    others = sparse.csr_array((counts * ~similar, (source, classes + 1)), shape=shape)
    alpha = class_alpha(own, (others * others).sum(axis=1), own + others.sum(axis=1))
    return np.minimum(alpha, 1)
