"""The training rows as cases to compare with: which are similar, how far off, and why."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.utils.extmath import row_norms

from similarity_learn._shared.arrays import Array, squared_distances
from similarity_learn._shared.nearest import Costs, MatchParams, collect, exclude_own_group, nearest

# Cases should be alike in what is expected of them too. This is that part's spread, where the
# columns have a spread of one.
OUTCOME_WEIGHT = 4.0


@dataclass(frozen=True)
class Cases:
    """Each record as a point: its scaled columns s ∘ x, and its prediction when left out."""

    points: Array
    scale: Array  # (n_features,)
    outcome_scale: float

    @classmethod
    def of(cls, X: Array, scale: Array, held_out: Array, outcomes: Array) -> "Cases":
        """Scale both parts. Fitted predictions would draw each case to its own outcome."""
        scale = scale / (np.sqrt((X * scale).var(axis=0).sum()) or 1)
        # Predictions that barely vary are noise, and must not be blown up to decide.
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
        """Return distances and numbers, (n, k): of the records, or of places in ``among``."""

        def of_block(block: slice) -> Array:
            norms = row_norms(points[block], squared=True)
            squares = squared_distances(points[block] @ self.points.T, norms, self._norms)
            return squares if among is None else squares.take(among, axis=1)

        size = len(self.points if among is None else among)
        squares, found = collect(
            nearest(Costs(len(points), 16 * size, of_block, tie=1e-12), search)
        )
        return np.sqrt(np.where(squares < 1e-12, 0, squares)), found

    def nearest_others(self, records: Array, groups: Array | None, k: int) -> tuple[Array, Array]:
        """Do so for some of the records, none of which finds itself or its group."""
        units = np.arange(len(self.points)) if groups is None else groups
        k = min(k, len(units) - int(np.bincount(units).max()))
        return self.nearest(
            self.points[records], MatchParams(k, exclude_own_group(units[records], units))
        )

    def differences(self, X: Array, records: Array, columns: Array, n_columns: int) -> Array:
        """Split ‖s ∘ (x - z)‖² among the columns, (n, k, n_columns). Two random rows sum to 1."""
        squares = ((X * self.scale)[:, None] - self.points[records][:, :, : X.shape[1]]) ** 2
        squares[squares < 1e-20] = 0  # a date may be rounded differently in another form
        return np.asarray(squares @ np.eye(n_columns)[columns] / 2)
