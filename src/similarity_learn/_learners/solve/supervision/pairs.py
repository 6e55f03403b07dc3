"""Labelled pairs, and graphs that the user built. Nothing is known about the other pairs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from similarity_learn._learners.solve.graphs.edges import Distances, require_edge_memory
from similarity_learn._learners.solve.graphs.graphs import (
    ComplementGraph,
    Graph,
    GraphRules,
    graph_of_pairs,
)
from similarity_learn._learners.solve.graphs.neighborhoods import (
    NeighborCounts,
    Neighborhoods,
    neighbor_searches,
    pair_neighborhoods,
    sampled_nearest,
)
from similarity_learn._learners.solve.supervision.base import Supervision, renumber_strata
from similarity_learn._learners.solve.supervision.losses import Objective, softmax_loss
from similarity_learn._learners.solve.supervision.pair_losses import pair_loss
from similarity_learn._learners.solve.supervision.pair_scorers import PairScorer
from similarity_learn._learners.solve.supervision.scorers import Scorer
from similarity_learn._shared.arrays import Array, Sparse, number_by_first_row
from similarity_learn._shared.checks.labels import UNKNOWN
from similarity_learn._shared.memory import blocks
from similarity_learn._shared.sampling import shuffle
from similarity_learn._shared.splits import make_splits

MAX_PAIRS = 2000  # a fold scores this many of each kind; the AUC is then good to about 0.005
MAX_LOSS_PAIRS = 25_000  # the refinement uses this many of each kind
MAX_LISTED = 250_000  # the most edges to list as pairs; a graph of shared tags has far more
# Fewer labelled dissimilar pairs than this are too few for validation, so random pairs are added.
MIN_DISSIMILAR = 12
# With this many connected components, each of four folds can hold out two whole components.
MIN_COMPONENTS = 8


@dataclass(frozen=True)
class PairGraphs(Supervision):
    """Similar and dissimilar pairs. The strata are the connected components of the similar ones."""

    similar: Sparse  # (n, n) weights, symmetric, with a zero diagonal
    dissimilar: Sparse
    n_judged_dissimilar: int  # counted over the user's whole input, even in a subset
    judges_all_pairs = False

    @classmethod
    def of(cls, similar: Sparse, dissimilar: Sparse) -> Self:
        """Build the supervision from the two graphs (n, n), and find its strata."""
        return cls(strata_of(similar, dissimilar), similar, dissimilar, dissimilar.nnz // 2)

    def take(self, which: Array) -> Self:
        similar, dissimilar = (_subgraph(graph, which) for graph in (self.similar, self.dissimilar))
        return replace(self, strata=self.strata[which], similar=similar, dissimilar=dissimilar)

    def duplicate_keys(self) -> Array:
        """Copies of a row may be in different pairs, so none is merged."""
        return np.arange(len(self.strata))

    def sample(self, size: int, seed: int) -> Array:
        """Sample the rows of random pairs, since random rows would keep almost no pair whole."""
        n_rows = len(self.strata)
        if n_rows <= size:
            return np.arange(n_rows)
        similar = _shuffled_edges(self.similar, seed, MAX_LISTED)
        dissimilar = _shuffled_edges(self.dissimilar, seed, MAX_LISTED)
        # Similar pairs are more informative, so they are drawn twice as often.
        priority = np.r_[np.arange(len(similar)), 2 * np.arange(len(dissimilar))]
        pairs = np.concatenate([similar, dissimilar])[np.argsort(priority, kind="stable")]
        return rows_of_first_judgements(pairs, n_rows, size, seed)

    def require_learnable(self, sample_weight: Array) -> None:
        if self.similar.nnz == 0:
            raise ValueError(
                "There is no similar pair of two different rows with a positive weight. Add some: "
                "dissimilar pairs alone do not say what is alike."
            )

    def graphs(self, rules: GraphRules, distances: Callable[[], Distances]) -> tuple[Graph, Graph]:
        """If no dissimilar pairs were given, every unlisted pair counts as dissimilar."""
        intrinsic = graph_of_pairs(self.similar, rules[0], distances)
        if self.dissimilar.nnz == 0:
            return intrinsic, ComplementGraph(self.similar)
        return intrinsic, graph_of_pairs(self.dissimilar, rules[1], distances)

    def neighborhoods(self, Y: Array, counts: NeighborCounts, seed: int) -> Neighborhoods:
        """If no dissimilar pairs were given, use the nearest rows of other components instead."""
        dissimilar = self.dissimilar
        if dissimilar.nnz == 0:
            k, _ = neighbor_searches(counts)[-1]
            source, target, _ = sampled_nearest(Y, self._components(), k, False, seed)
            ones = np.ones(len(source))
            dissimilar = sparse.csr_array((ones, (source, target)), shape=dissimilar.shape)
        return pair_neighborhoods(Y, self.similar, dissimilar, counts)

    def require_neighbor_memory(self, counts: NeighborCounts) -> None:
        if self.dissimilar.nnz == 0:  # otherwise the pairs bound the neighbours
            k, _ = neighbor_searches(counts)[-1]
            require_edge_memory(self._components(), k, same=False)

    def _components(self) -> Array:
        """Return the strata (n,), giving each unpaired row a component of its own."""
        singletons = self.strata.max() + 1 + np.arange(len(self.strata))
        return np.where(self.strata >= 0, self.strata, singletons)

    def neighbor_loss(
        self, Y: Array, fixed: Array, sample_weight: Array, sharpness: float, seed: int
    ) -> Objective:
        """Without dissimilar pairs, the components count as classes."""
        if self.dissimilar.nnz == 0 or self.similar.nnz == 0:
            n_edges = np.diff(self.similar.indptr)
            edge_weight = np.where(n_edges, self.similar.sum(axis=1), 1) / np.maximum(n_edges, 1)
            weights = sample_weight * edge_weight
            return softmax_loss(self._components(), weights, fixed, sharpness, seed)
        pairs, weights, n_similar = self._draw_pairs(sample_weight, MAX_LOSS_PAIRS, seed)
        return pair_loss(pairs, np.arange(len(pairs)) < n_similar, weights, Y, fixed, sharpness)

    def scorer(
        self, held_out: Self, held_out_weight: Array, euclidean: bool, seed: int
    ) -> tuple[Scorer, Array, Array] | None:
        """Held-out similar pairs should rank above the dissimilar ones."""
        if self.similar.nnz == 0 or held_out.similar.nnz == 0:
            return None
        pairs, weights, n_similar = held_out._draw_pairs(held_out_weight, MAX_PAIRS, seed)
        if self.n_judged_dissimilar < MIN_DISSIMILAR:
            drawn = held_out._random_pairs(seed)
            pairs = np.concatenate([pairs, drawn])
            weights = np.r_[weights, held_out_weight[drawn].prod(axis=1)]
        if len(pairs) == n_similar:
            return None
        rows, ends = np.unique(pairs.ravel(), return_inverse=True)
        scorer = PairScorer(ends.reshape(-1, 2), weights, euclidean, n_similar)
        return scorer, rows[:0], rows

    def _draw_pairs(self, sample_weight: Array, limit: int, seed: int) -> tuple[Array, Array, int]:
        """Draw up to ``limit`` pairs of each kind, the similar ones first.

        Return the pairs (n_pairs, 2), each pair's weight times the weights of its two rows, and the
        number of similar pairs.
        """
        similar = _shuffled_edges(self.similar, seed, limit)
        dissimilar = _shuffled_edges(self.dissimilar, seed, limit)
        weights = [
            graph[edges[:, 0], edges[:, 1]] * sample_weight[edges].prod(axis=1)
            for graph, edges in ((self.similar, similar), (self.dissimilar, dissimilar))
            if len(edges)
        ]
        return np.concatenate([similar, dissimilar]), np.concatenate(weights), len(similar)

    def _random_pairs(self, seed: int) -> Array:
        """Draw pairs of rows, (n_pairs, 2), that are not labelled similar."""
        drawn = np.random.RandomState(seed).randint(len(self.strata), size=(MAX_PAIRS, 2))
        first, second = drawn.T
        return np.asarray(drawn[(first != second) & (self.similar[first, second] == 0)])

    def fold_groups(self) -> Array | None:
        """Return the connected components as groups, if there are many and none is too large.

        The components of all pairs are tried first, then those of the similar pairs alone.
        """
        judged = self.similar + self.dissimilar if self.dissimilar.nnz else self.similar
        components = _components_of(judged)
        for groups in (components, self.strata):
            sizes = np.bincount(groups[self.strata >= 0])
            if (sizes > 1).sum() >= MIN_COMPONENTS and sizes.max() < sizes.sum() / 2:
                return np.asarray(groups)
        return None

    def split_judgements(self, n_folds: int, seed: int) -> Iterator[tuple[Self, Self]]:
        n_rows = len(self.strata)
        pairs, weights, n_similar = self._draw_pairs(np.ones(n_rows), MAX_LISTED, seed)
        numbers = np.arange(len(pairs))

        def graphs_of(chosen: Array) -> tuple[Sparse, Sparse]:
            similar, dissimilar = np.split(chosen, [np.searchsorted(chosen, n_similar)])
            return (
                symmetric_graph(pairs[similar], weights[similar], n_rows),
                symmetric_graph(pairs[dissimilar], weights[dissimilar], n_rows),
            )

        for split in make_splits(numbers, n_folds, seed, strata=numbers < n_similar):
            train, held_out = (self.of(*graphs_of(side)) for side in split)
            yield replace(train, n_judged_dissimilar=self.n_judged_dissimilar), held_out


def symmetric_graph(pairs: Array, weights: Array, n_rows: int) -> Sparse:
    """Return the graph (n, n) of pairs (n_pairs, 2). The weights of a repeated pair add up."""
    half = sparse.csr_array((weights, tuple(pairs.T)), shape=(n_rows, n_rows))
    return half + half.T


def strata_of(similar: Sparse, others: Sparse) -> Array:
    """Return the connected components (n,) of ``similar``. A row in neither graph is UNKNOWN."""
    components = _components_of(similar)
    is_judged = np.diff(similar.indptr) + np.diff(others.indptr) > 0
    return renumber_strata(np.where(is_judged, components, UNKNOWN))


def rows_of_first_judgements(judgements: Array, n_rows: int, size: int, seed: int) -> Array:
    """Return the first ``size`` distinct rows that occur in a list of pairs or triplets, sorted.

    If the list has too few, random rows are added.
    """
    rows, first = np.unique(np.r_[judgements.ravel(), shuffle(n_rows, seed)], return_index=True)
    return np.sort(rows[np.argsort(first)[:size]])


def _components_of(graph: Sparse) -> Array:
    """Return a symmetric graph's connected components (n,), numbered in order of appearance."""
    # Strong and weak components are the same here, and SciPy finds the strong ones without a copy.
    labels = connected_components(graph, connection="strong")[1]
    return number_by_first_row(labels)


