"""From the probabilities of some pairs to identities, by average linkage.

Connected components would chain: A is like B, and B like C. Here two groups merge only while the
mean probability of the scored pairs between them is above a half.
"""

import heapq

import numpy as np

from similarity_learn._shared.arrays import Array, components
from similarity_learn._shared.verdicts import Verdicts

MAX_COMPLETED = 30  # in a component of more records, only the candidate pairs are scored


def pairs_within_components(links: Array, n_records: int) -> Array:
    """List all pairs of records that links connect, except in large components."""
    labels = components(links, n_records)
    order = np.argsort(labels, kind="stable")
    order = order[np.bincount(labels)[labels[order]] <= MAX_COMPLETED]
    parts = []
    for gap in range(1, MAX_COMPLETED):
        pairs = np.c_[order[:-gap], order[gap:]]
        parts.append(pairs[labels[pairs[:, 0]] == labels[pairs[:, 1]]])
    return np.concatenate(parts)


class _Groups:
    """Groups of rows, each named by one of them, with the scored pairs between them."""

    def __init__(self, start: Array, apart: Array, exclusive: Array) -> None:
        self.parent = start.copy()
        self.between: dict[int, dict[int, tuple[float, int]]] = {}  # a sum and a count
        # Two groups that hold the same token must not merge.
        self.tokens: dict[int, set[int]] = {}
        for row in np.flatnonzero(exclusive >= 0).tolist():
            self.tokens.setdefault(int(start[row]), set()).add(-1 - int(exclusive[row]))
        for number, pair in enumerate(start[apart].tolist()):
            for group in pair:
                self.tokens.setdefault(group, set()).add(number)
        self.queue: list[tuple[float, int, int]] = []

    def add(self, first: int, second: int, total: float, count: int) -> None:
        """Count more pairs between two groups."""
        earlier = self.between.setdefault(first, {}).get(second, (0.0, 0))
        total, count = earlier[0] + total, earlier[1] + count
        self.between[first][second] = self.between.setdefault(second, {})[first] = total, count
        if total / count > 0.5:
            heapq.heappush(self.queue, (-total / count, first, second))

    def merge_all(self) -> None:
        """Merge the most probable two groups, again and again."""
        while self.queue:
            priority, first, second = heapq.heappop(self.queue)
            total, count = self.between.get(first, {}).get(second, (0.0, 1))
            is_current = priority == -total / count
            tokens = self.tokens.get(first, set())
            if is_current and tokens.isdisjoint(self.tokens.get(second, ())):
                small, large = sorted((first, second), key=lambda group: len(self.between[group]))
                self._merge(small, large)

    def _merge(self, small: int, large: int) -> None:
        self.parent[small] = large
        self.tokens.setdefault(large, set()).update(self.tokens.pop(small, ()))
        for other, (total, count) in self.between.pop(small).items():
            del self.between[other][small]
            if other != large:
                self.add(large, other, total, count)


def group(pairs: Array, probabilities: Array, verdicts: Verdicts, exclusive: Array) -> Array:
    """Return each row's group. The verdicts are obeyed.

    ``exclusive`` has each row's source if that has no duplicates of its own, and otherwise -1.
    """
    n_rows = len(exclusive)
    confirmed = components(verdicts.pairs[verdicts.same], n_rows)
    start = np.unique(confirmed, return_index=True)[1][confirmed]
    groups = _Groups(start, verdicts.pairs[~verdicts.same], exclusive)
    for (first, second), p in zip(start[pairs].tolist(), probabilities.tolist(), strict=True):
        if first != second:
            groups.add(first, second, p, 1)
    groups.merge_all()
    return components(np.c_[np.arange(n_rows), groups.parent], n_rows)


def obeyable(verdicts: Verdicts, n_rows: int) -> Verdicts:
    """Drop the "same" verdicts that would connect two rows that are called different."""
    together = verdicts.pairs[verdicts.same]
    apart = Verdicts(*(each[~verdicts.same] for each in verdicts))
    groups = group(together, np.ones(len(together)), apart, np.full(n_rows, -1))
    is_kept = np.equal(*groups[verdicts.pairs.T]) == verdicts.same
    return Verdicts(*(each[is_kept] for each in verdicts))
