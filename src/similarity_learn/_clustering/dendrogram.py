"""Clustering one collection under the user's constraints, and reading the result."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from similarity_learn._clustering.collection import Collection
from similarity_learn._clustering.linkage import Merges, average_linkage
from similarity_learn._shared.arrays import Array, components
from similarity_learn._shared.nearest import MatchParams, exclude_own_group
from similarity_learn._shared.verdicts import Verdicts


class Leaves(NamedTuple):
    """The distinct rows in an order in which each merge joins two adjacent ranges."""

    rows: Array
    starts: Array  # for each merge, where its first side starts
    middles: Array  # where its second side starts
    ends: Array


@dataclass(frozen=True)
class Dendrogram:
    """The merges of a collection above a cut. Row numbers are those of its sorted rows."""

    collection: Collection
    start: Array  # each row's cluster before any merge
    merges: Merges
    cut: float

    @classmethod
    def of(cls, collection: Collection, cut: float, constraints: Verdicts) -> Self:
        """Run the linkage."""
        together, apart = constraints.pairs[constraints.same], constraints.pairs[~constraints.same]
        start = _first_clusters(collection.ids, together, apart)
        is_contradicted = start[apart[:, 0]] == start[apart[:, 1]]
        if is_contradicted.any():
            raise ValueError(
                f"The rows {collection.order[apart[is_contradicted][0]].tolist()} must be apart, "
                "but are one row, or are connected by must_link or by verdicts. Those pairs "
                "contradict each other. Drop one of them, or fit again to drop the verdicts."
            )
        n_compared = len(collection.points)
        if n_compared == 0:
            return cls(collection, start, Merges(together[:0], np.empty(0)), cut)
        # A blank takes part only through the first row that it must be together with, if any.
        apart = np.unique(start, return_index=True)[1][start[apart]]
        apart = apart[(apart < n_compared).all(axis=1)]
        merges = average_linkage(collection.points, cut, start[:n_compared], apart)
        return cls(collection, start, merges, cut)

    def above(self, cut: float) -> Self:
        """Keep only the merges above a higher cut."""
        is_kept = self.merges.heights > cut
        return replace(self, merges=Merges(*(each[is_kept] for each in self.merges)), cut=cut)

    def clusters(self, n_merges: int | None = None) -> Array:
        """Return each row's cluster after the first merges, or after all."""
        merged = components(self.start[self.merges.pairs[:n_merges]], self.start.max() + 1)
        return np.asarray(merged[self.start])

    @cached_property
    def leaves(self) -> Leaves:
        """Lay the distinct rows out."""
        distinct = self.collection.distinct
        own_sizes = np.bincount(self.start[distinct], minlength=self.start.max() + 1)
        sizes = own_sizes.tolist()
        sides = self.start[self.merges.pairs].tolist()
        steps = []
        for first, second in sides:  # the merged cluster keeps the name of its first side
            steps.append((sizes[first], sizes[second]))
            sizes[first], sizes[second] = sizes[first] + sizes[second], 0
        places = np.cumsum(sizes) - sizes
        for (first, second), (first_size, _) in zip(sides[::-1], steps[::-1], strict=True):
            places[second] = places[first] + first_size
        starts = places[self.start[self.merges.pairs[:, 0]]]
        middles, ends = starts + np.cumsum(np.array(steps, int).reshape(-1, 2), axis=1).T
        rows = distinct[np.argsort(places[self.start[distinct]], kind="stable")]
        return Leaves(rows, starts, middles, ends)

    @cached_property
    def n_pairs(self) -> Array:
        """How many pairs of distinct rows each merge adds."""
        _, starts, middles, ends = self.leaves
        return np.asarray((middles - starts) * (ends - middles))

    def n_pairs_above(self, cuts: Array, is_counted: Array | bool = True) -> Array:
        """Count the pairs of distinct rows that share a cluster at each cut, over some merges."""
        sizes = np.bincount(self.start[self.collection.distinct])
        totals = np.cumsum(np.r_[sizes @ (sizes - 1) // 2, self.n_pairs * is_counted])
        return np.asarray(totals[np.searchsorted(-self.merges.heights, -cuts)])

    def steps_of(self, pairs: Array) -> Array:
        """Return the merge that joins each pair: -1 for copies, or one past the last if none."""
        ids, n_merges = self.collection.ids, len(self.merges.pairs)
        place_of = np.empty(ids[-1] + 1, np.intp)
        place_of[ids[self.leaves.rows]] = np.arange(len(self.leaves.rows))
        step_before = np.full(len(self.leaves.rows), n_merges)  # what joins a leaf to the last one
        step_before[self.leaves.middles] = np.arange(n_merges)
        ranges = np.sort(place_of[ids[pairs]]) + 1
        # The maximum over each range. In this order, what lies between two ranges is short.
        order = np.argsort(ranges[:, 0])
        steps = np.empty(len(pairs), np.intp)
        steps[order] = np.maximum.reduceat(np.r_[step_before, 0], ranges[order].ravel())[::2]
        return np.where(ranges[:, 0] == ranges[:, 1], -1, steps)

    def last_merges(self, count: int) -> tuple[Array, Array]:
        """Return a pair of rows of X for each of the last merges, and its height above the cut."""
        steps = np.arange(len(self.merges.pairs))[::-1][:count]
        pairs = np.zeros((len(steps), 2), np.intp)
        for place, step in enumerate(steps.tolist()):
            pairs[place] = self._closest_pair(step)
        return np.sort(self.collection.order[pairs], axis=1), self.merges.heights[steps] - self.cut

    def _closest_pair(self, step: int) -> Array:
        """Return the most similar two rows from the two sides of a merge."""
        points = self.collection.points
        clusters = self.clusters(step)[: len(points)]
        rows = np.flatnonzero(np.isin(clusters, clusters[self.merges.pairs[step]]))
        search = MatchParams(1, exclude_own_group(clusters[rows], clusters[rows]))
        similarities, others = points.take(rows).nearest(np.arange(len(rows)), search)
        best = similarities.argmax()
        return np.asarray(rows[[best, others[best, 0]]])


def _first_clusters(ids: Array, together: Array, apart: Array) -> Array:
    """Join the rows that must be together, and the copies of each row as far as that is allowed."""
    rows = np.arange(len(ids))
    joined = components(np.r_[together, np.c_[rows, np.searchsorted(ids, ids)]], len(ids))
    # Where copies would connect two rows that must stay apart, a constrained row stands alone.
    contradicted = joined[apart[np.equal(*joined[apart.T]), 0]]
    is_alone = np.isin(joined, contradicted) & np.isin(rows, np.r_[together, apart])
    anchors = np.lexsort((~is_alone, ids))[np.searchsorted(ids, ids)]
    return components(np.r_[together, np.c_[rows, anchors][~is_alone]], len(ids))
