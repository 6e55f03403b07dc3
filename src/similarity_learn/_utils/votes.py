"""The weighted vote of ``n_neighbors="auto"``, and the choice of its size from the gallery."""

import numpy as np

from .arrays import Array, Matrix
from .matches import Gallery, MatchParams, collect, most_similar, own_group
from .rows import Rows
from .sampling import class_sample, lexicographic_ranks, shuffle

SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
CLASS_SHARE = 0.15  # of the median class: a larger vote reaches across the classes' borders
MAX_QUERIES = 2000  # gallery rows that are left out in turn
# The gallery is usually a learner's own training data, on which small votes look better than they
# are. So the largest vote is taken whose Brier score is this near to the best.
SLACK = 0.02
SLACK_STANDARD_ERRORS = 2.0
# That must not cost a class which some vote recognises this often half of its rows.
GOOD_RECALL = 0.8


def vote_weights(cosines: Array, k: int) -> Array:
    """Weigh k neighbours by how much nearer they are than the next; (n, k), summing to one.

    ``cosines`` is (n, k + 1) or wider, best first. Without a next, the weights reach to ρ = -1.
    """
    distances = np.sqrt(2 - 2 * cosines.astype(np.float64))
    reach = distances[:, k : k + 1] if cosines.shape[1] > k else 2.0
    weights = reach - distances[:, :k] + 1e-9  # where all are equally near, they count alike
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def tally(voters: Array, weights: Array, n_classes: int) -> Array:
    """Sum the weights (n, k) by the voters' classes (n, k), into (n, n_classes)."""
    votes = np.zeros((len(voters), n_classes))
    np.add.at(votes, (np.arange(len(voters))[:, None], voters), weights)
    return votes


def choose_vote(gallery: Gallery, classes: Array) -> tuple[int, float]:
    """Choose the size of the vote by leaving rows of the gallery out.

    Also return how often a row's own class then gets no vote at all.
    """
    class_sizes = np.bincount(classes)
    queries = _queries(gallery.rows, classes)
    if len(queries) == 0:
        return 1, 1 / (len(classes) + 1)
    sizes = [k for k in SIZES if k <= max(CLASS_SHARE * np.median(class_sizes), 1)]
    search = MatchParams(
        min(sizes[-1] + 1, len(classes) - 1), own_group(queries, np.arange(len(classes)))
    )
    nearest, found = collect(most_similar(Rows(gallery.rows, queries), gallery, search))
    voters = classes[found]

    own = classes[queries]
    scored = [_own_share_and_brier(voters[:, :k], vote_weights(nearest, k), own) for k in sizes]
    own_share, brier = np.swapaxes(scored, 0, 1)
    n_asked = np.bincount(own)
    query_weight = class_sizes[own] / n_asked[own]  # the queries are spread evenly over the classes
    best = np.average(brier, axis=1, weights=query_weight).argmin()
    excess = (brier - brier[best]) * query_weight / query_weight.mean()
    standard_errors = excess.std(axis=1) / np.sqrt(len(own))
    is_near = excess.mean(axis=1) <= SLACK + SLACK_STANDARD_ERRORS * standard_errors

    n_right = np.array([np.bincount(own, shares > 0.5) for shares in own_share])
    most_right = n_right.max(axis=0)
    is_recognised = (most_right >= GOOD_RECALL * n_asked) & (n_asked > 2)
    keeps_classes = (n_right >= most_right / 2)[:, is_recognised].all(axis=1)
    chosen = np.lexsort((is_near, keeps_classes))[-1]
    missed = np.average(own_share[chosen] == 0, weights=query_weight) * len(own)
    return sizes[chosen], float((missed + 1) / (len(own) + 2))


def _queries(gallery: Matrix, classes: Array) -> Array:
    """Return the numbers of the rows to leave out. Each has a classmate to be found by."""
    eligible = np.flatnonzero(np.bincount(classes)[classes] > 1)
    if len(eligible) <= MAX_QUERIES:
        return eligible
    eligible = eligible[np.argsort(lexicographic_ranks(Rows(gallery, eligible)), kind="stable")]
    return np.asarray(
        eligible[class_sample(classes[eligible], shuffle(len(eligible), 0), MAX_QUERIES)]
    )


def _own_share_and_brier(voters: Array, weights: Array, own: Array) -> tuple[Array, Array]:
    """Return each query's share of votes for its own class, and its Brier score; both (n,)."""
    own_share = np.sum(weights * (voters == own[:, None]), axis=1)
    agree = voters[:, :, None] == voters[:, None, :]
    squared_shares = np.einsum("ij,ijk,ik->i", weights, agree, weights)
    return own_share, 1 - 2 * own_share + squared_shares
