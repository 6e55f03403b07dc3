"""Which past cases are like this one, what happened to them, and why these?"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, column_or_1d

from similarity_learn._encoders.column_coding import TableCoding
from similarity_learn._encoders.frames import check_table, index_of
from similarity_learn._shared.arrays import Array, reciprocal
from similarity_learn._shared.checks import params as check
from similarity_learn._shared.checks.inputs import check_weights
from similarity_learn._shared.checks.labels import encode_labels, group_codes
from similarity_learn._shared.checks.targets import check_numbers
from similarity_learn._shared.drafts import draft_of, snapshot_of
from similarity_learn._shared.memory import require_memory
from similarity_learn._shared.nearest import MatchParams
from similarity_learn._shared.sampling import shuffle
from similarity_learn._shared.sklearn_bases import BaseEstimator, ClassifierMixin, RegressorMixin
from similarity_learn._shared.types import Labels, MatrixLike, RandomStateLike
from similarity_learn._shared.values import declared_order, kind_of, plain_values
from similarity_learn._tables.cases import Cases
from similarity_learn._tables.explanation import Explanation
from similarity_learn._tables.intervals import Intervals, local_errors
from similarity_learn._tables.predictor import Outcome, Predictor, fit_predictor
from similarity_learn._tables.records import Records, as_counts, merge_copies

MAX_QUERIES = 2000  # records on which the usual distance and the intervals are measured
FAR_SHARE = 0.01  # of the training rows, which lie farther from all others than the usual distance
FAR_FACTOR = 1.5  # times that, from which a new row is far
ERROR_CASES = 30  # whose mean error is a row's expected error


class _SimilarCases(BaseEstimator, ABC):
    """What the classifier and the regressor share."""

    feature_importances_: Array
    held_out_score_: float
    held_out_gain_: float
    _coding: TableCoding
    _predictor: Predictor
    _cases: Cases
    _far_distance: float
    # The training rows that have a weight: their numbers, records, index, values and outcomes
    _positions: Array
    _records: Array
    _index: Array
    _values: tuple[Array, ...]
    _outcomes: Array

    def __init__(self, *, random_state: RandomStateLike = 0, verbose: bool = False) -> None:
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: MatrixLike,
        y: Labels,
        sample_weight: ArrayLike | None = None,
        *,
        groups: Labels | None = None,
    ) -> Self:
        """Learn how much each column counts, and keep the rows as cases.

        Parameters
        ----------
        X : frame of pandas, polars or pyarrow, or array-like of shape (n_samples, n_features)
            As it is: with text, dates, gaps and skew.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 equals a repeated row, and 0 an absent one.
        groups : array-like of shape (n_samples,), default=None
            The rows of one customer, say. They are held out together, so that the score, the
            probabilities and the intervals are those for a new customer.

        Returns
        -------
        self
            If ``fit`` fails or is interrupted, the model stays as it was.
        """
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        seed = check.seed(self.random_state)
        with draft_of(self) as draft:
            table = check_table(X, draft, reset=True)
            n_rows = len(table[0].values)
            weights = check_weights(sample_weight, n_rows)
            rows = draft._positions = np.flatnonzero(weights)
            if len(rows) == 0:
                raise ValueError("Every weight is zero. Give some rows a positive sample_weight.")
            Y = draft._check_outcomes(y, weights)
            table = [column.take(rows) for column in table]
            coding = draft._coding = TableCoding.fit(table, as_counts(weights[rows]))
            serial = np.flatnonzero([column.is_serial for column in table])
            records, draft._records = merge_copies(
                coding.encode(table),
                Y,
                coding.columns,
                weights[rows],
                _groups(groups, n_rows, rows),
                serial,
            )
            draft._index = plain_values(index_of(X, n_rows)[rows])
            draft._values = tuple(plain_values(column.values) for column in table)
            draft._learn(records, seed)
        return self

    def _learn(self, records: Records, seed: int) -> None:
        """Fit the predictor, and measure it."""
        outcome = fit_predictor(records, self._coding.columns, self.n_features_in_, seed)
        self._predictor = outcome.predictor
        self.feature_importances_ = outcome.importances
        scale = outcome.predictor.machines[0].scale
        self._cases = Cases.of(records.X, scale, outcome.left_out, records.Y)

        checked = records.take(outcome.checked)
        error = checked.counts @ ((outcome.held_out - checked.Y) ** 2).sum(axis=1)
        spread = checked.counts @ ((records.mean - checked.Y) ** 2).sum(axis=1)
        self.held_out_gain_ = self.held_out_score_ = float(1 - error / spread) if spread else 0.0

        asked = shuffle(len(checked), seed)[:MAX_QUERIES]
        distances, near = self._cases.nearest_others(
            outcome.checked[asked], records.groups, ERROR_CASES
        )
        self._far_distance = FAR_FACTOR * float(np.quantile(distances[:, 0], 1 - FAR_SHARE))
        self._measure(records, outcome, asked, near)

    @abstractmethod
    def _check_outcomes(self, y: Labels, weights: Array) -> Array:
        """Keep the outcomes of the rows that have a weight, and return them as columns."""

    @abstractmethod
    def _measure(self, records: Records, outcome: Outcome, asked: Array, near: Array) -> None:
        """Measure the task's own figures. ``near`` has the cases of some checked records."""

    def _predict(self, X: MatrixLike) -> Array:
        return self._predictor(self._coding.encode(check_table(X, self, reset=False)))

    def _points(self, X: MatrixLike) -> Array:
        encoded = self._coding.encode(check_table(X, self, reset=False))
        return self._cases.place(encoded, self._predictor(encoded))

    def _nearest(self, points: Array, n_neighbors: int) -> tuple[Array, Array]:
        """Return the distances and the places among the kept rows."""
        k = check.n_neighbors(n_neighbors, len(self._records))
        require_memory(4 * len(points) * k, f"Listing {k:,} cases", "Query in batches.")
        return self._cases.nearest(points, MatchParams(k), self._records)

    @overload
    def kneighbors(
        self, X: MatrixLike, n_neighbors: int = 5, return_distance: Literal[True] = True
    ) -> tuple[Array, Array]: ...
    @overload
    def kneighbors(
        self, X: MatrixLike, n_neighbors: int = 5, *, return_distance: Literal[False]
    ) -> Array: ...
    def kneighbors(
        self, X: MatrixLike, n_neighbors: int = 5, return_distance: bool = True
    ) -> tuple[Array, Array] | Array:
        """Find the training rows that are most alike in the columns that count, and in prediction.

        Parameters
        ----------
        X : frame or array-like of shape (n_queries, n_features)
        n_neighbors : int, default=5
        return_distance : bool, default=True

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Ascending. Only if ``return_distance``.
        indices : ndarray of shape (n_queries, n_neighbors)
            Row numbers in the X of ``fit``, as for ``iloc``.
        """
        model = snapshot_of(self)
        distances, places = model._nearest(model._points(X), n_neighbors)
        indices = model._positions[places]
        return (distances, indices) if return_distance else indices

    def is_far(self, X: MatrixLike) -> Array:
        """Flag the rows that are far from all training rows, whose predictions are guesses.

        Such a row is much farther from its nearest case than training rows are from theirs, or it
        has a number that lies outside its column's range by over half of that range.

        Parameters
        ----------
        X : frame or array-like of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries,), of bool
        """
        model = snapshot_of(self)
        distances = model._cases.nearest(model._points(X), MatchParams(1))[0][:, 0]
        is_beyond = model._coding.is_beyond(check_table(X, model, reset=False))
        return np.asarray(is_beyond | (distances > model._far_distance))

    def _explain(self, X: MatrixLike, n_neighbors: int, prediction: Array) -> Explanation:
        """Return an explanation without a probability or an interval."""
        table = check_table(X, self, reset=False)
        encoded = self._coding.encode(table)
        places = self._nearest(self._cases.place(encoded, self._predictor(encoded)), n_neighbors)[1]
        require_memory(3 * places.size * encoded.shape[1], "The explanation", "Pass fewer rows.")
        names = list(getattr(self, "feature_names_in_", [column.name for column in table]))
        columns = self._coding.columns
        differences = self._cases.differences(encoded, self._records[places], columns, len(names))
        totals = differences.sum(axis=2)
        return Explanation(
            index=index_of(X, len(encoded)),
            prediction=prediction,
            probability=None,
            interval=None,
            coverage=None,
            is_far=self.is_far(X),
            values={n: plain_values(c.values) for n, c in zip(names, table, strict=True)},
            case_index=self._index[places],
            case_outcomes=self._outcomes[places],
            case_values={n: values[places] for n, values in zip(names, self._values, strict=True)},
            shares=differences * reciprocal(totals)[:, :, None],
            apartness=np.sqrt(totals),
            importances=self.feature_importances_.copy(),
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _groups(groups: Labels | None, n_rows: int, rows: Array) -> Array | None:
    """Return the groups of the kept rows, as codes."""
    if groups is None:
        return None
    codes = np.unique(group_codes(groups, n_rows)[rows], return_inverse=True)[1]
    if codes.max() == 0:
        raise ValueError("groups names only one group, so none can be held out. Leave it out.")
    return codes


class SimilarCasesClassifier(ClassifierMixin, _SimilarCases):
    """Predict a class from a raw table, and show the past cases that are most like each new row.

    It learns how much each column counts inside a kernel, and needs no tuning. The fitted model
    holds its training rows.

    Parameters
    ----------
    random_state : int, RandomState or None, default=0
        Seeds the held-out rows and the samples.
    verbose : bool, default=False
        Show progress bars, which need tqdm.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    feature_importances_ : ndarray of shape (n_features,)
        Each original column's share in the learned distance. They sum to one.
    held_out_score_ : float
        The accuracy on held-out rows.
    held_out_gain_ : float
        The share of the base rate's Brier score that the probabilities remove on those rows. Near
        0, nothing was learned.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had string column names.

    Examples
    --------
    >>> from similarity_learn import SimilarCasesClassifier
    >>> table = [[age, plan] for age in range(20, 60) for plan in ("basic", "gold")]
    >>> left = [age < 30 and plan == "basic" for age, plan in table]
    >>> model = SimilarCasesClassifier().fit(table, left)
    >>> model.predict([[22, "basic"], [22, "gold"]]).tolist()
    [True, False]
    """

    classes_: Array

    def _check_outcomes(self, y: Labels, weights: Array) -> Array:
        labels, codes = encode_labels(y, len(weights))
        present, codes = np.unique(codes[weights > 0], return_inverse=True)
        if len(present) < 2:
            raise ValueError("y has only one class, and so nothing to tell apart. Add a class.")
        if len(present) == len(codes) > 2:
            raise ValueError(
                "Every row has a class of its own. If y is a number, use SimilarCasesRegressor."
            )
        cure = "For so many classes, use GalleryClassifier behind a TableEncoder."
        require_memory(12 * len(codes) * len(present), f"A fit of {len(present):,} classes", cure)
        self.classes_ = labels[present]
        self._outcomes = self.classes_[codes]
        return np.asarray(codes[:, None] == np.arange(len(present)), dtype=np.float64)

    def _measure(self, records: Records, outcome: Outcome, asked: Array, near: Array) -> None:
        is_right = records.Y[outcome.checked, outcome.held_out.argmax(axis=1)]
        self.held_out_score_ = float(np.average(is_right, weights=records.counts[outcome.checked]))

    def predict_proba(self, X: MatrixLike) -> Array:
        """Return each class's calibrated probability.

        Parameters
        ----------
        X : frame or array-like of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
        """
        return snapshot_of(self)._predict(X)

    def predict(self, X: MatrixLike) -> Array:
        """Return the most probable class.

        Parameters
        ----------
        X : frame or array-like of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries,)
        """
        model = snapshot_of(self)
        return np.asarray(model.classes_[model._predict(X).argmax(axis=1)])

    def explain(self, X: MatrixLike, n_neighbors: int = 5) -> Explanation:
        """Return each row's class and probability, its similar cases, and what sets them apart.

        Parameters
        ----------
        X : frame or array-like of shape (n_queries, n_features)
        n_neighbors : int, default=5

        Returns
        -------
        Explanation
        """
        model = snapshot_of(self)
        P = model._predict(X)
        explanation = model._explain(X, n_neighbors, model.classes_[P.argmax(axis=1)])
        return replace(explanation, probability=P.max(axis=1))


class SimilarCasesRegressor(RegressorMixin, _SimilarCases):
    """Predict a number from a raw table, with an interval and the most similar past cases.

    It learns how much each column counts inside a kernel, and needs no tuning. The fitted model
    holds its training rows.

    Parameters
    ----------
    random_state : int, RandomState or None, default=0
        Seeds the held-out rows and the samples.
    verbose : bool, default=False
        Show progress bars, which need tqdm.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features,)
        Each original column's share in the learned distance. They sum to one.
    held_out_score_ : float
        R² on held-out rows. Near 0, nothing was learned.
    held_out_gain_ : float
        The same, under the classifier's name for it.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had string column names.

    Examples
    --------
    >>> from similarity_learn import SimilarCasesRegressor
    >>> table = [[size, area] for size in range(40, 100) for area in ("town", "country")]
    >>> price = [size * (3 if area == "town" else 2) for size, area in table]
    >>> SimilarCasesRegressor().fit(table, price).predict([[70, "town"]]).round().tolist()
    [210.0]
    """

    _center: float
    _spread: float
    _intervals: Intervals

    def _check_outcomes(self, y: Labels, weights: Array) -> Array:
        numbers = check_numbers(y if declared_order(y) is None else np.asarray(y), "y")
        if kind_of(np.asarray(y).ravel(), "y") in ("date", "duration"):
            raise ValueError("y holds dates or durations. Convert it to a number, such as days.")
        if numbers.shape != (len(weights), 1):
            raise ValueError(
                f"Found inconsistent numbers of samples: X has {len(weights)} rows, and y has "
                f"shape {numbers.shape}. Give each row one number."
            )
        column_or_1d(np.asarray(y), warn=True)
        self._outcomes = numbers[weights > 0, 0]
        if not np.isfinite(self._outcomes).all():
            raise ValueError("Input y contains NaN, infinity or gaps. Drop those rows.")
        distinct = np.unique(self._outcomes)  # any unit serves, if copies do not change it
        self._center = float(np.median(distinct))
        self._spread = float(np.abs(distinct - self._center).mean())
        return ((self._outcomes - self._center) / (self._spread or 1))[:, None]

    def _measure(self, records: Records, outcome: Outcome, asked: Array, near: Array) -> None:
        errors = np.abs(records.Y - outcome.left_out)[:, 0]
        checked = records.take(outcome.checked[asked])
        residuals = (checked.Y - outcome.held_out[asked])[:, 0]
        self._intervals = Intervals.of(
            errors, residuals / local_errors(errors, near), checked.counts
        )

    def predict(self, X: MatrixLike) -> Array:
        """Return the expected number.

        Parameters
        ----------
        X : frame or array-like of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries,)
        """
        model = snapshot_of(self)
        return np.asarray(model._center + model._spread * model._predict(X)[:, 0])

    def predict_interval(self, X: MatrixLike, coverage: float = 0.9) -> Array:
        """Return intervals that hold the true number for this share of rows.

        They are conformal, and wider where the similar cases were harder to predict.

        Parameters
        ----------
        X : frame or array-like of shape (n_queries, n_features)
        coverage : float, default=0.9

        Returns
        -------
        ndarray of shape (n_queries, 2)
            The lower and the upper ends.
        """
        model = snapshot_of(self)
        share = check.fraction("coverage", coverage)
        points = model._points(X)
        near = model._cases.nearest(
            points, MatchParams(min(ERROR_CASES, len(model._cases.points)))
        )[1]
        ends = points[:, -1:] / model._cases.outcome_scale + model._intervals.around(near, share)
        return np.asarray(model._center + model._spread * ends)

    def explain(self, X: MatrixLike, n_neighbors: int = 5, *, coverage: float = 0.9) -> Explanation:
        """Return each row's number and interval, its similar cases, and what sets them apart.

        Parameters
        ----------
        X : frame or array-like of shape (n_queries, n_features)
        n_neighbors : int, default=5
        coverage : float, default=0.9

        Returns
        -------
        Explanation
        """
        model = snapshot_of(self)
        explanation = model._explain(X, n_neighbors, model.predict(X))
        return replace(explanation, interval=model.predict_interval(X, coverage), coverage=coverage)
