"""Class labels: rows of the same class are similar, and rows of different classes are not."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from similarity_learn._learners.solve.graphs.edges import Distances, require_edge_memory
from similarity_learn._learners.solve.graphs.graphs import Graph, GraphRules, graph_of_classes
from similarity_learn._learners.solve.graphs.neighborhoods import (
    NeighborCounts,
    Neighborhoods,
    class_neighborhoods,
    neighbor_searches,
)
from similarity_learn._learners.solve.supervision.base import Supervision
from similarity_learn._learners.solve.supervision.losses import Objective, softmax_loss
from similarity_learn._learners.solve.supervision.scorers import NeighborScorer, Scorer
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.sampling import class_sample, shuffle

# A fold scores at most this many held-out rows against this many training rows, which bounds
# the cost of a candidate.
MAX_QUERIES = 750
MAX_GALLERY = 1500
# The share of the score that rewards ranking a whole class first. For classes seen in training it
# only breaks near-ties. Unseen classes are typical of retrieval, where the whole ranking matters.
RANKING_SHARE = 0.06
UNSEEN_RANKING_SHARE = 0.5


@dataclass(frozen=True)
class ClassLabels(Supervision):
    """The strata are the classes. They may be renumbered; ``codes`` never are."""

    codes: Array  # (n,) indices into the labels, or UNKNOWN
    judges_all_pairs = True
    can_stream = True

    @classmethod
    def of(cls, labels: Array, codes: Array) -> Self:
        """Start with the strata numbered as the labels are."""
        return cls(codes, codes, labels=labels)

    def take(self, which: Array) -> Self:
        return replace(self, strata=self.strata[which], codes=self.codes[which])

    def duplicate_keys(self) -> Array:
        return np.zeros(len(self.strata), int)

    def sample(self, size: int, seed: int) -> Array:
        return class_sample(self.strata, shuffle(len(self.strata), seed), size)

    def require_learnable(self, sample_weight: Array) -> None:
        class_weights = np.bincount(self.strata + 1, sample_weight)[1:]
        require_classes(int((self.strata >= 0).sum()), class_weights)

    def graphs(self, rules: GraphRules, distances: Callable[[], Distances]) -> tuple[Graph, Graph]:
        intrinsic = graph_of_classes(self.strata, True, rules[0], distances)
        penalty = graph_of_classes(self.strata, False, rules[1], distances)
        return intrinsic, penalty

    def neighborhoods(self, Y: Array, counts: NeighborCounts, seed: int) -> Neighborhoods:
        return class_neighborhoods(Y, self.strata, counts, seed)

    def require_neighbor_memory(self, counts: NeighborCounts) -> None:
        for k, same in neighbor_searches(counts):
            require_edge_memory(self.strata, k, same)

    def neighbor_loss(
        self, Y: Array, fixed: Array, sample_weight: Array, sharpness: float, seed: int
    ) -> Objective:
        return softmax_loss(self.strata, sample_weight, fixed, sharpness, seed)

    def scorer(
        self, held_out: Self, held_out_weight: Array, euclidean: bool, seed: int
    ) -> tuple[Scorer, Array, Array] | None:
        """Held-out rows are queries against the training rows.

        If none of their classes occurs in training, they are queries against each other.
        """
        if len(np.unique(self.strata[self.strata >= 0])) < 2:
            return None
        train_rows = self.labeled_sample(MAX_GALLERY, seed)
        held_out_rows = held_out.labeled_sample(MAX_GALLERY, seed)
        is_query = np.isin(held_out.codes[held_out_rows], self.codes[train_rows])
        if is_query.any():
            n_gallery = len(train_rows)
            held_out_rows = held_out_rows[_draw_queries(is_query, seed)]
            queries = len(train_rows) + np.arange(len(held_out_rows))
            ranking_share = RANKING_SHARE
        else:
            train_rows = train_rows[:0]
            n_gallery = len(held_out_rows)
            held_out_codes = held_out.codes[held_out_rows]
            has_classmate = np.bincount(held_out_codes)[held_out_codes] > 1
            queries = _draw_queries(has_classmate, seed)
            ranking_share = UNSEEN_RANKING_SHARE
        codes = np.r_[self.codes[train_rows], held_out.codes[held_out_rows]]
        gallery_codes = list(dict.fromkeys(codes[:n_gallery].tolist()))
        if len(queries) == 0 or len(gallery_codes) < 2:
            return None
        classes = np.empty(codes.max() + 1, np.int64)  # renumbered in the gallery's order
        classes[gallery_codes] = np.arange(len(gallery_codes))
        query_weight = held_out_weight[held_out_rows[queries - len(train_rows)]]
        scorer = NeighborScorer(
            classes[codes], n_gallery, queries, query_weight, ranking_share, euclidean
        )
        return scorer, train_rows, held_out_rows

    def labeled_sample(self, size: int, seed: int) -> Array:
        """Return the numbers of at most ``size`` rows that have a class, sorted by class."""
        known = np.flatnonzero(self.strata >= 0)
        known = known[self.take(known).sample(size, seed)]
        return known[np.argsort(self.strata[known], kind="stable")]


def _draw_queries(eligible: Array, seed: int) -> Array:
    """Return the sorted numbers of at most MAX_QUERIES of the rows in a mask."""
    rows = np.flatnonzero(eligible)
    return np.sort(rows[shuffle(len(rows), seed)[:MAX_QUERIES]])


def require_classes(n_rows: int, class_weights: Array) -> None:
    """Raise ValueError unless there are two classes, and one has two rows or a weight of two."""
    present = np.count_nonzero(class_weights)
    if present < 2:
        raise ValueError(
            f"The labelled rows of positive weight have {present} class; at least 2 classes are "
            "needed to learn what differs. Add rows of another class."
        )
    if n_rows == present and class_weights.max() < 2:
        raise ValueError(
            "Every row is its own class, so nothing shows what is alike. Give some classes two "
            "or more rows, and check that y holds classes and not ids."
        )
