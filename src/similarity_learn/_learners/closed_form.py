"""What ``CSML`` and ``KernelCSML`` share: their parameters, the correlation ρ, and streams."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from similarity_learn._learners import dask
from similarity_learn._learners.base import BaseLearner, Report
from similarity_learn._learners.checks.params import (
    check_blend,
    check_graph_rules,
    check_pca_limit,
)
from similarity_learn._learners.checks.supervision import require_learnable
from similarity_learn._learners.descriptors import CannotStream, if_streamable, solved_on_access
from similarity_learn._learners.solve.closed_form.problem import Solution, components_of
from similarity_learn._learners.solve.data.dataset import Dataset
from similarity_learn._learners.solve.data.moments import require_moments_memory
from similarity_learn._learners.solve.data.outliers import leaves_a_line, warn_of_outliers
from similarity_learn._learners.solve.data.stream import SAMPLE_ROWS, Batch, Summarizer, Summary
from similarity_learn._learners.solve.features.space import FixedParams, Space
from similarity_learn._learners.solve.graphs.edges import require_edge_memory
from similarity_learn._learners.solve.search.facts import Params
from similarity_learn._shared.arrays import Array, signs, unit_rows
from similarity_learn._shared.checks import params as check
from similarity_learn._shared.checks.inputs import is_dask
from similarity_learn._shared.checks.labels import (
    require_known_keys,
    require_same_kind,
    warn_if_measurements,
)
from similarity_learn._shared.drafts import draft_of, writing
from similarity_learn._shared.nearest import CosineIndex, Matches, MatchParams, most_similar
from similarity_learn._shared.reporting import muted, warn, warn_unused
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.types import (
    Auto,
    EdgeWeights,
    ForEachGraph,
    GraphKind,
    Labels,
    MatrixLike,
    RandomStateLike,
    Solver,
)

PAPER_SOLVERS = ("orthogonal", "ratio_trace")
SOLVED = (
    "components_",
    "mean_",
    "n_components_",
    "eigenvalues_",
    "chosen_params_",
    "search_results_",
)
# The mean has no direction, but a cosine would find one in its rounding. So an output within this
# share of the training outputs' root mean square is zero.
ZERO_RADIUS = 1e-6


class OneDimensionWarning(UserWarning):
    """A correlation learner has one output dimension, in which every cosine is ±1."""


class ClosedFormLearner(BaseLearner):
    """A learner of the generalised correlation ρ. Its statistics merge, so it can stream.

    ``partial_fit`` adds to ``_summary``, removes the SOLVED attributes and leaves the state
    "pending". Reading one of them runs the one fit on the summary, and the state is "solved".
    """

    solver: Solver
    refine: bool | Auto
    graph: ForEachGraph[GraphKind]
    n_neighbors: ForEachGraph[int | None]
    radius: ForEachGraph[float | None]
    weights: ForEachGraph[EdgeWeights]
    width: ForEachGraph[float | None]
    pca_components: float | None
    center: bool
    random_state: RandomStateLike

    components_: Array = solved_on_access("components_")
    mean_: Array = solved_on_access("mean_")
    n_components_: int = solved_on_access("n_components_")
    eigenvalues_: Array = solved_on_access("eigenvalues_")
    chosen_params_: dict[str, Any] = solved_on_access("chosen_params_")
    search_results_: dict[str, list[Any]] = solved_on_access("search_results_")

    _summary: Summary | None = None  # None if there is nothing that partial_fit could continue
    _COMPUTED_ON_ACCESS = (*BaseLearner._COMPUTED_ON_ACCESS, *SOLVED)

    def _check_fixed_params(self) -> FixedParams:
        """Parse the parameters that are never searched."""
        return FixedParams(
            check_graph_rules(self.graph, self.n_neighbors, self.radius, self.weights, self.width),
            center=check.flag("center", self.center),
            pca_components=check_pca_limit(self.pca_components),
            seed=check.seed(self.random_state),
            auto_components=check.is_auto(self.n_components),
            auto_blend=check.is_auto(self.blend),
        )

    def _check_open_params(self, fixed: FixedParams) -> Params:
        params = super()._check_open_params(fixed)
        solver = check.choice("solver", self.solver, ("auto", "blend", *PAPER_SOLVERS))
        if params.blend is not None and solver in PAPER_SOLVERS:
            raise ValueError(f"blend does not apply to solver={solver!r}. Use solver='blend'.")
        if params.blend is not None and params.blend.offset and not fixed.center:
            raise ValueError("An offset moves the centre, and center=False has none. Unset one.")
        if fixed.coef_reg and (params.blend is not None or solver == "blend"):
            raise ValueError("coef_reg does not apply to the blend. Use reg, or another solver.")
        if params.unseen_classes and self.target_type == "continuous":
            raise ValueError("A continuous target has no classes. Unset unseen_classes.")
        auto = PAPER_SOLVERS if fixed.coef_reg else ("blend",)
        refine = check.flag("refine", self.refine, also=["auto"])
        return replace(params, solvers=auto if solver == "auto" else (solver,), refine=refine)

    def _check_params_for(self, data: Dataset) -> Params:
        """Parse the parameters, and refuse graphs that do not suit the data."""
        fixed = self._check_fixed_params()
        is_local = any(rule.kind != "global" for rule in fixed.rules)
        if is_local and not data.supervision.judges_all_pairs:
            raise ValueError(
                "The pairs, triplets or graphs given to fit are the edges. Leave graph='global'."
            )
        for rule, same in zip(fixed.rules, (True, False), strict=True):
            if rule.n_neighbors:
                require_edge_memory(data.strata, rule.n_neighbors, same)
        return self._check_open_params(fixed)

    def _follows_the_paper(self) -> bool:
        return self.solver in PAPER_SOLVERS

    def _set_attributes(
        self, data: Dataset, space: Space, solution: Solution, report: Report, continues: bool
    ) -> None:
        components = components_of(space, solution)
        components *= signs(components)[:, None]
        self.components_ = space.over_model_inputs(components)
        self.mean_ = space.zero_point(solution.W, solution.offset)
        self.n_components_ = len(components)
        self.eigenvalues_ = np.pad(solution.eigenvalues, (0, len(components) - solution.W.shape[1]))
        self.chosen_params_, self.search_results_ = report
        spread = np.sqrt(space.basis.variance(solution.W) / len(components))
        self._zero_radius = float(ZERO_RADIUS * spread) if space.fixed.center else 0.0
        self._mark_solved()
        if not continues:
            self._summary = self._summary_of_fit(data, space)
        if len(components) == 1:
            self._warn_of_one_dimension(space)

    def _warn_of_one_dimension(self, space: Space) -> None:
        """Warn, unless the rows really lie on a line and nothing more can be had."""
        if space.basis.rank == 1 and self.n_components != 1 and leaves_a_line(space.data):
            warn(
                "The rows collapsed to one dimension, in which every correlation is ±1: an "
                "outlier, or a column in far larger units, hides all else in its rounding. "
                "Remove such rows, or use standardize='unit'.",
                OneDimensionWarning,
            )
        elif self.n_components == 1 or space.basis.rank > 1:
            warn(
                "The output has one dimension, in which every correlation is ±1. Use two or more, "
                "unless you compare the output by Euclidean distance.",
                OneDimensionWarning,
            )

    # The correlation

    def _similarities(self, A: Array, B: Array, paired: bool) -> Array:
        A = unit_rows(A)
        B = unit_rows(B)
        return np.asarray(np.clip(np.einsum("ij,ij->i", A, B) if paired else A @ B.T, -1, 1))

    def _squared_distances(self, A: Array, B: Array, paired: bool) -> Array:
        squared = 2 - 2 * self._similarities(A, B, paired)
        return np.where(squared < 1e-14, 0, squared)  # rounding would part a row from its copy

    def _best_matches(self, queries: Rows, gallery: Rows, search: MatchParams) -> Matches:
        return most_similar(queries, CosineIndex.of(gallery.raw()), search)

    # Streams

    @if_streamable
    def partial_fit(self, X: MatrixLike, y: Labels, sample_weight: ArrayLike | None = None) -> Self:
        """Add a batch of labelled rows to those seen so far, by ``fit`` too.

        Batches may have any size and order, and bring new classes. The solve waits until the
        model is next used, and then validates what is ``"auto"`` on a sample of 3,000 rows.
        Only the default graph and weights can stream.

        Threads may share a model. Calls that change it take turns, so no batch is lost, and a call
        that reads it answers from one state: that before a batch, or that after it.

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
        if is_dask(X):
            raise dask.refusal()
        with draft_of(self) as draft:
            is_first = draft._state == "unfitted"
            data = draft._check_data(X, y, sample_weight, {}, reset=is_first)
            if is_first:
                draft._begin_stream(lambda size: draft._quietly_screened(data))
            else:
                draft._require_same_inputs()
            summary = Summary() if is_first else draft._summary
            if summary is None:
                raise ValueError(
                    "This model cannot be continued: it was saved with resumable=False, or fitted "
                    "without class labels, with settings that cannot stream, or on wide data too "
                    "large to keep. Start from a clone."
                )
            batch = Batch.of(data)
            require_same_kind([batch.labels, *summary.labels()])
            if is_first:
                require_moments_memory(draft._n_inputs())
            draft._summary = draft._summarizer().add(summary, batch, draft._n_inputs())
            _warn_of_new_outliers(summary, draft._summary)
            draft._state = "pending"
            for name in (*SOLVED, "_output"):
                vars(draft).pop(name, None)
        return self

    def _fit_dask(
        self,
        X: MatrixLike,
        y: Labels | None,
        sample_weight: ArrayLike | None,
        others: dict[str, Any],
    ) -> None:
        """Fit as a stream whose batches are the blocks."""
        self._require_streamable()
        if y is None or others:
            raise ValueError(
                "Dask input goes with y only. For pairs, triplets, graphs or groups, compute X "
                "first."
            )
        blocks = dask.labeled_blocks(X, y, sample_weight, self)

        def summarize(summarizer: Summarizer) -> Summary:
            return dask.summarize(blocks, summarizer, self.class_weight, self.unknown_label)

        self._begin_stream(
            lambda size: self._quietly_screened(summarize(Summarizer(None, size)).dataset())
        )
        require_moments_memory(self._n_inputs())
        self._summary = summarize(self._summarizer())
        _warn_of_new_outliers(Summary(), self._summary)
        for labels in self._summary.labels():
            require_known_keys(self.class_weight, labels)
        self._solve_stream()

    def _quietly_screened(self, data: Dataset) -> Dataset:
        """Return a stream's first rows without outliers. The stream itself will warn of those."""
        with muted():
            return self._without_outliers(data)

    def _n_inputs(self) -> int:
        """Return the number of columns whose moments a stream sums."""
        return self.n_features_in_ if self._kernel is None else len(self._kernel.landmark_rows)

    def _begin_stream(self, first_rows: Callable[[int], Dataset]) -> None:
        """Fix what the inputs depend on. ``first_rows(size)`` gives early rows, or a sample."""

    def _require_same_inputs(self) -> None:
        """Refuse to go on with a stream under parameters that contradict its inputs."""

    def _snapshot(self) -> Self:
        """Bring the fitted attributes up to date with the stream first."""
        snapshot = super()._snapshot()
        if snapshot._state != "pending":
            return snapshot
        with writing(self):
            if self._state == "pending":  # unless another reader has solved it meanwhile
                try:
                    with draft_of(self) as draft:
                        draft._solve_stream()
                except ValueError as error:
                    message = f"The rows seen so far cannot be solved. {error}"
                    raise NotFittedError(message) from error
            return super()._snapshot()

    def _solve_stream(self) -> None:
        """Run the one fit on the summary: on its moments and sample, or on its few rows."""
        self._require_streamable()
        summary = self._summary or Summary()
        if summary.moments is not None:
            summary = self._summarizer().flush(summary)
            _warn_of_new_outliers(self._summary or Summary(), summary)
        data = summary.dataset()
        if summary.moments is None:
            data = self._without_outliers(data)
            require_learnable(data)
        else:
            self._summarizer().require_learnable(summary.moments, data)
            warn_if_measurements(summary.moments.labels, summary.moments.class_weights)
            n_axes = check_blend(self.blend)[1]
            if self._kernel is None and n_axes is not None and n_axes < self.n_features_in_:
                warn_unused("blend['n_axes']", "a stream keeps all axes, and solves exactly")
        self._fit(data, continues=True)
        self._summary = summary

    def _why_not_streamable(self) -> str | None:
        """Name the setting that needs all rows at once, if there is one."""
        if self.target_type == "continuous":
            return "target_type='continuous' ranks all targets at once; bin them into classes"
        if self._is_precomputed():
            return "a precomputed kernel has a column for every row; name a kernel"
        for name, default in (("graph", "global"), ("weights", "binary")):
            value = getattr(self, name)
            sides = value if isinstance(value, tuple | list) else [value]
            if any(side != default for side in sides):
                return f"{name}={value!r} compares all rows with each other; use {name}={default!r}"
        if isinstance(self.class_weight, str):
            return "class_weight='balanced' needs the classes' sizes in advance; give a dict"
        if not (self.cv is None or isinstance(self.cv, int | np.integer)):
            return "a stream has no row numbers for cv to split; give a number of folds"
        return None

    def _require_streamable(self) -> None:
        """Refuse settings that need all rows at once."""
        if reason := self._why_not_streamable():
            raise CannotStream(f"These settings cannot stream: {reason}, or fit in memory.")

    def _summarizer(self) -> Summarizer:
        """Check the settings, and keep a sample only if they need one."""
        needs_rows = self._check_open_params(self._check_fixed_params()).needs_rows
        inputs = _as_given if self._kernel is None else self._kernel.transform
        screens = not (self._follows_the_paper() or self._has_bounded_kernel())
        return Summarizer(inputs, SAMPLE_ROWS if needs_rows else 0, screens)

    def _summary_of_fit(self, data: Dataset, space: Space) -> Summary | None:
        """Return what ``partial_fit`` needs to continue from ``fit``, if it can."""
        if not data.supervision.can_stream or self._why_not_streamable():
            return None
        return self._summarizer().of_fit(data, space.data, space.moments)

    def _transform_only(self) -> Self:
        model = super()._transform_only()
        model._summary = None
        return model

    @property
    def _n_features_out(self) -> int:
        # The HTML display asks for the names of the columns, and must not start a solve.
        if self._state != "pending":
            return self.n_components_
        if isinstance(self.n_components, int | np.integer):
            return int(self.n_components)
        raise AttributeError("_n_features_out")

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the output's column names: the class's name in lower case, and a number."""
        if self._state == "pending" and not hasattr(self, "_n_features_out"):
            raise NotFittedError("The width is chosen at the next solve. Read n_components_ first.")
        return super().get_feature_names_out(input_features)


def _as_given(rows: Rows) -> Rows:
    """The inputs of a learner without a kernel; a function, so that Dask can pickle it."""
    return rows


def _warn_of_new_outliers(before: Summary, after: Summary) -> None:
    n_new = max(after.n_aside - before.n_aside, 0)
    warn_of_outliers(np.ones(n_new, bool), "stream's rows", has_numbers=False)
