"""The interface that every kind of supervision offers. A new kind is one more subclass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from similarity_learn._learners.solve.graphs.edges import Distances
from similarity_learn._learners.solve.graphs.graphs import Graph, GraphRules
from similarity_learn._learners.solve.graphs.neighborhoods import NeighborCounts, Neighborhoods
from similarity_learn._learners.solve.supervision.losses import Objective
from similarity_learn._learners.solve.supervision.scorers import Scorer
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.checks.labels import UNKNOWN

MAX_TARGETS = 6  # with more strata than this, regression targets are random codes, not one-hot


@dataclass(frozen=True)
class Supervision(ABC):
    """What is known about which of n rows are similar: labels, targets, pairs or triplets."""

    # (n,) codes from 0, or UNKNOWN. A stratum is a set of similar rows, such as a class. Samples
    # and folds are stratified by them.
    strata: Array
    # The names of the classes, sorted, for a kind that has any
    labels: Array = field(default_factory=lambda: np.empty(0), kw_only=True)
    # Whether the strata say of every pair if it is similar, as classes do. Then the default
    # graph's scatter follows from class sums, and any row may be a neighbour of any other.
    judges_all_pairs: ClassVar[bool]
    can_stream: ClassVar[bool] = False  # whether later batches can be added to it
    holds_out_rows: ClassVar[bool] = True  # if False, validation holds out pairs or triplets
    is_continuous: ClassVar[bool] = False  # whether the strata are slices of a continuous target

    @abstractmethod
    def take(self, which: Array) -> Self:
        """Return the supervision of the rows ``which``."""

    @abstractmethod
    def duplicate_keys(self) -> Array:
        """Return keys (n,). Equal rows of a stratum may be merged if their keys are equal too."""

    @abstractmethod
    def sample(self, size: int, seed: int) -> Array:
        """Return the sorted numbers of at most ``size`` rows that preserve much supervision."""

    @abstractmethod
    def require_learnable(self, sample_weight: Array) -> None:
        """Raise ValueError if nothing can be learned. Every weight is positive."""

    @abstractmethod
    def graphs(self, rules: GraphRules, distances: Callable[[], Distances]) -> tuple[Graph, Graph]:
        """Return the intrinsic and the penalty graph, for the closed form."""

    @abstractmethod
    def neighborhoods(self, Y: Array, counts: NeighborCounts, seed: int) -> Neighborhoods:
        """Return each row's neighbours in the embedding Y (n, d), for IEM."""

    @abstractmethod
    def require_neighbor_memory(self, counts: NeighborCounts) -> None:
        """Raise ValueError if ``neighborhoods`` would not fit in memory."""

    @abstractmethod
    def neighbor_loss(
        self, Y: Array, fixed: Array, sample_weight: Array, sharpness: float, seed: int
    ) -> Objective:
        """Return the loss that refines CSML, as a function of the embedding's trainable columns.

        Y (n, d) holds their starting values, and ``fixed`` holds the embedding's other columns.
        """

    @abstractmethod
    def scorer(
        self, held_out: Self, held_out_weight: Array, euclidean: bool, seed: int
    ) -> tuple[Scorer, Array, Array] | None:
        """Return a scorer for a fold that trains on these rows; None if nothing can be scored.

        The result is (scorer, training row numbers, held-out row numbers). The scorer expects the
        embeddings of those rows, in that order.
        """

    def regression_targets(self, seed: int) -> Array:
        """Return what a regression should predict, (n, n_targets), to find relevant features."""
        n_strata = self.strata.max() + 1
        if n_strata > MAX_TARGETS:
            codes = np.random.RandomState(seed).standard_normal((n_strata, MAX_TARGETS))
        else:  # one-hot; for two strata the second column would be redundant
            codes = np.eye(n_strata, 1 if n_strata == 2 else n_strata)
        return np.asarray(codes[self.strata])

    def stratum_means(self, means: Array, sample_weight: Array) -> Array:
        """Return the means (n_strata, rank) that the closed form should use as class means."""
        return means

    def fold_groups(self) -> Array | None:
        """Return groups (n,) of rows to keep in one fold, so that few pairs are lost; or None."""
        return None

    def split_judgements(self, n_folds: int, seed: int) -> Iterator[tuple[Self, Self]]:
        """Yield folds that keep all rows, and split the pairs or triplets: (training, held out)."""
        yield from ()


def renumber_strata(strata: Array) -> Array:
    """Renumber the strata consecutively from 0, in their order. UNKNOWN is unchanged."""
    codes = np.unique(np.r_[UNKNOWN, strata], return_inverse=True)[1]
    return np.asarray(codes[1:] - 1)