def _subgraph(graph: Sparse, which: Array) -> Sparse:
    """Return the graph among the rows ``which``. A large one is read in blocks, to save a copy."""
    if np.array_equal(which, np.arange(graph.shape[0])):
        return graph
    if graph.nnz <= MAX_LISTED:
        return graph[which][:, which]
    parts = blocks(len(which), 48 * graph.nnz / graph.shape[0])
    is_kept = np.isin(np.arange(graph.shape[0]), which)
    counts = np.concatenate([np.diff(graph[which[part]][:, is_kept].indptr) for part in parts])
    starts = np.r_[0, np.cumsum(counts)].astype(graph.indptr.dtype)
    data, indices = np.empty(starts[-1]), np.empty(starts[-1], graph.indices.dtype)
    for part in parts:
        block = graph[which[part]][:, which]
        entries = slice(starts[part.start], starts[part.stop])
        data[entries], indices[entries] = block.data, block.indices
    return sparse.csr_array((data, indices, starts), shape=(len(which), len(which)))


def _shuffled_edges(graph: Sparse, seed: int, limit: int) -> Array:
    """Return up to ``limit`` of a symmetric graph's edges, (n_edges, 2), in random order."""
    graph.sort_indices()
    entries = np.arange(0, graph.nnz, 1 + graph.nnz // (4 * MAX_LISTED))
    edges = np.column_stack(
        [np.searchsorted(graph.indptr, entries, "right") - 1, graph.indices[entries]]
    )
    upper = edges[edges[:, 0] < edges[:, 1]]
    return np.asarray(upper[shuffle(len(upper), seed)[:limit]])
