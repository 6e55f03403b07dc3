"""The training rows as cases: finding the nearest ones, and what each column adds to a distance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.utils.extmath import row_norms

from similarity_learn._shared.arrays import Array, squared_distances
from similarity_learn._shared.nearest import Costs, MatchParams, collect, exclude_own_group, nearest

# Cases should also have similar predictions. In the distance, the predictions have this standard
# deviation, and all columns together have a standard deviation of one.
OUTCOME_WEIGHT = 4.0


@dataclass(frozen=True)
class Cases:
    """Each record as a point: its scaled columns s ∘ x, followed by its scaled prediction."""

    points: Array  # (n_records, n_features + n_outputs)
    scale: Array  # (n_features,)
    outcome_scale: float

    @classmethod
    def of(cls, X: Array, scale: Array, held_out: Array, outcomes: Array) -> "Cases":
        """Build the points from the records' leave-one-out predictions, ``held_out``.

        In-sample predictions would move each case toward its own outcome.
        """
        scale = scale / (np.sqrt((X * scale).var(axis=0).sum()) or 1)
        # Predictions that barely vary are noise, and must not be scaled up to dominate the
        # distance.
        spread = np.sqrt(max(held_out.var(axis=0).sum(), 0.1 * outcomes.var(axis=0).sum()))
        outcome_scale = OUTCOME_WEIGHT / (float(spread) or 1)
        return cls(np.hstack([X * scale, held_out * outcome_scale]), scale, outcome_scale)

    def place(self, X: Array, predicted: Array) -> Array:
        """Return the points of new rows."""
        return np.hstack([X * self.scale, predicted * self.outcome_scale])

    @cached_property
    def _norms(self) -> Array:
        return np.asarray(row_norms(self.points, squared=True))

    def nearest(
        self, points: Array, search: MatchParams, among: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the distances and the indices, both (n, k), of the nearest records.

        ``among`` lists the records to search, and may repeat them. The indices then refer to it.
        """

        def of_block(block: slice) -> Array:
            norms = row_norms(points[block], squared=True)
            squares = squared_distances(points[block] @ self.points.T, norms, self._norms)
            return squares if among is None else squares.take(among, axis=1)

        size = len(self.points if among is None else among)
        costs = Costs(len(points), 16 * size, of_block, tie=1e-12)
        squares, found = collect(nearest(costs, search))
        return np.sqrt(np.where(squares < 1e-12, 0, squares)), found

    def nearest_others(self, records: Array, groups: Array | None, k: int) -> tuple[Array, Array]:
        """Find the nearest records of some records, excluding each one's own group, or itself."""
        if groups is None:
            groups = np.arange(len(self.points))
        k = min(k, len(groups) - int(np.bincount(groups).max()))
        search = MatchParams(k, exclude_own_group(groups[records], groups))
        return self.nearest(self.points[records], search)

    def differences(self, X: Array, records: Array, columns: Array, n_columns: int) -> Array:
        """Return each column's part of ‖s ∘ (x - z)‖² / 2, (n, k, n_columns).

        x is a row of X, and z one of its k ``records``. For two random rows the parts sum to about
        1.
        """
        squares = ((X * self.scale)[:, None] - self.points[records][:, :, : X.shape[1]]) ** 2
        squares[squares < 1e-20] = 0  # one date can round differently in another dtype
        return np.asarray(squares @ np.eye(n_columns)[columns] / 2)
