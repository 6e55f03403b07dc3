"""The training rows as cases: finding the nearest ones, and what each column adds to a distance."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from sklearn.utils.extmath import row_norms

from similarity_learn._encoders.tables.coding import FeatureInfo
from similarity_learn._shared.arrays import Array, squared_distances
from similarity_learn._shared.nearest import Costs, MatchParams, collect, nearest
from similarity_learn._tables.metric import Metric

# Cases should also have similar predictions. In the distance, the predictions spread this many
# times as widely as all columns together.
OUTCOME_WEIGHT = 4.0


class Points(NamedTuple):
    """Rows in the space of the cases."""

    numbers: Array  # (n, n_features + n_outputs): the scaled features, and the scaled prediction
    codes: Array  # (n, n_codes)


@dataclass(frozen=True)
class Cases:
    """Each record as a point. Two random ones are about 1 apart."""

    points: Points
    metric: Metric
    outcome_scale: float

    @classmethod
    def of(
        cls,
        X: Array,
        features: FeatureInfo,
        metric: Metric,
        held_out: Array,
        outcome_variance: float,
    ) -> Self:
        """Build the points from the records' leave-one-out predictions, ``held_out``.

        In-sample predictions would move each case toward its own outcome.
        """
        unit = np.sqrt(2 + 2 * OUTCOME_WEIGHT**2)
        metric = metric._replace(scale=_with_levels_apart(metric.scale, features))
        column_spread = np.sqrt(metric.variances(X).sum()) or 1
        metric = metric._replace(scale=metric.scale / column_spread / unit)
        # Predictions that barely vary are noise, which must not dominate the distance.
        spread = np.sqrt(max(held_out.var(axis=0).sum(), 0.1 * outcome_variance))
        outcome_scale = float(OUTCOME_WEIGHT / (spread or 1) / unit)
        return cls(_place(X, metric, held_out * outcome_scale), metric, outcome_scale)

    def __len__(self) -> int:
        return len(self.points.numbers)

    def place(self, X: Array, predicted: Array) -> Points:
        """Return the points of new rows."""
        return _place(X, self.metric, predicted * self.outcome_scale)

    def take(self, records: Array) -> Points:
        """Return the points of some records."""
        return Points(self.points.numbers[records], self.points.codes[records])

    @cached_property
    def _norms(self) -> Array:
        return np.asarray(row_norms(self.points.numbers, squared=True))

    def nearest(
        self, points: Points, search: MatchParams, among: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the distances and the indices, both (n, k), of the nearest records.

        ``among`` lists the records to search, and may repeat them. The indices then refer to it.
        """

        def of_block(block: slice) -> Array:
            numbers = points.numbers[block]
            norms = row_norms(numbers, squared=True)
            squares = squared_distances(numbers @ self.points.numbers.T, norms, self._norms)
            squares = self.metric.add_codes(squares, points.codes[block], self.points.codes)
            return squares if among is None else squares.take(among, axis=1)

        size = len(self if among is None else among)
        squares, found = collect(
            nearest(Costs(len(points.numbers), 16 * size, of_block, 1e-12), search)
        )
        return np.sqrt(np.where(squares < 1e-12, 0, squares)), found

    def differences(self, points: Points, records: Array, columns: Array, n_columns: int) -> Array:
        """Split the squared distances to records (n, k) by column, (n, k, n_columns)."""
        scale, is_code = self.metric
        cases = self.take(records)
        squares = (points.numbers[:, None] - cases.numbers)[:, :, : len(scale)] ** 2
        squares[squares < 1e-20] = 0  # one date can round differently in another dtype
        squares[:, :, is_code] = (points.codes[:, None] != cases.codes) * scale[is_code] ** 2
        return np.asarray(squares @ np.eye(n_columns)[columns])


def _place(X: Array, metric: Metric, scaled_predictions: Array) -> Points:
    return Points(np.hstack([metric.numbers(X), scaled_predictions]), X[:, metric.is_code])


def _with_levels_apart(scale: Array, features: FeatureInfo) -> Array:
    """Raise the scales of a category's levels to at least the mean among its indicators.

    To predict, a level with an average outcome needs no scale. But it still differs from a new one.
    """
    scale = scale.copy()
    is_indicator = features.roles == "indicator"
    with_numbers = features.columns[features.roles == "number"]
    for column in np.setdiff1d(features.columns[is_indicator], with_numbers):
        is_own = features.columns == column
        is_level = is_own & (is_indicator | features.is_code)
        scale[is_level] = np.maximum(scale[is_level], scale[is_own & is_indicator].mean())
    return scale
