"""The weighted vote of ``n_neighbors="auto"``, and the choice of its size from the gallery."""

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

SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
CLASS_SHARE = 0.15  # of the median row's class: a larger vote reaches across the classes' borders
MAX_QUERIES = 2000  # gallery rows that are left out in turn
# The gallery is usually a learner's own training data, on which small votes look better than they
# are. So the largest vote is taken whose Brier score is this near to the best.
SLACK = 0.02
SLACK_STANDARD_ERRORS = 2.0
# That must not cost a class which some vote recognises this often half of its rows.
GOOD_RECALL = 0.8
RECURRING = 10  # so many copies of a row are no accident, and new rows will equal it too


def vote_weights(cosines: Array, k: int) -> Array:
    """Weigh k neighbours by how much nearer they are than the next; (n, k), summing to one.

    ``cosines`` is (n, k + 1) or wider, best first. Without a next, the weights reach to ρ = -1.
    """
    distances = np.sqrt(2 - 2 * cosines.astype(np.float64))
    reach = distances[:, k : k + 1] if cosines.shape[1] > k else 2.0
    weights = reach - distances[:, :k] + 1e-9  # where all are equally near, they count alike
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Voters:
    """A gallery's distinct directions, sorted by content. Each votes with all its rows' classes.

    So copies take one place among the neighbours, and the rows' order breaks no tie.
    """

    gallery: CosineIndex
    classes: Array

    @cached_property
    def _ids(self) -> Array:
        """Each row's voter."""
        return self.gallery.direction_ids()

    @cached_property
    def _distinct(self) -> CosineIndex:
        first = np.unique(self._ids, return_index=True)[1]
        return CosineIndex(self.gallery.rows[first], self.gallery.inverse_lengths[first])

    @cached_property
    def _counts(self) -> Sparse:
        """How many rows of each class each voter has."""
        return sparse.csr_array((np.ones(len(self.classes)), (self._ids, self.classes)))

    def _shares(self, cosines: Array, found: Array, k: int) -> Sparse:
        """Return each class's share of a vote of k, (n, n_classes)."""
        weights = vote_weights(cosines, k)
        starts = np.arange(len(found) + 1) * weights.shape[1]
        shape = len(found), self._counts.shape[0]
        votes = (
            sparse.csr_array((weights.ravel(), found[:, :k].ravel(), starts), shape) @ self._counts
        )
        return sparse.diags_array(1 / votes.sum(axis=1)) @ votes

    def vote(self, queries: Rows, k: int) -> Iterator[tuple[slice, Array]]:
        """Yield blocks of queries, and each class's share of their votes (block, n_classes)."""
        search = MatchParams(min(k + 1, self._counts.shape[0]))
        for block, cosines, found in most_similar(queries, self._distinct, search):
            yield block, dense(self._shares(cosines, found, k))

    def choose(self, groups: Array | None) -> tuple[int, float]:
        """Choose the size of the vote by leaving out voters, or whole groups.

        Also return how often a row's own class then gets no vote at all.
        """
        ballots = self._counts.tocoo()  # each voter with each of its classes
        class_sizes = np.bincount(ballots.col)
        eligible = np.flatnonzero(class_sizes[ballots.col] > 1)
        asked = eligible[
            class_sample(ballots.col[eligible], shuffle(len(eligible), 0), MAX_QUERIES)
        ]
        queries, own, n_copies = ballots.row[asked], ballots.col[asked], ballots.data[asked]
        excluded, n_left = self._excluded(queries, groups)
        if len(asked) == 0 or n_left == 0:
            return 1, 1 / (len(self.classes) + 1)
        largest = min(CLASS_SHARE * np.median(class_sizes[ballots.col]), n_left)
        sizes = [k for k in SIZES if k <= max(largest, 1)]
        search = MatchParams(min(sizes[-1] + 1, n_left), excluded)
        nearest = collect(most_similar(Rows(self._distinct.rows, queries), self._distinct, search))

        votes = [self._shares(*nearest, k) for k in sizes]
        own_share = np.array([dense(shares[np.arange(len(own)), own]).ravel() for shares in votes])
        brier = 1 - 2 * own_share + [shares.power(2).sum(axis=1) for shares in votes]
        # The queries are spread evenly over the classes. These weights give them their shares back.
        weights = n_copies * np.bincount(self.classes)[own] / np.bincount(own, n_copies)[own]
        chosen = _largest_good_vote(own_share, brier, own, weights)
        is_missed = (own_share[chosen] == 0) & (n_copies < RECURRING)
        n_seen = max(len(own), n_copies[n_copies >= RECURRING].sum())
        missed = np.average(is_missed, weights=weights) * n_seen
        return sizes[chosen], float((missed + 1) / (n_seen + 2))

    def _excluded(self, queries: Array, groups: Array | None) -> tuple[Excluded, int]:
        """Return what each query must not find, and the fewest voters that this leaves."""
        n_voters = self._counts.shape[0]
        units = np.arange(n_voters)
        if groups is not None:  # copies in several groups count as the first of those
            units = np.full(n_voters, groups.max())
            np.minimum.at(units, self._ids, groups)
        return exclude_own_group(units[queries], units), n_voters - int(np.bincount(units).max())


def _largest_good_vote(own_share: Array, brier: Array, own: Array, weights: Array) -> int:
    """Choose among the votes, from each one's results (n_votes, n_queries)."""
    best = np.average(brier, axis=1, weights=weights).argmin()
    excess = (brier - brier[best]) * weights / weights.mean()
    standard_errors = excess.std(axis=1) / np.sqrt(len(own))
    is_near = excess.mean(axis=1) <= SLACK + SLACK_STANDARD_ERRORS * standard_errors

    n_asked = np.bincount(own)
    n_right = np.array([np.bincount(own, shares > 0.5) for shares in own_share])
    most_right = n_right.max(axis=0)
    is_recognised = (most_right >= GOOD_RECALL * n_asked) & (n_asked > 2)
    keeps_classes = (n_right >= most_right / 2)[:, is_recognised].all(axis=1)
    return int(np.lexsort((is_near, keeps_classes))[-1])
