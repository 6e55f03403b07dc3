"""What ``CSML`` and ``KernelCSML`` share: their settings, their search, and ρ."""

from dataclasses import replace
from typing import Any

import numpy as np

from . import _parameters as check
from ._core.arrays import Array, unit_rows
from ._core.dataset import Dataset
from ._core.graphs import GLOBAL_BINARY
from ._core.neighbors import require_edge_memory
from ._core.search import Request
from ._core.space import Options, Settings, Space, View
from ._learner import Learner
from ._warnings import warn

SOLVERS = ("blend", "orthogonal", "ratio_trace")
ZERO_RADIUS = 1e-6  # of the root mean square of the training rows' outputs


class OneDimensionWarning(UserWarning):
    """A correlation learner has one output dimension, in which every cosine is ±1."""


class CorrelationLearner(Learner):
    n_components: Any
    solver: str
    reg: Any
    blend: Any
    standardize: Any
    graph: Any
    n_neighbors: Any
    radius: Any
    weights: Any
    width: Any
    pca_components: Any
    center: bool
    random_state: Any

    def _options(self, data: Dataset) -> Options:
        rules = check.graph_rules(
            self.graph, self.n_neighbors, self.radius, self.weights, self.width
        )
        if data.links is not None and any(rule.kind != "global" for rule in rules):
            raise ValueError(
                "The pairs or graphs given to fit are the edges. Leave graph='global'."
            )
        for rule, same in zip(rules, (True, False), strict=True):
            if rule.n_neighbors:
                require_edge_memory(data.classes, rule.n_neighbors, same)
        limit, center = check.pca_limit(self.pca_components), check.flag("center", self.center)
        return Options(rules, center, limit, seed=check.seed(self.random_state))

    def _request(self, data: Dataset, options: Options, may_standardize: bool) -> Request:
        """Read which settings are fixed and which are open."""
        solver = check.choice("solver", self.solver, ("auto", *SOLVERS))
        reg = check.number("reg", self.reg, also=["auto"])
        width = check.integer("n_components", self.n_components, also=["auto"])
        blend = check.blend(self.blend)
        solvers: tuple[str, ...] = SOLVERS if solver == "auto" else (solver,)
        if blend is not None:
            if "blend" not in solvers:
                raise ValueError(f"blend does not apply to solver={solver!r}. Use solver='blend'.")
            solvers = ("blend",)
        if options.coef_reg:
            solvers = tuple(name for name in solvers if name != "blend")
            if not solvers:
                raise ValueError(
                    "coef_reg does not apply to the blend. Use reg, or another solver."
                )
        # The user's radius, width and neighbours refer to distances in the rows as given.
        plain = options.rules == GLOBAL_BINARY
        standardize = check.flag("standardize", self.standardize, also=["auto"])
        scalings = [bool(standardize)]
        if standardize is None and may_standardize and plain and "blend" in solvers and not blend:
            scalings = [False, True]
        views = {scaling: [View(scaling)] for scaling in scalings}
        request = Request(views, solvers, reg, width, blend, local=plain and data.links is None)
        if solver == "auto" and not options.coef_reg and not options.mergeable(data):
            # Algorithm 1 costs a factorisation every few steps here: too much for a rival.
            return replace(request, solvers=tuple(s for s in solvers if s != "orthogonal"))
        return request

    def _solve(self, space: Space, settings: Settings) -> None:
        """Set the fitted attributes that the two learners have in common."""
        asked_for_one = self.n_components == 1
        if check.is_auto(self.n_components) and settings.n_components:
            settings = settings._replace(n_components=min(settings.n_components, space.basis.rank))
        solution = space.solve(settings, flexible=check.is_auto(self.blend))
        self.components_, self.mean_ = space.components(solution.vectors), space.basis.mean
        self.n_components_, self.eigenvalues_ = len(self.components_), solution.eigenvalues
        # The mean has no direction, but a cosine would find one in its rounding.
        spread = np.sqrt(space.variance(solution.vectors) / self.n_components_)
        self._zero_radius = float(ZERO_RADIUS * spread) if space.options.center else 0.0
        self.chosen_params_ = self._as_params(solution.settings)
        if self.n_components_ == 1 and (asked_for_one or space.basis.rank > 1):
            warn(
                "The output has one dimension, in which every correlation is ±1. Use two or more, "
                "unless you compare the output by Euclidean distance.",
                OneDimensionWarning,
            )

    def _similarities(self, A: Array, B: Array, paired: bool) -> Array:
        A, B = unit_rows(A), unit_rows(B)
        return np.asarray(np.clip(np.einsum("ij,ij->i", A, B) if paired else A @ B.T, -1, 1))

    def _squared_gaps(self, A: Array, B: Array, paired: bool) -> Array:
        gaps = 2 - 2 * self._similarities(A, B, paired)
        return np.where(gaps < 1e-14, 0, gaps)  # rounding would part a row from its copy
