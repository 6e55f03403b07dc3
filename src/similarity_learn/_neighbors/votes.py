"""The distance-weighted vote of ``n_neighbors="auto"``, and the choice of k by leave-one-out."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from similarity_learn._shared.arrays import Array, Sparse, dense
from similarity_learn._shared.nearest import (
    CosineIndex,
    Excluded,
    MatchParams,
    collect,
    exclude_own_group,
    most_similar,
)
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.sampling import class_sample, shuffle

CANDIDATE_KS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
# k is at most this fraction of the median row's class size. More would cross class boundaries.
MAX_CLASS_FRACTION = 0.15
MAX_QUERIES = 2000  # at most this many training rows are left out in turn
# The rows are usually those that a learner was trained on, where a small k looks better than it is.
# So we take the largest k whose Brier score is within this tolerance of the best.
BRIER_TOLERANCE = 0.02
TOLERANCE_STANDARD_ERRORS = 2.0
# But if some k gives a class this recall, the chosen k must keep at least half of that recall.
GOOD_RECALL = 0.8


def vote_weights(cosines: Array, k: int) -> Array:
    """Weigh k neighbours by how much nearer they are than neighbour k + 1; (n, k), summing to one.

    ``cosines`` holds each query's neighbours, best first. If it has only k columns, the largest
    possible distance (ρ = -1) takes the place of neighbour k + 1.
    """
    distances = np.sqrt(2 - 2 * cosines.astype(np.float64))
    next_distance = distances[:, k : k + 1] if cosines.shape[1] > k else 2.0
    weights = next_distance - distances[:, :k] + 1e-9  # equal distances give equal weights
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Voters:
    """A nearest-neighbour vote in which training rows of the same direction are one neighbour.

    Each such direction is a voter, and votes with the classes of all its rows. Voters are sorted by
    their values, so the order of the training rows never decides a tie.
    """

    gallery: CosineIndex
    classes: Array

    @cached_property
    def _voter_of_row(self) -> Array:
        """The number of each training row's voter, (n_rows,)."""
        return self.gallery.direction_ids()

    @cached_property
    def _index(self) -> CosineIndex:
        """A search index with one row for each voter."""
        first = np.unique(self._voter_of_row, return_index=True)[1]
        return CosineIndex(self.gallery.rows[first], self.gallery.inverse_lengths[first])

    @cached_property
    def _counts(self) -> Sparse:
        """How many rows of each class each voter has, (n_voters, n_classes)."""
        return sparse.csr_array((np.ones(len(self.classes)), (self._voter_of_row, self.classes)))

    def _shares(self, cosines: Array, found: Array, k: int) -> Sparse:
        """Return each class's share of the vote of k neighbours, (n, n_classes)."""
        weights = vote_weights(cosines, k)
        starts = np.arange(len(found) + 1) * weights.shape[1]
        shape = len(found), self._counts.shape[0]
        voter_weights = sparse.csr_array((weights.ravel(), found[:, :k].ravel(), starts), shape)
        votes = voter_weights @ self._counts
        return sparse.diags_array(1 / votes.sum(axis=1)) @ votes

    def vote(self, queries: Rows, k: int) -> Iterator[tuple[slice, Array]]:
        """Yield blocks of queries, and each class's share of their votes (block, n_classes)."""
        search = MatchParams(min(k + 1, self._counts.shape[0]))
        for block, cosines, found in most_similar(queries, self._index, search):
            yield block, dense(self._shares(cosines, found, k))

    def choose_k(self, groups: Array | None) -> int:
        """Choose k by leaving out one voter at a time or, with ``groups``, one group at a time."""
        counts = self._counts.tocoo()  # one entry for each voter (row) and class (col) it has
        class_sizes = np.bincount(counts.col)
        eligible = np.flatnonzero(class_sizes[counts.col] > 1)
        order = shuffle(len(eligible), 0)
        sample = eligible[class_sample(counts.col[eligible], order, MAX_QUERIES)]
        queries = counts.row[sample]
        true_class = counts.col[sample]
        n_copies = counts.data[sample]
        excluded, n_left = self._excluded(queries, groups)
        if len(sample) == 0 or n_left == 0:
            return 1
        largest = min(MAX_CLASS_FRACTION * np.median(class_sizes[counts.col]), n_left)
        candidates = [k for k in CANDIDATE_KS if k <= max(largest, 1)]
        search = MatchParams(min(candidates[-1] + 1, n_left), excluded)
        nearest = collect(most_similar(Rows(self._index.rows, queries), self._index, search))

        votes = [self._shares(*nearest, k) for k in candidates]
        at_true_class = (np.arange(len(queries)), true_class)
        true_share = np.array([dense(shares[at_true_class]).ravel() for shares in votes])
        brier = 1 - 2 * true_share + [shares.power(2).sum(axis=1) for shares in votes]
        # The sample is balanced over the classes. These weights restore the class frequencies.
        rows_in_class = np.bincount(self.classes)[true_class]
        sampled_in_class = np.bincount(true_class, n_copies)[true_class]
        weights = n_copies * rows_in_class / sampled_in_class
        return candidates[_largest_good_k(true_share, brier, true_class, weights)]

    def _excluded(self, queries: Array, groups: Array | None) -> tuple[Excluded, int]:
        """Return the voters that each query may not use, and the fewest that any query has left."""
        n_voters = self._counts.shape[0]
        voter_groups = np.arange(n_voters)
        if groups is not None:  # a voter with rows in several groups belongs to the first
            voter_groups = np.full(n_voters, groups.max())
            np.minimum.at(voter_groups, self._voter_of_row, groups)
        n_left = n_voters - int(np.bincount(voter_groups).max())
        return exclude_own_group(voter_groups[queries], voter_groups), n_left


def _largest_good_k(true_share: Array, brier: Array, true_class: Array, weights: Array) -> int:
    """Return the position of the largest k that has a near-best Brier score and loses no class.

    ``true_share``, the true class's share of the vote, and ``brier`` are (n_candidates, n_queries).
    If no k meets both conditions, keeping the classes comes first.
    """
    best = np.average(brier, axis=1, weights=weights).argmin()
    excess = (brier - brier[best]) * weights / weights.mean()
    standard_errors = excess.std(axis=1) / np.sqrt(len(true_class))
    is_near_best = (
        excess.mean(axis=1) <= BRIER_TOLERANCE + TOLERANCE_STANDARD_ERRORS * standard_errors
    )

    n_queries = np.bincount(true_class)
    n_correct = np.array([np.bincount(true_class, shares > 0.5) for shares in true_share])
    most_correct = n_correct.max(axis=0)
    is_recognised = (most_correct >= GOOD_RECALL * n_queries) & (n_queries > 2)
    keeps_classes = (n_correct >= most_correct / 2)[:, is_recognised].all(axis=1)
    return int(np.lexsort((is_near_best, keeps_classes))[-1])
