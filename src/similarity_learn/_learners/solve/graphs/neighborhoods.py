"""The similar and the dissimilar neighbours of each row in an embedding (Liu et al., Eq. 2)."""

from functools import partial
from typing import NamedTuple

import numpy as np

from similarity_learn._learners.solve.graphs.edges import (
    Distances,
    Edges,
    join_edges,
    nearest_edges,
    squared_edge_lengths,
)
from similarity_learn._shared.arrays import Array, Sparse
from similarity_learn._shared.nearest import MatchParams, closest, collect
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.sampling import proportional_sample, rank_within_class, shuffle

# On more rows, neighbours come from a sample of this size, so that time is linear in the rows.
# On MNIST and Isolet that is as accurate as an exact search.
SAMPLE_ROWS = 3000
SAMPLE_ROWS_PER_NEIGHBOR = 10  # the minimum, for the whole sample and for each class in it

# The paper's (k_s, k_f), or its k_total for the nearest rows of any class
NeighborCounts = tuple[int, int] | int


class Neighborhoods(NamedTuple):
    """Edges from each row to its neighbours in a gallery, each field (n_edges,)."""

    source: Array
    target: Array
    similar: Array
    edge_weight: Array  # the weight of a labelled pair, or 1


def neighbor_searches(counts: NeighborCounts) -> list[tuple[int, bool | None]]:
    """Return (k, same) for each search that the counts ask for.

    ``same`` is True for neighbours of the same class, False for other classes, and None for any.
    """
    if isinstance(counts, int):
        return [(counts, None)]
    return [(counts[0], True), (counts[1], False)]


def class_neighborhoods(
    Y: Array, classes: Array, counts: NeighborCounts, seed: int
) -> Neighborhoods:
    """Find the neighbours of labelled rows Y (n, d) among each other."""
    parts = [sampled_nearest(Y, classes, k, same, seed) for k, same in neighbor_searches(counts)]
    source, target, _ = join_edges(parts)
    return Neighborhoods(source, target, classes[source] == classes[target], np.ones(len(source)))


def pair_neighborhoods(
    Y: Array, similar: Sparse, dissimilar: Sparse, counts: NeighborCounts
) -> Neighborhoods:
    """Find, for each row of Y (n, d), the nearest of the rows that it was paired with."""
    signed_graphs = [similar - dissimilar] if isinstance(counts, int) else [similar, -dissimilar]
    parts = []
    for graph, (k, _) in zip(signed_graphs, neighbor_searches(counts), strict=True):
        edges = graph.tocoo()
        is_nearest = (
            rank_within_class(edges.row, squared_edge_lengths(Y, Y, edges.row, edges.col)) < k
        )
        parts.append((edges.row[is_nearest], edges.col[is_nearest], edges.data[is_nearest]))
    source, target, signed = map(np.concatenate, zip(*parts, strict=True))
    return Neighborhoods(source, target, signed > 0, np.abs(signed))


def query_neighborhoods(
    Y: Array,
    classes: Array,
    Z: Array,
    gallery_classes: Array,
    counts: NeighborCounts,
    own_index: Array,
) -> Neighborhoods:
    """Find the neighbours of the queries Y (n, d) in the gallery Z (m, d).

    ``own_index``, (n,), is each query's own row in the gallery, or -1 if it has none. A query is
    never its own neighbour.
    """

    def excluded(block: slice, same: bool | None) -> Array:
        is_similar = classes[block, None] == gallery_classes
        is_itself = own_index[block, None] == np.arange(len(Z))
        is_unwanted = same is not None and is_similar != same
        return np.asarray(is_itself | is_unwanted | (classes[block, None] < 0))

    parts = []
    for k, same in neighbor_searches(counts):
        search = MatchParams(min(k, len(Z)), partial(excluded, same=same))
        squared, found = collect(closest(Rows(Y), Z, search))
        query, column = np.nonzero(np.isfinite(squared))
        parts.append(Edges(query, found[query, column], squared[query, column]))
    source, target, _ = join_edges(parts)
    similar = classes[source] == gallery_classes[target]
    return Neighborhoods(source, target, similar, np.ones(len(source)))


def sampled_nearest(Y: Array, classes: Array, k: int, same: bool | None, seed: int) -> Edges:
    """Join each row of Y (n, d) to its k nearest permitted rows.

    If there are many rows, the neighbours are sought in a stratified sample of them.
    """
    is_candidate = classes >= 0
    known = np.flatnonzero(is_candidate)
    min_candidates = SAMPLE_ROWS_PER_NEIGHBOR * k
    size = max(SAMPLE_ROWS, min_candidates)
    if len(known) > size:
        priority = shuffle(len(known), seed)
        if same is False:
            is_candidate[known] = False
        else:  # even a small class must keep enough candidates for its own rows
            is_candidate[known] = rank_within_class(classes[known], priority) < min_candidates
        is_candidate[known[proportional_sample(classes[known], priority, size)]] = True
    return nearest_edges(Distances(Rows(Y)), classes, k, same, is_candidate)
