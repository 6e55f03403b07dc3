"""Clustering one collection under the user's constraints, and reading the result."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from similarity_learn._clustering.cuts import Cut
from similarity_learn._clustering.linkage import Merges, Points, average_linkage, components
from similarity_learn._shared.arrays import Array, number_by_first_row
from similarity_learn._shared.nearest import MatchParams, exclude_own_group


@dataclass(frozen=True)
class Dendrogram:
    """The merges of a collection above its cut.

    The rows are sorted by their content, so that their order in X changes nothing.
    """

    order: Array  # each sorted row's number in X
    points: Points
    start: Array  # each sorted row's cluster before any merge
    merges: Merges
    cut: float

    @classmethod
    def of(
        cls,
        points: Points,
        ids: Array,
        is_blank: Array,
        cut: Cut,
        threshold: float,
        together: Array,
        apart: Array,
    ) -> Self:
        """Run the linkage. ``ids`` numbers the rows by content; the constraints are row numbers."""
        # Blanks are not copies of each other. They get ids of their own, and so are sorted last.
        ids = np.where(is_blank, ids.max() + np.cumsum(is_blank), ids)
        ids = np.unique(ids, return_inverse=True)[1]
        order = np.argsort(ids, kind="stable")
        ids, positions = ids[order], np.argsort(order)
        together, apart = positions[together], positions[apart]
        start = _first_clusters(ids, together, apart)
        is_contradicted = start[apart[:, 0]] == start[apart[:, 1]]
        if is_contradicted.any():
            raise ValueError(
                f"cannot_link parts the rows {order[apart[is_contradicted.argmax()]].tolist()}, "
                "which are one row or are connected by must_link. Drop one of those pairs."
            )
        n_compared = int(np.count_nonzero(~is_blank))
        if n_compared == 0:
            return cls(order, points, start, Merges(together[:0], np.empty(0)), threshold)
        ids = ids[:n_compared]
        firsts = np.unique(ids, return_index=True)[1]  # copies must not raise a row's density
        points, height = cut.applied(points.take(order[firsts]), threshold)
        points = points if len(firsts) == len(ids) else points.take(ids)
        # A blank takes part only through the first row that it must be together with, if any.
        apart = np.unique(start, return_index=True)[1][start[apart]]
        apart = apart[(apart < n_compared).all(axis=1)]
        merges = average_linkage(points, height, start[:n_compared], apart)
        return cls(order, points, start, merges, height)

    def _clusters(self, n_merges: int) -> Array:
        """Return each sorted row's cluster after the first merges."""
        merged = components(self.start[self.merges.pairs[:n_merges]], self.start.max() + 1)
        return np.asarray(merged[self.start])

    def labels(self) -> Array:
        """Return each row's cluster, in the order of X."""
        return number_by_first_row(self._clusters(len(self.merges.pairs))[np.argsort(self.order)])

    def last_merges(self, count: int) -> tuple[Array, Array]:
        """Return a pair of rows for each of the last merges, and its height above the cut."""
        steps = np.arange(len(self.merges.pairs))[::-1][:count]
        pairs = np.array([self._closest_pair(step) for step in steps], np.intp).reshape(-1, 2)
        return np.sort(self.order[pairs], axis=1), self.merges.heights[steps] - self.cut

    def _closest_pair(self, step: int) -> Array:
        """Return the most similar two rows from the two sides of a merge."""
        clusters = self._clusters(step)[: len(self.points)]
        rows = np.flatnonzero(np.isin(clusters, clusters[self.merges.pairs[step]]))
        search = MatchParams(1, exclude_own_group(clusters[rows], clusters[rows]))
        similarities, others = self.points.take(rows).nearest(np.arange(len(rows)), search)
        best = similarities.argmax()
        return np.asarray(rows[[best, others[best, 0]]])


def _first_clusters(ids: Array, together: Array, apart: Array) -> Array:
    """Join the rows that must be together, and copies of a row that no constraint names."""
    # If some rows must stay apart, a copy of any constrained row could connect them.
    constrained = np.r_[apart, together] if len(apart) else apart
    is_copy = (ids[1:] == ids[:-1]) & ~np.isin(ids[1:], ids[constrained])
    copies = np.flatnonzero(is_copy)[:, None] + np.arange(2)
    return components(np.r_[together, copies], len(ids))
