"""The similar and dissimilar neighbours of each row in an embedding (Liu et al., Eq. 2)."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from .arrays import Array, Matrix
from .dataset import Dataset
from .energy import Field, GlobalField, LocalField, class_alpha, edge_squares
from .neighbors import (
    Edges,
    Ends,
    Points,
    join_edges,
    nearest_edges,
    require_edge_memory,
    tree_edges,
)
from .ordering import proportional_sample, shuffle, turns
from .rows import Rows

# Trees, one for each class, beat comparing all rows only within these bounds.
TREE_DIMENSIONS = 4
TREE_ROWS_PER_CLASS = 100
# On more rows, neighbours come from a sample of this size, so that time is linear in the rows.
CANDIDATES = 3000
CANDIDATES_PER_NEIGHBOR = 10  # the least that the sample, and each class, offers

# (k_s, k_f); or one k_total for the nearest rows of any class; or None for all rows
Neighbors = tuple[int, int] | int | None
# The training rows that have a class: their embedding, classes and weights
Gallery = tuple[Array, Array, Array]


def require_field_memory(data: Dataset, neighbors: Neighbors) -> None:
    """Refuse more neighbours than can be held. Judged pairs bound their own number."""
    if neighbors is None:
        return
    if data.links is None:
        for k, same in _kinds(neighbors):
            require_edge_memory(data.classes, k, same)
    elif data.links.dissimilar.nnz == 0:
        require_edge_memory(_chains(data), _kinds(neighbors)[-1][0], same=False)


def training_field(Y: Array, data: Dataset, neighbors: Neighbors, seed: int) -> Field:
    """Find the neighbours of the training rows among each other, or in a seeded sample."""
    if neighbors is None:
        return GlobalField(data.classes, data.classes, data.weights)
    if data.links is None:
        edges = join_edges(
            [_sampled_nearest(Y, data.classes, k, same, seed) for k, same in _kinds(neighbors)]
        )
        return _field(edges, data.classes, data.classes, data.weights, data.weights)
    # A row's neighbours are the nearest of the rows that it was paired with.
    similar, dissimilar = data.links
    if dissimilar.nnz == 0:
        others = _sampled_nearest(Y, _chains(data), _kinds(neighbors)[-1][0], False, seed)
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
    Y: Array, classes: Array | None, gallery: Gallery, neighbors: Neighbors, width: float
) -> Field:
    """Find the neighbours of the rows Y in the gallery. None gives each its nearest's class."""
    Z, gallery_classes, weights = gallery
    points, ends = np.vstack([Z, Y]), Ends.into_gallery(len(Z), len(Y))
    closest = nearest_edges(Points(Rows(points)), np.zeros(len(points), int), 1, None, ends)
    classes = gallery_classes[closest.target] if classes is None else classes
    if neighbors is None:
        return GlobalField(classes, gallery_classes, weights)
    # A query that lies on a training row of its class is that row, and not its own neighbour.
    is_twin = (closest.squared < 1e-8 * width) & (classes == gallery_classes[closest.target])
    twins = np.where(is_twin, closest.target, -1)
    more = neighbors + 1 if isinstance(neighbors, int) else (neighbors[0] + 1, neighbors[1])
    stacked = np.r_[gallery_classes, classes]
    source, target, squared = join_edges(
        [_nearest(points, stacked, k, same, ends) for k, same in _kinds(more)]
    )
    source = source - len(Z)
    # One spare neighbour was found; it replaces the twin, or is dropped.
    counted = isinstance(neighbors, int) | (classes[source] == gallery_classes[target])
    places = turns(source, np.where(counted & (target != twins[source]), squared, np.inf))
    k = neighbors if isinstance(neighbors, int) else neighbors[0]
    keep = ~counted | ((places < k) & (target != twins[source]))
    edges = Edges(source[keep], target[keep], squared[keep])
    own_weights = np.where(is_twin, weights[twins], np.median(weights))
    return _field(edges, classes, gallery_classes, own_weights, weights)


def _chains(data: Dataset) -> Array:
    """Return the groups that similar pairs join; a row in no pair is a group of its own."""
    return np.where(data.classes >= 0, data.classes, data.n_classes + np.arange(len(data)))


def _kinds(k: tuple[int, int] | int) -> list[tuple[int, bool | None]]:
    """Return how many neighbours to find of the same class, of others, or of any."""
    return [(k, None)] if isinstance(k, int) else [(k[0], True), (k[1], False)]


def _sampled_nearest(Y: Array, classes: Array, k: int, same: bool | None, seed: int) -> Edges:
    ends, known = Ends.anywhere(len(Y)), np.flatnonzero(classes >= 0)
    least = CANDIDATES_PER_NEIGHBOR * k
    if len(known) > (size := max(CANDIDATES, least)):
        priority = shuffle(len(known), seed)
        ends.targets[known] = same is not False and turns(classes[known], priority) < least
        ends.targets[known[proportional_sample(classes[known], priority, size)]] = True
    return _nearest(Y, classes, k, same, ends)


def _nearest(Y: Array, classes: Array, k: int, same: bool | None, ends: Ends) -> Edges:
    if Y.shape[1] <= TREE_DIMENSIONS and classes.max() < len(Y) / TREE_ROWS_PER_CLASS:
        return tree_edges(Y, classes, k, same, ends)
    return nearest_edges(Points(Rows(Y)), classes, k, same, ends)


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
