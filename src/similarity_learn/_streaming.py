"""``partial_fit`` and Dask input, for the learners whose statistics merge."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from . import _dask
from ._core.arrays import Array, Matrix
from ._core.dataset import Dataset
from ._core.memory import MIB
from ._core.moments import Moments
from ._core.rows import Rows
from ._core.space import Space
from ._core.stream import SAMPLE_ROWS, Batch, Summarizer, Summary, join
from ._correlation import CorrelationLearner
from ._inputs import is_dask
from ._labels import require_known_keys, require_same_kind
from ._learner import draft_of
from ._supervision import require_classes, require_learnable

SOLVED = (
    "components_",
    "mean_",
    "n_components_",
    "eigenvalues_",
    "chosen_params_",
    "search_results_",
)
MAX_KEPT_BYTES = 256 * MIB  # of wide rows that fit() keeps for partial_fit()


class _CannotStream(ValueError, AttributeError):
    """Also an AttributeError, so that hasattr(model, "partial_fit") is False."""


class StreamingLearner(CorrelationLearner):
    """A learner that is in one of three states.

    *Unfitted*: it has no ``_summary``. *Pending*: ``partial_fit`` has added to the summary and
    removed the SOLVED attributes; reading one of them, through ``__getattr__``, runs the solve.
    *Solved*: it has both.
    """

    _summary: Summary | None  # None after a fit that cannot be continued

    @abstractmethod
    def _solve_summary(self, data: Dataset, moments: Moments | None) -> None:
        """Fit on all the rows, or on their moments and a sample of them."""

    def _start_stream(self, first: Callable[[int], Batch]) -> None:
        """Fix what the inputs depend on; ``first(size)`` returns early rows or a sample."""

    def _continue_stream(self) -> None:
        """Check that the parameters still describe the inputs."""

    def _stream_inputs(self) -> tuple[Callable[[Matrix], Rows], int]:
        """Return a picklable map from rows to inputs, and the number of inputs."""
        return Rows, self.n_features_in_

    def _obstacle(self) -> str | None:
        """Name the setting that needs all rows at once, if there is one."""
        for name, plain in (("graph", "global"), ("weights", "binary")):
            value = getattr(self, name)
            if any(
                side != plain for side in (value if isinstance(value, tuple | list) else [value])
            ):
                return f"{name}={value!r} compares all rows with each other; use {name}={plain!r}"
        if isinstance(self.class_weight, str):
            return "class_weight='balanced' needs the classes' sizes in advance; give a dict"
        if not (self.cv is None or isinstance(self.cv, int | np.integer)):
            return "a stream has no row numbers for cv to split; give a number of folds"
        return None

    def _require_streamable(self) -> bool:
        if obstacle := self._obstacle():
            raise _CannotStream(f"These settings cannot stream: {obstacle}, or fit in memory.")
        return True

    def _summarizer(self) -> Summarizer:
        """Check the settings; a sample is kept only if they need one."""
        data = Dataset(Rows(np.empty((0, 0))), np.empty(0, int), np.empty(0))
        request = self._request(data, self._options(data), may_standardize=True)
        local = request.blend is not None and request.blend.n_neighbors is not None
        return Summarizer(self._stream_inputs()[0], SAMPLE_ROWS if request.is_open or local else 0)

    def _keep(self, data: Dataset, labels: Array, space: Space) -> None:
        """Keep what ``partial_fit`` needs to continue from ``fit``."""
        batch, self._summary = Batch.of(data, labels), None
        if data.links is not None or self._obstacle():
            return
        if space.moments is not None:
            self._summary = self._summarizer().of(batch, space.labelled_moments())
        elif len(data) * data.rows.row_bytes <= MAX_KEPT_BYTES:
            self._summary = Summary(pending=(batch.owned(),))

    @available_if(_require_streamable)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a batch of labelled rows to those seen so far, by ``fit`` too.

        Batches may have any size and order, and bring new classes. The solve waits until the
        model is next used, and then validates what is ``"auto"`` on a sample of 3,000 rows.
        Only the default graph and weights can stream.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        self
            A batch that is rejected changes nothing.
        """
        with draft_of(self) as draft:
            first = not draft._has_seen_rows()
            batch = Batch.of(*draft._dataset(X, y, reset=first, sample_weight=sample_weight))
            if first:
                draft._start_stream(lambda size: batch)
            else:
                draft._continue_stream()
            summary = Summary() if first else draft._summary
            if summary is None:
                raise ValueError(
                    "This model was fitted on pairs, with settings that cannot stream, or on wide "
                    "data too large to keep, so it cannot be continued. Start from a clone."
                )
            require_same_kind([batch.labels, *summary.labels()])
            draft._summary = draft._summarizer().add(summary, batch, draft._stream_inputs()[1])
            for name in SOLVED:
                vars(draft).pop(name, None)
        return self

    def _fit_from(self, X: Any, y: Any, **supervision: Any) -> None:
        if not is_dask(X):
            return super()._fit_from(X, y, **supervision)
        self._require_streamable()
        weights = supervision.pop("sample_weight")
        if y is None or any(value is not None for value in supervision.values()):
            raise ValueError(
                "Dask input goes with y only. For pairs, graphs or groups, compute X first."
            )
        blocks = _dask.row_blocks(_dask.as_array(X, self, reset=True), y, weights)
        labelling = {"class_weight": self.class_weight, "unknown_label": self.unknown_label}

        def sample(size: int) -> Batch:
            return _rows_of(_dask.summarize(blocks, Summarizer(None, size), **labelling))

        self._start_stream(sample)
        self._summary = _dask.summarize(blocks, self._summarizer(), **labelling)
        for labels in self._summary.labels():
            require_known_keys(self.class_weight, labels)
        self._solve_stream()
        return None

    def _solve_stream(self) -> None:
        self._require_streamable()
        summary = self._summary or Summary()
        if summary.moments is not None:
            summary = self._summary = self._summarizer().flushed(summary)
        data = _rows_of(summary).dataset()
        if summary.moments is None:
            require_learnable(data)
        else:
            require_classes(summary.moments.n_labeled, summary.moments.class_weights)
            if self._summarizer().sample_size and len(data) == 0:
                raise ValueError(
                    "The settings were fixed when these rows were streamed, so no sample of them "
                    "was kept for 'auto' or a local blend. Set them again, or stream anew."
                )
        self._solve_summary(data, summary.moments)

    def _has_seen_rows(self) -> bool:
        return "_summary" in vars(self)

    def _is_pending(self) -> bool:
        return self._has_seen_rows() and "components_" not in vars(self)

    def __getattr__(self, name: str) -> Any:
        if name == "partial_fit":
            self._require_streamable()
        if name in SOLVED and self._has_seen_rows():
            self._settle()
            return vars(self)[name]
        return super().__getattr__(name)

    def _settle(self) -> None:
        if self._is_pending():
            try:
                with draft_of(self) as draft:
                    draft._solve_stream()
            except ValueError as error:
                raise NotFittedError(f"The rows seen so far cannot be solved. {error}") from error

    def __sklearn_is_fitted__(self) -> bool:
        return self._has_seen_rows() or super().__sklearn_is_fitted__()

    def _map_only(self) -> Self:
        self._settle()
        model = super()._map_only()
        model._summary = None
        return model

    @property
    def _n_features_out(self) -> int:
        # The HTML display asks for the names of the columns, and must not start a solve.
        if not self._is_pending():
            return self.n_components_
        if isinstance(self.n_components, int | np.integer):
            return int(self.n_components)
        raise AttributeError("_n_features_out")

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Return the output's column names: the class's name in lower case, and a number."""
        if self._is_pending() and not hasattr(self, "_n_features_out"):
            raise NotFittedError("The width is chosen at the next solve. Read n_components_ first.")
        return super().get_feature_names_out(input_features)


def _rows_of(summary: Summary) -> Batch:
    batches = summary.pending if summary.sample is None else (summary.sample,)
    if not batches:
        raise ValueError("There is no row with a positive weight. Add some.")
    return join(batches)
