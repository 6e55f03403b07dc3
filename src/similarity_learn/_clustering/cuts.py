"""Where to cut an average linkage, from held-out collections whose identities are known.

A row's *crowding* is its mean similarity to its nearest rows. Taking the mean of two rows' crowding
off their similarity tames the regions in which everything looks alike.
"""

from dataclasses import dataclass

import numpy as np

from similarity_learn._clustering.linkage import Points
from similarity_learn._clustering.tradeoff import NEAR_BEST, Tradeoff, tradeoff_of
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.reporting import warn

Collections = list[tuple[Points, Array]]  # each with its rows' identities

# Over which crowding may be measured; with 0 there is none. Of near equals the earlier wins: the
# fewer the neighbours, the sooner two lone rows look like a pair.
NEIGHBOR_COUNTS = (0, 100, 30, 10, 3)
# With fewer rows than these, for each neighbour or in all, a collection's crowding says little.
ROWS_PER_NEIGHBOR = 6
FEW_ROWS = 50
# The rows of a large identity crowd each other, and would fall apart. So crowding never parts rows
# whose similarity alone reached this precision, at a recall of a half or more.
SURE = 0.95
CROWDED = 0.99  # but this share of the held-out rows' crowding always counts in full
N_PIECES = 3  # into which a collection is cut, to see how the best cut follows the crowding


@dataclass(frozen=True)
class Cut:
    """How a threshold carries over to a new collection."""

    n_neighbors: int
    crowding: float  # the mean of the held-out collections
    drift: float  # how far the best cut falls as that rises
    most_crowding: float
    least_rows: int  # a smaller collection is cut by the similarity alone,
    plain_threshold: float  # at this

    def applied(self, points: Points, threshold: float) -> tuple[Points, float]:
        """Return a collection less its crowding, and where to cut it."""
        if len(points) < self.least_rows:
            return points, self.plain_threshold
        crowding = np.minimum(points.crowding(self.n_neighbors), self.most_crowding)
        shift = self.drift * (float(crowding.mean()) - self.crowding)
        return _less(points, crowding), threshold - shift


def choose_cut(collections: Collections, precision: float | None) -> tuple[Cut, Tradeoff]:
    """Choose the crowding's neighbours by F1, and return what each threshold gives with them."""
    n_rows = min(len(points) for points, _ in collections)
    most = max(n_rows // ROWS_PER_NEIGHBOR, NEIGHBOR_COUNTS[-1])
    options = {k: _measured(collections, k) for k in NEIGHBOR_COUNTS if k <= most}
    scores = {k: tradeoff.f1.max() for k, (tradeoff, _) in options.items()}
    k = next(k for k in scores if scores[k] >= NEAR_BEST * max(scores.values()))
    tradeoff, crowdings = options[k]
    _require_useful(tradeoff, precision)

    best = tradeoff.best(precision)
    plain = (options.get(0) or _measured(collections, 0))[0]
    is_sure = (plain.precision >= max(SURE, tradeoff.precision[best])) & (plain.recall > 0.5)
    room = plain.cuts[is_sure].min(initial=np.inf) - tradeoff.cuts[best]
    cut = Cut(
        n_neighbors=k,
        crowding=float(crowdings.mean()),
        drift=_drift(collections, k, tradeoff, float(crowdings.mean())),
        most_crowding=float(max(room, np.quantile(crowdings, CROWDED))),
        least_rows=max(ROWS_PER_NEIGHBOR * k, min(n_rows, FEW_ROWS)),
        plain_threshold=float(plain.cuts[plain.best(precision)]),
    )
    return cut, tradeoff


def _less(points: Points, crowding: Array) -> Points:
    return Points(points.x, points.b + crowding / 2)


def _measured(collections: Collections, k: int) -> tuple[Tradeoff, Array]:
    """Return what each cut gives with a crowding over k neighbours, and those crowdings."""
    crowdings = [points.crowding(k) for points, _ in collections]
    pairs = zip(collections, crowdings, strict=True)
    tradeoff = tradeoff_of([(_less(points, each), truth) for (points, truth), each in pairs])
    return tradeoff, np.concatenate(crowdings)


def _drift(collections: Collections, k: int, whole: Tradeoff, crowding: float) -> float:
    """Return how far the best cut falls as the crowding rises, from pieces to whole collections."""
    pieces = [
        (points.take(which), truth[which])
        for points, truth in collections
        for piece in range(N_PIECES)
        if len(which := np.flatnonzero(truth % N_PIECES == piece)) > 1
    ]
    smaller, crowdings = _measured(pieces, k)
    fall = smaller.cuts[smaller.best()] - whole.cuts[whole.best()]
    rise = crowding - crowdings.mean()
    return float(np.clip(fall / rise, 0, 1)) if rise > 0 else 0.0


def _require_useful(tradeoff: Tradeoff, precision: float | None) -> None:
    """Refuse a precision that no cut reaches, and warn if no cut is of any use."""
    reached = tradeoff.precision[tradeoff.recall > 0].max()
    if precision is not None and reached < precision:
        raise ValueError(
            f"No cut reaches precision={precision:g} on the held-out identities. Ask for at "
            f"most {np.floor(100 * reached) / 100:g}, or add rows."
        )
    if tradeoff.f1.max() * NEAR_BEST <= tradeoff.f1[-1]:
        warn(
            "On held-out identities no cut does better than one cluster of all rows. Add "
            "identities, and give a learner of your own unseen_classes=True."
        )
