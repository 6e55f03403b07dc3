"""The similar and the dissimilar neighbours of each row in an embedding (Liu et al., Eq. 2)."""

from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array, Sparse
from .._utils.rows import Rows
from .._utils.sampling import proportional_sample, rank_within_class, shuffle
from .edges import Distances, Edges, edge_squares, join_edges, nearest_edges

# On more rows, neighbours come from a sample of this size, so that time is linear in the rows.
# On MNIST and Isolet that is as accurate as an exact search.
SAMPLE_ROWS = 3000
SAMPLE_ROWS_PER_NEIGHBOR = 10  # the least that the sample, and each class, offers

# The paper's (k_s, k_f), or its k_total for the nearest rows of any class
NeighborCounts = tuple[int, int] | int


class Neighborhoods(NamedTuple):
    """Edges from each row to its neighbours in a gallery, each field (n_edges,)."""

    source: Array
    target: Array
    similar: Array
    edge_weight: Array  # that of a judged pair, or 1


def searches(counts: NeighborCounts) -> list[tuple[int, bool | None]]:
    """Return how many neighbours to find of the same class (True), of others, or of any (None)."""
    if isinstance(counts, int):
        return [(counts, None)]
    return [(counts[0], True), (counts[1], False)]


def class_neighborhoods(
    Y: Array, classes: Array, counts: NeighborCounts, seed: int
) -> Neighborhoods:
    """Find the neighbours of labelled rows Y (n, d) among each other."""
    parts = [sampled_nearest(Y, classes, k, same, seed) for k, same in searches(counts)]
    source, target, _ = join_edges(parts)
    return Neighborhoods(source, target, classes[source] == classes[target], np.ones(len(source)))


def pair_neighborhoods(
    Y: Array, similar: Sparse, dissimilar: Sparse, counts: NeighborCounts
) -> Neighborhoods:
    """Find, for each row of Y (n, d), the nearest of the rows that it was paired with."""
    signed_graphs = [similar - dissimilar] if isinstance(counts, int) else [similar, -dissimilar]
    parts = []
    for graph, (k, _) in zip(signed_graphs, searches(counts), strict=True):
        edges = graph.tocoo()
        near = rank_within_class(edges.row, edge_squares(Y, Y, edges.row, edges.col)) < k
        parts.append((edges.row[near], edges.col[near], edges.data[near]))
    source, target, signed = map(np.concatenate, zip(*parts, strict=True))
    return Neighborhoods(source, target, signed > 0, np.abs(signed))


def nearest_in_gallery(Y: Array, Z: Array) -> Edges:
    """Join each query of Y (n, d) to its nearest row of the gallery Z (m, d)."""
    points = np.vstack([Z, Y])
    one_class = np.zeros(len(points), int)
    return nearest_edges(Distances(Rows(points)), one_class, 1, None, _into_gallery(Y, Z))


def query_neighborhoods(
    Y: Array,
    classes: Array,
    Z: Array,
    gallery_classes: Array,
    counts: NeighborCounts,
    itself: Array,
) -> Neighborhoods:
    """Find the neighbours of the queries Y (n, d) in the gallery Z (m, d).

    ``itself``, (n,), is the gallery row that a query is, and cannot be a neighbour of; or -1.
    """
    k = counts if isinstance(counts, int) else counts[0]
    with_spare = k + 1 if isinstance(counts, int) else (k + 1, counts[1])
    points = np.vstack([Z, Y])
    all_classes = np.r_[gallery_classes, classes]
    ends = _into_gallery(Y, Z)
    distances = Distances(Rows(points))
    parts = [
        nearest_edges(distances, all_classes, *search, ends) for search in searches(with_spare)
    ]
    source, target, squared = join_edges(parts)
    source = source - len(Z)
    similar = classes[source] == gallery_classes[target]

    # The spare neighbour takes the place of the query itself, or is dropped.
    has_spare = similar | isinstance(counts, int)
    is_other = target != itself[source]
    places = rank_within_class(source, np.where(has_spare & is_other, squared, np.inf))
    keep = ~has_spare | ((places < k) & is_other)
    return Neighborhoods(source[keep], target[keep], similar[keep], np.ones(keep.sum()))


def sampled_nearest(Y: Array, classes: Array, k: int, same: bool | None, seed: int) -> Edges:
    """Join each row of Y (n, d) to its k nearest permitted rows; of a sample, if they are many."""
    ends = np.ones((2, len(Y)), bool)
    known = np.flatnonzero(classes >= 0)
    least = SAMPLE_ROWS_PER_NEIGHBOR * k
    size = max(SAMPLE_ROWS, least)
    if len(known) > size:
        priority = shuffle(len(known), seed)
        offered = np.zeros(len(known), bool)
        offered[proportional_sample(classes[known], priority, size)] = True
        if same is not False:  # a small class must offer its own rows enough neighbours
            offered |= rank_within_class(classes[known], priority) < least
        ends[1, known] = offered
    return nearest_edges(Distances(Rows(Y)), classes, k, same, ends)


def _into_gallery(Y: Array, Z: Array) -> Array:
    """Return the ends, (2, m + n), of edges from the queries Y, stacked below Z, into Z."""
    in_gallery = np.arange(len(Z) + len(Y)) < len(Z)
    return np.array([~in_gallery, in_gallery])
