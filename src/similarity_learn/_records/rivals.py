"""A pair's features, which judge it against its rivals.

A similarity means little alone: in a family of products, all are alike. So in each view a pair also
gets its *lead* over the best rival of either record, and over their *background*, which is the
similarity to their sixth to tenth nearest candidates. Those are seldom duplicates.
"""

from typing import NamedTuple, Self

import numpy as np

from similarity_learn._records.comparing import VIEWS, Similarities
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.sampling import rank_within_class

BACKGROUND_RANKS = range(5, 10)
MEASURES = ("similarity", "over background", "over both rivals", "over one rival")
# The first features. After them come the two conflicts of codes, and four for each field.
FEATURES = [(view, measure) for measure in MEASURES for view in VIEWS]
CONFLICT = len(FEATURES)  # above 0 if each record has a code that the other lacks


class Rivals(NamedTuple):
    """Each array is (n_records, n_views)."""

    best: Array  # the highest similarity among a record's candidates
    best_group: Array  # the group of that candidate
    second: Array  # the highest among the other groups
    background: Array

    @classmethod
    def of(cls, n_records: int, records: Array, groups: Array, views: Array) -> Self:
        """Sum up a list of candidates: for whom each is, its group, and its similarities."""
        shape = n_records, views.shape[1]
        best, second, background = np.zeros((3, *shape), np.float32)
        best_group = np.full(shape, -1)
        for view, values in enumerate(views.T):
            ranks = rank_within_class(records, -values)
            is_best = ranks == 0
            best[records[is_best], view] = values[is_best]
            best_group[records[is_best], view] = groups[is_best]
            is_other = groups != best_group[records, view]
            np.maximum.at(second[:, view], records[is_other], values[is_other])
            is_background = np.isin(ranks, BACKGROUND_RANKS)
            sums = np.bincount(records, values * is_background, n_records)
            background[:, view] = sums / len(BACKGROUND_RANKS)
        return cls(best, best_group, second, background)

    def against(self, records: Array, groups: Array) -> tuple[Array, Array]:
        """Return some records' best rivals outside the given groups, and their backgrounds."""
        is_own = self.best_group[records] == groups[:, None]
        return np.where(is_own, self.second[records], self.best[records]), self.background[records]


def features_of(
    similarities: Similarities, first: tuple[Array, Array], second: tuple[Array, Array]
) -> Array:
    """Return the pairs' features. ``first`` and ``second`` come from ``Rivals.against``."""
    views = similarities.views
    n_pairs, n_fields, n_each = similarities.fields.shape
    parts = [
        views,
        views - (first[1] + second[1]) / 2,
        views - np.maximum(first[0], second[0]),
        views - np.minimum(first[0], second[0]),
        similarities.conflicts,
        similarities.fields.reshape(n_pairs, n_fields * n_each),
    ]
    return np.hstack(parts, dtype=np.float32)
