"""What all three learners share: one ``fit``, and the uses of a fitted map."""

import copy
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from . import _dask, _parameters
from ._core.arrays import Array, Matrix, dense, project
from ._core.dataset import Dataset
from ._core.folds import Plan, make_folds
from ._core.memory import blocks, require_memory
from ._core.progress import reporting, track
from ._core.race import Result
from ._core.rows import Rows
from ._core.search import Request, choose
from ._core.space import FeatureMap, Settings
from ._inputs import check_rows, is_dask, output_dtype
from ._labels import require_known_keys
from ._supervision import require_learnable, supervise, with_cv


@contextmanager
def draft_of(estimator: Any) -> Iterator[Any]:
    """Yield a scratch copy, whose state the estimator takes in one step if all goes well."""
    draft = copy.copy(estimator)
    try:
        with reporting(getattr(estimator, "verbose", False)), np.errstate(over="raise"):
            yield draft
    except FloatingPointError as error:
        raise ValueError("X holds values so large that they overflow. Rescale it.") from error
    estimator.__dict__ = draft.__dict__


class Learner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, metaclass=ABCMeta):
    """A learned map ``(inputs - mean_) @ components_.T``, and a way to compare its outputs."""

    components_: Array
    mean_: Array
    n_components_: int
    class_weight: Any
    unknown_label: Any
    unseen_classes: bool
    cv: Any
    verbose: bool
    _zero_radius = 0.0  # an output within it is rounding, and becomes zero

    @abstractmethod
    def _fit(self, data: Dataset, labels: Array) -> None:
        """Set the fitted attributes."""

    @abstractmethod
    def _squared_gaps(self, A: Array, B: Array, paired: bool) -> Array:
        """Return the squares of ``distance`` between embedded rows."""

    @abstractmethod
    def _similarities(self, A: Array, B: Array, paired: bool) -> Array:
        """Compare embedded rows: all with all, or row by row."""

    def _continues(self) -> bool:
        """Whether ``fit`` builds on the fitted model, and so needs the same columns."""
        return False

    def _inputs(self, X: Matrix) -> Rows:
        """Return what ``components_`` acts on."""
        return Rows(X)

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None,
        pairs: Any = None, pair_labels: Any = None, pair_weight: Any = None, graphs: Any = None,
    ) -> Self:  # fmt: skip
        """Learn from exactly one of ``y``, ``pairs`` and ``graphs``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Training rows. A memory map is read in blocks. ``CSML`` and ``KernelCSML`` also take
            a Dask array or data frame.
        y : array-like of shape (n_samples,), default=None
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 equals a repeated row, and 0 an absent one.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group stay on one side of each validation split.
        pairs : array-like of shape (n_pairs, 2), default=None
            Row numbers. A pair that is listed several times, in either order, is one edge,
            shared equally among its listings.
        pair_labels : array-like of shape (n_pairs,), default=None
            True or 1 for similar; False, 0 or -1 for dissimilar. None means all similar.
            Without dissimilar pairs, all pairs that are not listed take their place,
            with unit weights.
        pair_weight : array-like of shape (n_pairs,), default=None
            The weight of each pair's edge. These, and those of ``graphs``, are scaled to mean 1.
        graphs : pair of sparse matrices of shape (n_samples, n_samples), default=None
            The intrinsic and the penalty graph; the second may be None. An edge takes the
            larger of its two entries, and the diagonal is ignored.

        Returns
        -------
        self
            If ``fit`` fails or is interrupted, the model stays as it was.
        """
        with draft_of(self) as draft:
            draft._fit_from(
                X, y, sample_weight=sample_weight, groups=groups, pairs=pairs,
                pair_labels=pair_labels, pair_weight=pair_weight, graphs=graphs,
            )  # fmt: skip
        return self

    def _fit_from(self, X: Any, y: Any, **supervision: Any) -> None:
        data, labels = self._dataset(X, y, reset=not self._continues(), **supervision)
        require_learnable(data)
        require_known_keys(self.class_weight, labels)
        self._fit(data, labels)

    def _dataset(self, X: Any, y: Any, reset: bool, **supervision: Any) -> tuple[Dataset, Array]:
        if is_dask(X):
            raise TypeError(
                "Only the fit methods of CSML and KernelCSML take Dask input. Pass X.compute(), "
                "or a sample of X."
            )
        return supervise(
            check_rows(X, self, reset=reset), y, class_weight=self.class_weight,
            unknown_label=self.unknown_label, **supervision,
        )  # fmt: skip

    def _plan(self, data: Dataset, max_train: int, seed: int, euclidean: bool = False) -> Plan:
        unseen = _parameters.flag("unseen_classes", self.unseen_classes)
        plan = Plan(max_train, unseen_classes=unseen, euclidean=euclidean, seed=seed)
        return with_cv(plan, self.cv, data)

    def _search(
        self, request: Request, features: FeatureMap, data: Dataset, plan: Plan
    ) -> Settings:
        folds = make_folds(data, plan) if request.is_open else []
        settings, stages = choose(request, features, folds, data.n_present)
        self.search_results_: dict[str, list[Any]] = {
            column: [] for column in ("stage", "params", "score", "n_folds")
        }
        for stage, results in stages:
            self._record(stage, results, self._as_params)
        return settings

    def _record(
        self, stage: str, results: list[Result[Any]], as_params: Callable[[Any], dict[str, Any]]
    ) -> None:
        """Add a race to the table that ``_search`` has just begun."""
        for candidate, score, n_folds in results:
            row = {
                "stage": stage,
                "params": as_params(candidate),
                "score": score,
                "n_folds": n_folds,
            }
            for column, value in row.items():
                self.search_results_[column].append(value)

    def _as_params(self, settings: Settings) -> dict[str, Any]:
        """Return the values of this learner's parameters that stand for the settings."""
        params = {
            name: value for name, value in settings.as_params().items() if hasattr(self, name)
        }
        return params | {"n_components": settings.n_components or "auto"}

    def transform(self, X: Any) -> Any:
        """Map rows to ``(inputs - mean_) @ components_.T``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            float32 for float32 input, float64 otherwise. Dask input gives a lazy Dask array.
        """
        if is_dask(X):
            check_is_fitted(self)
            _dask.require_plain_output(self)
            X = _dask.as_array(X, self, reset=False)
            return _dask.transform(X, self._map_only()._embed, self.n_components_)
        with reporting(self.verbose):
            return self._embed(self._checked(X))

    def _checked(self, X: Any) -> Matrix:
        check_is_fitted(self)
        return check_rows(X, self)

    def _embed(self, X: Matrix, dtype: Any = None) -> Array:
        dtype, inputs = np.dtype(dtype or output_dtype(X)), self._inputs(X)
        shape = (len(inputs), self.n_components_)
        cure = "Transform the rows in batches, or lower n_components."
        require_memory(shape[0] * shape[1] * dtype.itemsize / 8, f"An output of {shape}", cure)
        working = np.float64 if inputs.steps else dtype
        axes = self.components_.T.astype(working, copy=False)
        mean = self.mean_.astype(working, copy=False)
        rounding = ((self.mean_ - mean) @ self.components_.T).astype(working)
        result = np.empty(shape, dtype)
        parts = blocks(len(inputs), max(inputs.row_bytes, 8 * shape[1]), at_least=512)
        with np.errstate(over="ignore", invalid="ignore"):
            for block in track(parts, "transform"):
                result[block] = project(inputs.read(block, working), mean, axes) - rounding
                reach = np.abs(result[block]).max(axis=1)
                if not np.isfinite(reach).all():
                    raise ValueError(f"The output overflows {dtype}. Rescale X as in training.")
                result[block][reach < self._zero_radius] = 0
        return result

    def _compare(self, measure: Callable[..., Array], X: Any, Y: Any, paired: bool) -> Array:
        same = Y is None or Y is X
        X = self._checked(X)
        Y = X if same else self._checked(Y)
        n, m, dtype = X.shape[0], Y.shape[0], np.dtype(output_dtype(X, Y))
        if paired:
            if n != m:
                raise ValueError(f"X has {n} rows and Y has {m}; pairs need the same number.")
            result = np.empty(n, dtype)
            for part in blocks(n, max(Rows(X).row_bytes, 8 * self.n_components_), at_least=1024):
                A, B = (self._embed(side[part], np.float64) for side in (X, Y))
                result[part] = measure(A, B, paired)
            return result
        cure = "Compare in batches, or find the best matches with top_k."
        require_memory(n * m * dtype.itemsize / 8, f"A matrix of {n:,} x {m:,}", cure)
        A, result = self._embed(X, np.float64), np.empty((n, m), dtype)
        B = A if same else self._embed(Y, np.float64)
        for part in blocks(n, 8 * m, at_least=1024):
            result[part] = measure(A[part], B, paired)
        return result

    def similarity(self, X: Any, Y: Any = None) -> Array:
        """Return the learned similarity of every row of X to every row of Y.

        It is ρ, the cosine of the transformed rows, for the CSML learners, where a row that maps
        to zero has similarity 0 to everything. It is the potential G for ``IEMMetricLearner``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)
        Y : array-like or sparse matrix of shape (m, n_features), default=None
            None compares X with itself.

        Returns
        -------
        ndarray of shape (n, m)
        """
        return self._compare(self._similarities, X, Y, paired=False)

    def pair_similarity(self, X: Any, Y: Any) -> Array:
        """Return the learned similarity of each row of X to the same row of Y.

        Parameters
        ----------
        X, Y : array-like or sparse matrix of shape (n, n_features)

        Returns
        -------
        ndarray of shape (n,)
        """
        return self._compare(self._similarities, X, Y, paired=True)

    def distance(self, X: Any, Y: Any = None, *, squared: bool = False) -> Array:
        """Return distances that rank pairs as ``similarity`` does and obey the triangle inequality.

        They are √(2 - 2ρ) for the CSML learners, and √(1 - G) for ``IEMMetricLearner``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)
        Y : array-like or sparse matrix of shape (m, n_features), default=None
            None compares X with itself, which gives a symmetric matrix with a zero diagonal.
        squared : bool, default=False
            Return the squares, which do not obey the triangle inequality. For
            ``IEMMetricLearner`` that is the paper's 1 - G.

        Returns
        -------
        ndarray of shape (n, m)
        """
        gaps = self._compare(self._squared_gaps, X, Y, paired=False)
        if Y is None or Y is X:
            np.fill_diagonal(gaps, 0)
            for part in blocks(len(gaps), 8 * len(gaps)):
                gaps[part] = np.minimum(gaps[part], gaps[:, part].T)
        return gaps if squared else np.sqrt(gaps, out=gaps)

    def get_metric(self) -> Callable[[Any, Any], float]:
        """Return ``distance`` as a picklable function of two rows, for a ``metric=`` argument.

        Later fits do not change it. Transforming the rows once is much faster.
        """
        check_is_fitted(self)
        return _Metric(self._map_only())

    def _map_only(self) -> Self:
        """Return a copy that transforms unnamed rows, and holds as little else as it can."""
        model = copy.copy(self)
        model.__dict__.pop("feature_names_in_", None)
        model.verbose = False
        return model

    def __getattr__(self, name: str) -> Any:
        # Not properties: dir() and the HTML display would evaluate those.
        if name not in ("M_", "M"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        check_is_fitted(self)
        size = self.components_.shape[1]
        cure = "Use components_, of which it is components_.T @ components_, or similarity()."
        require_memory(size**2, f"M_, a matrix of {size:,} x {size:,},", cure)
        return self.components_.T @ self.components_

    def __sklearn_is_fitted__(self) -> bool:
        return "components_" in vars(self)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class _Metric:
    def __init__(self, model: Learner) -> None:
        self.model = model

    def __call__(self, u: Any, v: Any) -> float:
        u, v = (dense(row).reshape(1, -1) for row in (u, v))
        squared = self.model._compare(self.model._squared_gaps, u, v, paired=True)[0]
        return 0.0 if np.array_equal(u, v) else float(np.sqrt(squared))
