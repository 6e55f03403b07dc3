"""Judged pairs, and graphs that the user built: nothing is known of the other pairs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .._graphs.edges import Distances, require_edge_memory
from .._graphs.graphs import ComplementGraph, Graph, GraphRules, graph_of_pairs
from .._graphs.neighborhoods import (
    NeighborCounts,
    Neighborhoods,
    pair_neighborhoods,
    sampled_nearest,
    searches,
)
from .._utils.arrays import Array, Sparse
from .._utils.sampling import shuffle
from .base import UNKNOWN, Supervision, close_gaps
from .scorers import PairScorer, Scorer

MAX_PAIRS = 2000  # of each kind that a fold scores; the AUC is then good to about 0.005
# With fewer judged dissimilar pairs for each similar one, random pairs are scored too.
MIN_DISSIMILAR_SHARE = 0.25
# With this many connected components, each of four folds can hold several out whole.
MIN_COMPONENTS = 20


@dataclass(frozen=True)
class PairGraphs(Supervision):
    """The strata are the connected components of the similar pairs."""

    similar: Sparse  # (n, n) weights, symmetric, with a zero diagonal
    dissimilar: Sparse
    judges_all_pairs = False

    @classmethod
    def of(cls, similar: Sparse, dissimilar: Sparse) -> Self:
        """Find the strata. A row in no pair is UNKNOWN."""
        components = connected_components(similar, directed=False)[1]
        judged = np.diff(similar.indptr) + np.diff(dissimilar.indptr) > 0
        return cls(close_gaps(np.where(judged, components, UNKNOWN)), similar, dissimilar)

    def take(self, which: Array) -> Self:
        similar = self.similar[which][:, which]
        dissimilar = self.dissimilar[which][:, which]
        return type(self)(self.strata[which], similar, dissimilar)

    def copy_keys(self) -> Array:
        """Copies of a row may be in different pairs, so none is merged."""
        return np.arange(len(self.strata))

    def sample(self, size: int, seed: int) -> Array:
        """Random rows would keep almost no pairs, so draw the ends of random similar pairs."""
        n_rows = len(self.strata)
        if n_rows <= size:
            return np.arange(n_rows)
        ends = _shuffled_edges(self.similar, seed).ravel()
        rows, first = np.unique(np.r_[ends, shuffle(n_rows, seed)], return_index=True)
        return np.sort(rows[np.argsort(first)[:size]])

    def require_learnable(self, sample_weight: Array) -> None:
        if self.similar.nnz == 0:
            raise ValueError(
                "There is no similar pair of two different rows with a positive weight. Add some: "
                "dissimilar pairs alone do not say what is alike."
            )

    def graphs(self, rules: GraphRules, distances: Callable[[], Distances]) -> tuple[Graph, Graph]:
        """Without dissimilar pairs, every pair that is not listed takes their place."""
        intrinsic = graph_of_pairs(self.similar, rules[0], distances)
        if self.dissimilar.nnz == 0:
            return intrinsic, ComplementGraph(self.similar)
        return intrinsic, graph_of_pairs(self.dissimilar, rules[1], distances)

    def neighborhoods(self, Y: Array, counts: NeighborCounts, seed: int) -> Neighborhoods:
        """Without dissimilar pairs, the nearest rows of other components take their place."""
        dissimilar = self.dissimilar
        if dissimilar.nnz == 0:
            k = searches(counts)[-1][0]
            source, target, _ = sampled_nearest(Y, self._components(), k, False, seed)
            ones = np.ones(len(source))
            dissimilar = sparse.csr_array((ones, (source, target)), shape=dissimilar.shape)
        return pair_neighborhoods(Y, self.similar, dissimilar, counts)

    def require_neighbor_memory(self, counts: NeighborCounts) -> None:
        if self.dissimilar.nnz == 0:  # otherwise the pairs bound the neighbours
            require_edge_memory(self._components(), searches(counts)[-1][0], same=False)

    def _components(self) -> Array:
        """Return the strata, with each row in no pair as a component of its own."""
        alone = self.strata.max() + 1 + np.arange(len(self.strata))
        return np.where(self.strata >= 0, self.strata, alone)

    def scorer(
        self, held_out: Self, euclidean: bool, seed: int
    ) -> tuple[Scorer, Array, Array] | None:
        """Held-out similar pairs should rank above the dissimilar ones."""
        if self.similar.nnz == 0 or held_out.similar.nnz == 0:
            return None
        similar = _shuffled_edges(held_out.similar, seed)[:MAX_PAIRS]
        dissimilar = _shuffled_edges(held_out.dissimilar, seed)[:MAX_PAIRS]
        if len(dissimilar) < MIN_DISSIMILAR_SHARE * len(similar):
            dissimilar = np.concatenate([dissimilar, held_out._random_pairs(seed)])
        if len(dissimilar) == 0:
            return None
        rows, ends = np.unique(np.concatenate([similar, dissimilar]).ravel(), return_inverse=True)
        return PairScorer(ends.reshape(-1, 2), len(similar), euclidean), rows[:0], rows

    def _random_pairs(self, seed: int) -> Array:
        """Draw pairs of rows, (n_pairs, 2), that were not judged similar."""
        drawn = np.random.RandomState(seed).randint(len(self.strata), size=(MAX_PAIRS, 2))
        first, second = drawn.T
        return np.asarray(drawn[(first != second) & (self.similar[first, second] == 0)])

    def needs_whole_strata(self) -> bool:
        """Many short chains of similar pairs lose most pairs when they are cut."""
        sizes = np.bincount(self.strata[self.strata >= 0])
        return bool((sizes > 1).sum() >= MIN_COMPONENTS and sizes.max() < sizes.sum() / 2)

    def split_judgements(self, n_folds: int, seed: int) -> Iterator[tuple[Self, Self]]:
        for fold in range(n_folds):
            similar, dissimilar = (
                _edges_of_fold(graph, fold, n_folds, seed)
                for graph in (self.similar, self.dissimilar)
            )
            train = self.of(self.similar - similar, self.dissimilar - dissimilar)
            yield train, self.of(similar, dissimilar)


def _shuffled_edges(graph: Sparse, seed: int) -> Array:
    """Return a symmetric graph's edges as row numbers (n_edges, 2), in random order."""
    upper = sparse.triu(graph.sorted_indices(), format="coo")
    return np.asarray(np.column_stack([upper.row, upper.col])[shuffle(upper.nnz, seed)])


def _edges_of_fold(graph: Sparse, fold: int, n_folds: int, seed: int) -> Sparse:
    """Return the part of a symmetric graph that one fold holds out."""
    first, second = _shuffled_edges(graph, seed)[fold::n_folds].T
    chosen = sparse.csr_array((np.ones(len(first)), (first, second)), shape=graph.shape)
    return sparse.csr_array(graph.multiply(chosen + chosen.T))
