"""The precision and the recall of pairs, at each cut of an average linkage."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from similarity_learn._clustering.linkage import Merges, Points, average_linkage
from similarity_learn._shared.arrays import Array, reciprocal

NEAR_BEST = 0.98  # F1 is noisy, so the cut is the middle one of those within this of the best
N_CUTS = 400


class Tradeoff(NamedTuple):
    """What each cut gives, from the highest to the lowest."""

    cuts: Array
    precision: Array  # the share of the pairs within a cluster that have one identity
    recall: Array  # the share of the pairs of one identity that are within a cluster

    @property
    def f1(self) -> Array:
        """Their harmonic mean."""
        return np.asarray(
            2 * self.precision * self.recall * reciprocal(self.precision + self.recall)
        )

    def best(self, precision: float | None = None) -> int:
        """Return the index of the best cut, among those that reach a precision if one is given."""
        if precision is None:
            is_good = self.f1 / NEAR_BEST >= self.f1.max()
        else:
            recall = self.recall * (self.precision >= precision)
            is_good = (recall == recall.max()) & (self.precision >= precision)
        good = np.flatnonzero(is_good)
        return int(good[len(good) // 2])


def tradeoff_of(collections: list[tuple[Points, Array]]) -> Tradeoff:
    """Cluster several collections whose identities are known, and pool their pairs."""
    steps = [_steps(average_linkage(points, -np.inf), truth) for points, truth in collections]
    heights, right, merged = np.concatenate(steps, axis=1)
    order = np.argsort(-heights, kind="stable")
    margin = np.ptp(heights) / N_CUTS or 1e-6
    cuts = np.linspace(heights.max() + margin, heights.min() - margin, N_CUTS)
    done = np.searchsorted(-heights[order], -cuts)
    n_right, n_merged = (np.r_[0, np.cumsum(counts[order])][done] for counts in (right, merged))
    precision = np.where(n_merged > 0, n_right * reciprocal(n_merged), 1)
    return Tradeoff(cuts, precision, n_right / max(n_right[-1], 1))


def _steps(merges: Merges, truth: Array) -> Array:
    """Return each merge's height, and the right pairs and all pairs that it adds; (3, n_merges)."""
    members = [Counter([identity]) for identity in truth.tolist()]
    sizes = np.ones(len(truth))
    steps = np.zeros((3, len(merges.heights)))
    steps[0] = merges.heights
    for step, (first, second) in enumerate(merges.pairs):
        small, large = sorted((members[first], members[second]), key=len)
        steps[1, step] = sum(count * large[identity] for identity, count in small.items())
        steps[2, step] = sizes[first] * sizes[second]
        large.update(small)
        members[first] = large
        sizes[first] += sizes[second]
    return steps
