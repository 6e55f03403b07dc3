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

MAX_TARGETS = 6  # of a regression; random mixtures stand for more strata than this


@dataclass(frozen=True)
class Supervision(ABC):
    """What the user said about which of n rows are alike."""

    # (n,) codes from 0, or UNKNOWN: sets of alike rows, over which samples and folds are spread
    strata: Array
    # The names of the classes, sorted, for a kind that has any
    labels: Array = field(default_factory=lambda: np.empty(0), kw_only=True)
    # Whether the strata judge every pair of rows, as classes do. Then class sums stand for the
    # default graph, and a row's neighbours may be sought anywhere.
    judges_all_pairs: ClassVar[bool]
    can_stream: ClassVar[bool] = False  # whether later batches can be added to it
    holds_out_rows: ClassVar[bool] = True  # in validation; otherwise judgements are held out
    is_continuous: ClassVar[bool] = False  # whether the strata are slices of a number

    @abstractmethod
    def take(self, which: Array) -> Self:
        """Return what was said about the rows ``which``."""

    @abstractmethod
    def copy_keys(self) -> Array:
        """Return keys (n,). Equal rows of a stratum may be merged if their keys are equal too."""

    @abstractmethod
    def sample(self, size: int, seed: int) -> Array:
        """Return the sorted numbers of at most ``size`` rows, about which much is known."""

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
        self, Y: Array, rest: Array, sample_weight: Array, sharpness: float, seed: int
    ) -> Objective:
        """Return the loss that refines a correlation: of the columns Y, beside fixed ones."""

    @abstractmethod
    def scorer(
        self, held_out: Self, held_out_weight: Array, euclidean: bool, seed: int
    ) -> tuple[Scorer, Array, Array] | None:
        """Return a scorer of what is learned from these rows; None if there is nothing to score.

        With it come the rows that it looks at: some of these, then some of the held-out ones.
        """

    def regression_targets(self, seed: int) -> Array:
        """Return what a regression should predict, (n, n_targets), to find relevant features."""
        n_strata = self.strata.max() + 1
        if n_strata > MAX_TARGETS:
            codes = np.random.RandomState(seed).standard_normal((n_strata, MAX_TARGETS))
        else:
            codes = np.eye(n_strata, 1 if n_strata == 2 else n_strata)  # two mirror each other
        return np.asarray(codes[self.strata])

    def stratum_means(self, means: Array, sample_weight: Array) -> Array:
        """Return what the closed form takes for the strata's means (n_strata, rank)."""
        return means

    def fold_groups(self) -> Array | None:
        """Return groups (n,) that a fold must not cut, or it loses most of what was said."""
        return None

    def split_judgements(self, n_folds: int, seed: int) -> Iterator[tuple[Self, Self]]:
        """Yield training and held-out judgements on the same rows, if rows cannot be spared."""
        yield from ()


def close_gaps(strata: Array) -> Array:
    """Renumber strata from 0 without gaps, in their order. UNKNOWN stays."""
    codes = np.unique(np.r_[UNKNOWN, strata], return_inverse=True)[1]
    return codes[1:] - 1
