"""Choosing where to cut an average linkage, on held-out collections whose identities are known.

In some regions everything looks alike. To correct for that, the mean *local density* of two rows is
subtracted from their similarity. A row's local density is its mean similarity to its nearest rows,
as in cross-domain similarity local scaling (CSLS).
"""

from dataclasses import dataclass

import numpy as np

from similarity_learn._clustering.linkage import Points
from similarity_learn._clustering.tradeoff import NEAR_BEST, Tradeoff, tradeoff_of
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.reporting import warn

# A collection is a set of rows that are clustered together. Each comes with its rows' identities.
Collections = list[tuple[Points, Array]]

# Over how many neighbours the density may be measured; with 0 there is no correction. The earlier
# wins a near tie, because with few neighbours two isolated rows soon look like a pair.
NEIGHBOR_COUNTS = (0, 100, 30, 10, 3)
# Densities are reliable only with this many rows for each neighbour, and FEW_ROWS in all.
ROWS_PER_NEIGHBOR = 6
FEW_ROWS = 50
# The rows of a large identity raise each other's density, and would fall apart. So densities are
# capped. The cap keeps two rows together if they are so similar that, without any correction,
# held-out pairs like them were right this often, and held over half of the true pairs.
SURE_PRECISION = 0.95
UNCAPPED_SHARE = 0.99  # but the cap is never below this quantile of the held-out densities
N_PIECES = 3  # into which a collection is split, to see how the best cut depends on the density


@dataclass(frozen=True)
class Cut:
    """How the threshold from the held-out collections carries over to a new collection."""

    n_neighbors: int
    mean_density: float  # in the held-out collections
    slope: float  # how far the best cut falls for each unit that the mean density rises
    max_density: float
    min_rows: int  # a smaller collection gets no correction, and is cut at ``plain_threshold``
    plain_threshold: float
    precision: float | None  # that was asked for
    n_rows: float  # of a held-out collection

    def applied(self, points: Points, threshold: float) -> tuple[Points, float, float | None]:
        """Return a collection with its densities subtracted, and its ``height`` and ``drop``."""
        if len(points) < self.min_rows:
            return points, self.plain_threshold, None
        densities = np.minimum(points.local_densities(self.n_neighbors), self.max_density)
        rise = float(densities.mean()) - self.mean_density
        return _corrected(points, densities), threshold - self.slope * rise, max(rise, 0)


def choose_cut(collections: Collections, precision: float | None) -> tuple[Cut, Tradeoff]:
    """Choose the number of neighbours by F1, and return what each threshold gives with it."""
    n_rows = min(len(points) for points, _ in collections)
    max_neighbors = max(n_rows // ROWS_PER_NEIGHBOR, NEIGHBOR_COUNTS[-1])
    options = {k: _measured(collections, k) for k in NEIGHBOR_COUNTS if k <= max_neighbors}
    k = _best_count({k: tradeoff.f1.max() for k, (tradeoff, _) in options.items()})
    tradeoff, densities = options[k]
    _require_useful(tradeoff, precision)

    best = tradeoff.best(precision)
    plain = options[0][0]
    is_sure = plain.precision >= max(SURE_PRECISION, tradeoff.precision[best])
    is_sure &= plain.recall > 0.5
    cap = plain.cuts[is_sure].min(initial=np.inf) - tradeoff.cuts[best]
    cut = Cut(
        n_neighbors=k,
        mean_density=float(densities.mean()),
        slope=_slope(collections, k, tradeoff, float(densities.mean())),
        max_density=float(max(cap, np.quantile(densities, UNCAPPED_SHARE))),
        min_rows=max(ROWS_PER_NEIGHBOR * k, min(n_rows, FEW_ROWS)),
        plain_threshold=float(plain.cuts[plain.best(precision)]),
        precision=precision,
        n_rows=n_rows,
    )
    return cut, tradeoff


def _best_count(f1_scores: dict[int, float]) -> int:
    """Return the first number of neighbours whose F1 is close to the best."""
    return next(k for k, f1 in f1_scores.items() if f1 >= NEAR_BEST * max(f1_scores.values()))


def _corrected(points: Points, densities: Array) -> Points:
    """Subtract the mean density of two rows from their similarity."""
    return Points(points.x, points.b + densities / 2)


def _measured(collections: Collections, k: int) -> tuple[Tradeoff, Array]:
    """Return what each cut gives with densities over k neighbours, and all those densities."""
    densities = [points.local_densities(k) for points, _ in collections]
    corrected = [
        (_corrected(points, each), identities)
        for (points, identities), each in zip(collections, densities, strict=True)
    ]
    return tradeoff_of(corrected), np.concatenate(densities)


def _slope(collections: Collections, k: int, whole: Tradeoff, mean_density: float) -> float:
    """Return how far the best cut falls for each unit that the mean density rises.

    A piece of a collection is less dense than the whole, so the two give two points on that line.
    """
    pieces = []
    for points, identities in collections:
        for piece in range(N_PIECES):
            rows = np.flatnonzero(identities % N_PIECES == piece)
            if len(rows) > 1:
                pieces.append((points.take(rows), identities[rows]))
    smaller, densities = _measured(pieces, k)
    fall = smaller.cuts[smaller.best()] - whole.cuts[whole.best()]
    rise = mean_density - densities.mean()
    return float(np.clip(fall / rise, 0, 1)) if rise > 0 else 0.0


def _require_useful(tradeoff: Tradeoff, precision: float | None) -> None:
    """Refuse a precision that no cut reaches, and warn if no cut is of any use."""
    reached = tradeoff.precision[tradeoff.recall > 0].max()
    if precision is not None and reached < precision:
        raise ValueError(
            f"No cut reaches precision={precision:g} on the held-out identities. Ask for at "
            f"most {np.floor(100 * reached) / 100:g}, or add rows."
        )
    if tradeoff.f1.max() * NEAR_BEST <= tradeoff.f1[-1]:  # the lowest cut merges all rows
        warn(
            "On held-out identities no cut does better than one cluster of all rows. Add "
            "identities. If you passed a learner, set its unseen_classes=True."
        )
