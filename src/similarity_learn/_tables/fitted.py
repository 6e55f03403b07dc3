"""The fitted state of the similar-cases estimators, and what it computes for new rows."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from similarity_learn._encoders.tables.column_coding import TableCoding
from similarity_learn._encoders.tables.columns import Column
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.nearest import MatchParams
from similarity_learn._shared.sampling import shuffle
from similarity_learn._shared.values import plain_values
from similarity_learn._tables.cases import Cases
from similarity_learn._tables.intervals import Intervals, local_errors
from similarity_learn._tables.predictor import Predictor, PredictorFit, fit_predictor
from similarity_learn._tables.records import Records, as_counts, merge_duplicates

MAX_QUERIES = 2000  # the outlier distance and the intervals are measured on this many records
# Take each training row's distance to its nearest case, and the value that OUTLIER_SHARE of those
# exceed. A new row is an outlier if its nearest case is OUTLIER_FACTOR times as far as that.
OUTLIER_SHARE = 0.01
OUTLIER_FACTOR = 1.5
ERROR_CASES = 30  # a row's expected error is the mean error of this many nearest cases


class Queries(NamedTuple):
    """New rows, read, encoded and predicted once for all that is asked about them."""

    table: list[Column]
    encoded: Array  # (n, n_features)
    predicted: Array  # (n, n_outputs): probabilities, or the standardised number
    points: Array  # in the space of ``Cases``


@dataclass(frozen=True, eq=False)
class FittedTable:
    """The coding, the predictor and the training rows that a fit leaves."""

    coding: TableCoding
    predictor: Predictor
    cases: Cases
    outlier_distance: float
    # These have one entry for each training row with a positive weight.
    positions: Array  # its row number in the X of fit
    record_of: Array  # the index of its record in ``cases``
    index: Array  # its label in the frame's index
    values: tuple[Array, ...]  # for each column, its value as given
    outcomes: Array  # its class or its number

    def predict(self, table: list[Column]) -> Array:
        """Return probabilities, or the standardised number; (n, n_outputs)."""
        return self.predictor(self.coding.encode(table))

    def queries(self, table: list[Column]) -> Queries:
        """Encode and predict new rows, and place them among the cases."""
        encoded = self.coding.encode(table)
        predicted = self.predictor(encoded)
        return Queries(table, encoded, predicted, self.cases.place(encoded, predicted))

    def nearest_rows(self, queries: Queries, k: int) -> tuple[Array, Array]:
        """Return the distances to the k nearest training rows, and their indices in this value."""
        return self.cases.nearest(queries.points, MatchParams(k), self.record_of)

    def is_outlier(self, queries: Queries) -> Array:
        """Mask the rows that are far from every case, or have a value far outside its range."""
        distances, _ = self.cases.nearest(queries.points, MatchParams(1))
        is_distant = distances[:, 0] > self.outlier_distance
        return np.asarray(self.coding.is_out_of_range(queries.table) | is_distant)

    def differences(self, queries: Queries, rows: Array) -> Array:
        """Split the squared distances to training rows (n, k) by column, (n, k, n_columns)."""
        return self.cases.differences(
            queries.encoded, self.record_of[rows], self.coding.columns, len(queries.table)
        )


class Validation(NamedTuple):
    """A fit's predictions for held-out records, from which its scores and intervals follow."""

    records: Records  # all of them
    fit: PredictorFit
    sample: Array  # indices into ``fit.validated``
    neighbors: Array  # (len(sample), k): the nearest other records of that sample

    def gain(self) -> float:
        """Return 1 - the squared error, divided by that of predicting the mean outcome."""
        validated = self.records.take(self.fit.validated)
        error = validated.counts @ ((self.fit.held_out - validated.Y) ** 2).sum(axis=1)
        baseline = validated.counts @ ((self.records.mean - validated.Y) ** 2).sum(axis=1)
        return float(1 - error / baseline) if baseline else 0.0

    def accuracy(self) -> float:
        """Return the share of held-out rows whose most probable class is the true one."""
        is_right = self.records.Y[self.fit.validated, self.fit.held_out.argmax(axis=1)]
        return float(np.average(is_right, weights=self.records.counts[self.fit.validated]))

    def intervals(self) -> Intervals:
        """Return the conformal scores of a regression."""
        errors = np.abs(self.records.Y - self.fit.left_out)[:, 0]
        sampled = self.records.take(self.fit.validated[self.sample])
        residuals = (sampled.Y - self.fit.held_out[self.sample])[:, 0]
        scores = residuals / local_errors(errors, self.neighbors)
        return Intervals.of(errors, scores, sampled.counts)


def fit_table(
    table: list[Column],
    index: Array,
    outcomes: Array,
    Y: Array,
    sample_weight: Array,
    groups: Array | None,
    seed: int,
) -> tuple[FittedTable, Validation]:
    """Fit to the rows of a table that have a positive weight.

    ``outcomes``, ``Y`` and ``groups`` cover only those rows. Y (n, n_outputs) holds the outcomes as
    class indicators, or as one standardised number.
    """
    positions = np.flatnonzero(sample_weight)
    table = [column.take(positions) for column in table]
    weights = sample_weight[positions]
    coding = TableCoding.fit(table, as_counts(weights))
    id_columns = np.flatnonzero([column.is_id for column in table])
    records, record_of = merge_duplicates(
        coding.encode(table), Y, coding.columns, weights, groups, id_columns
    )

    fit = fit_predictor(records, coding.columns, len(table), seed)
    cases = Cases.of(records.X, fit.predictor.machines[0].scale, fit.left_out, records.Y)
    sample = shuffle(len(fit.validated), seed)[:MAX_QUERIES]
    distances, neighbors = cases.nearest_others(fit.validated[sample], records.groups, ERROR_CASES)
    fitted = FittedTable(
        coding=coding,
        predictor=fit.predictor,
        cases=cases,
        outlier_distance=OUTLIER_FACTOR * float(np.quantile(distances[:, 0], 1 - OUTLIER_SHARE)),
        positions=positions,
        record_of=record_of,
        index=plain_values(index[positions]),
        values=tuple(plain_values(column.values) for column in table),
        outcomes=outcomes,
    )
    return fitted, Validation(records, fit, sample, neighbors)


def center_and_spread(outcomes: Array) -> tuple[float, float]:
    """Return what standardises a numeric outcome. Duplicate rows do not change it."""
    distinct = np.unique(outcomes)
    center = float(np.median(distinct))
    return center, float(np.abs(distinct - center).mean())


@dataclass(frozen=True, eq=False)
class FittedRegression(FittedTable):
    """Adds the outcome's units, and the prediction intervals."""

    center: float
    spread: float
    intervals: Intervals

    @classmethod
    def of(cls, fitted: FittedTable, intervals: Intervals) -> Self:
        """Extend a fit whose outcomes are numbers."""
        center, spread = center_and_spread(fitted.outcomes)
        return cls(**vars(fitted), center=center, spread=spread, intervals=intervals)

    def in_units(self, standardized: Array) -> Array:
        """Convert standardised numbers back to the units of y."""
        return np.asarray(self.center + self.spread * standardized)

    def interval(self, queries: Queries, coverage: float) -> Array:
        """Return the lower and upper ends, (n, 2), in the units of y."""
        k = min(ERROR_CASES, len(self.cases.points))
        _, neighbors = self.cases.nearest(queries.points, MatchParams(k))
        predicted = queries.points[:, -1:] / self.cases.outcome_scale
        return self.in_units(predicted + self.intervals.around(neighbors, coverage))
