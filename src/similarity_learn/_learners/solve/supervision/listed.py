"""Triplets and graded pairs: lists of judgements that say more than "similar" or "dissimilar".

The closed form uses them as two weighted graphs. The refinement and the validation use the list.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from similarity_learn._learners.solve.supervision.losses import Objective
from similarity_learn._learners.solve.supervision.pair_losses import (
    as_pairs,
    graded_loss,
    triplet_loss,
)
from similarity_learn._learners.solve.supervision.pair_scorers import GradedScorer, TripletScorer
from similarity_learn._learners.solve.supervision.pairs import (
    MAX_LOSS_PAIRS,
    MAX_PAIRS,
    PairGraphs,
    rows_of_first_judgements,
    strata_of,
    symmetric_graph,
)
from similarity_learn._learners.solve.supervision.scorers import Scorer
from similarity_learn._shared.arrays import Array, Sparse
from similarity_learn._shared.sampling import shuffle, weighted_ranks
from similarity_learn._shared.splits import make_splits

# The triplet loss's sharpness relative to that for classes. Most triplets are in order from the
# start, and a sharper loss would learn only from the few that are not.
RELATIVE_SHARPNESS = 0.5
# The weight of the graded loss against the tether, the penalty for moving from the start.
# A weight of 1 overfits a few hundred noisy grades.
GRADED_WEIGHT = 0.25


@dataclass(frozen=True)
class Judgements(PairGraphs):
    """A list of judgements, each of two or three rows."""

    listed: Array  # (m, 2) or (m, 3) row numbers
    weight: Array  # (m,)
    grades: Array  # (m,) ranks from 0 to 1; all 1 for triplets
    # Holding out a quarter of the rows would hold out only one pair in 16, or one triplet in 64.
    holds_out_rows = False

    @staticmethod
    @abstractmethod
    def _graphs(listed: Array, weight: Array, grades: Array, n_rows: int) -> tuple[Sparse, Sparse]:
        """Return the similar and the dissimilar graph."""

    @classmethod
    def of_list(cls, listed: Array, weight: Array, grades: Array, n_rows: int) -> Self:
        """Build the two graphs and the strata from a list of judgements.

        The strata are the connected components of the pairs whose grades are in the upper half. For
        triplets, those are all pairs (anchor, nearer).
        """
        similar, dissimilar = cls._graphs(listed, weight, grades, n_rows)
        is_high = grades > 0.5
        high_graph = symmetric_graph(listed[is_high, :2], weight[is_high], n_rows)
        strata = strata_of(high_graph, similar + dissimilar)
        return cls(strata, similar, dissimilar, dissimilar.nnz // 2, listed, weight, grades)

    def _select(self, kept: Array, listed: Array, strata: Array) -> Self:
        """Keep the judgements ``kept``. ``listed`` is the whole list, perhaps renumbered."""
        selected = (listed[kept], self.weight[kept], self.grades[kept])
        graphs = self._graphs(*selected, len(strata))
        return type(self)(strata, *graphs, self.n_judged_dissimilar, *selected)

    def take(self, which: Array) -> Self:
        numbers = np.full(len(self.strata), -1)
        numbers[which] = np.arange(len(which))
        listed = numbers[self.listed]
        return self._select(np.flatnonzero(listed.min(axis=1) >= 0), listed, self.strata[which])

    def _shuffled(self, seed: int) -> Array:
        """Return a random order of the judgements, which does not depend on how they are listed."""
        listed = np.sort(self.listed, axis=1) if self.listed.shape[1] == 2 else self.listed
        order = np.lexsort((self.weight, self.grades, *listed.T))
        return np.asarray(order[shuffle(len(order), seed)])

    def _draw(self, sample_weight: Array, limit: int, seed: int) -> tuple[Array, Array, Array]:
        """Draw up to ``limit`` judgements.

        Return their row numbers, each judgement's weight times the weights of its rows, and their
        grades.
        """
        drawn = self._shuffled(seed)[:limit]
        listed = self.listed[drawn]
        return listed, self.weight[drawn] * sample_weight[listed].prod(axis=1), self.grades[drawn]

    def sample(self, size: int, seed: int) -> Array:
        n_rows = len(self.strata)
        if n_rows <= size:
            return np.arange(n_rows)
        return rows_of_first_judgements(self.listed[self._shuffled(seed)], n_rows, size, seed)

    def split_judgements(self, n_folds: int, seed: int) -> Iterator[tuple[Self, Self]]:
        """Hold out whole connected components if there are many, or else random judgements."""
        components = self.fold_groups()
        if components is None:
            groups = np.unique(self.listed, axis=0, return_inverse=True)[1].ravel()
        else:
            groups = components[self.listed[:, 0]]
        for split in make_splits(groups, n_folds, seed):
            train, held_out = (self._select(side, self.listed, self.strata) for side in split)
            yield replace(train, strata=strata_of(train.similar, train.dissimilar)), held_out


@dataclass(frozen=True)
class Triplets(Judgements):
    """Rows (anchor, nearer, farther). A pair may be nearer in one and farther in another."""

    @staticmethod
    def _graphs(listed: Array, weight: Array, grades: Array, n_rows: int) -> tuple[Sparse, Sparse]:
        nearer = symmetric_graph(listed[:, [0, 1]], weight, n_rows)
        return nearer, symmetric_graph(listed[:, [0, 2]], weight, n_rows)

    def require_learnable(self, sample_weight: Array) -> None:
        if len(self.listed) == 0:
            raise ValueError("Every triplet has a row of weight zero. Give those rows a weight.")
        if (self.similar != self.dissimilar).nnz == 0:
            raise ValueError(
                "The triplets contradict each other: every pair is as often the nearer as the "
                "farther, so nothing shows what is alike. Check that each is (anchor, nearer, "
                "farther), or add others."
            )

    def neighbor_loss(
        self, Y: Array, fixed: Array, sample_weight: Array, sharpness: float, seed: int
    ) -> Objective:
        triplets, weight, _ = self._draw(sample_weight, MAX_LOSS_PAIRS, seed)
        return triplet_loss(triplets, weight, fixed, RELATIVE_SHARPNESS * sharpness)

    def scorer(
        self, held_out: Self, held_out_weight: Array, euclidean: bool, seed: int
    ) -> tuple[Scorer, Array, Array] | None:
        """Held-out triplets should be in order."""
        if len(self.listed) == 0 or len(held_out.listed) == 0:
            return None
        triplets, weight, _ = held_out._draw(held_out_weight, MAX_PAIRS, seed)
        rows, ends = np.unique(as_pairs(triplets).ravel(), return_inverse=True)
        return TripletScorer(ends.reshape(-1, 2), weight, euclidean), rows[:0], rows


@dataclass(frozen=True)
class GradedPairs(Judgements):
    """Pairs with a grade. Only the order of the grades counts."""

    @staticmethod
    def _graphs(listed: Array, weight: Array, grades: Array, n_rows: int) -> tuple[Sparse, Sparse]:
        """Put each pair in both graphs. A higher grade gives it more weight in the similar one."""
        similar = symmetric_graph(listed, weight * grades**2, n_rows)
        return similar, symmetric_graph(listed, weight * (1 - grades) ** 2, n_rows)

    def require_learnable(self, sample_weight: Array) -> None:
        if not self._has_two_grades():
            raise ValueError(
                "All pair_scores are equal, among the pairs of two different rows with a positive "
                "weight, so nothing shows which are more alike. Add pairs with other scores or, if "
                "all these pairs are similar, leave pair_scores out."
            )

    def _has_two_grades(self) -> bool:
        return len(np.unique(self.grades)) > 1

    def neighbor_loss(
        self, Y: Array, fixed: Array, sample_weight: Array, sharpness: float, seed: int
    ) -> Objective:
        pairs, weight, grades = self._draw(sample_weight, 2 * MAX_LOSS_PAIRS, seed)
        return graded_loss(pairs, grades, weight, fixed, GRADED_WEIGHT)

    def scorer(
        self, held_out: Self, held_out_weight: Array, euclidean: bool, seed: int
    ) -> tuple[Scorer, Array, Array] | None:
        """The similarities of held-out pairs should rank as their grades do."""
        pairs, weight, grades = held_out._draw(held_out_weight, 2 * MAX_PAIRS, seed)
        if not self._has_two_grades() or len(np.unique(grades)) < 2:
            return None
        order = np.argsort(-grades, kind="stable")
        rows, ends = np.unique(pairs[order].ravel(), return_inverse=True)
        ranks = weighted_ranks(grades, weight)[order]
        scorer = GradedScorer(ends.reshape(-1, 2), weight[order], euclidean, ranks)
        return scorer, rows[:0], rows
