"""The maps that an adapter chooses from: no change or a closed form, and gradient steps from it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from similarity_learn._learners.solve.closed_form.blend import Blend
from similarity_learn._learners.solve.closed_form.problem import (
    Problem,
    Settings,
    components_of,
    solve,
)
from similarity_learn._learners.solve.features.linear import LinearMap
from similarity_learn._learners.solve.features.linear_output import LinearOutput
from similarity_learn._learners.solve.features.space import FeatureParams, FixedParams
from similarity_learn._learners.solve.refine.lbfgs import StopRule, TetheredMap, descend
from similarity_learn._shared.arrays import Array, Matrix, descending_eigh, unit_rows
from similarity_learn._shared.rows import Rows
from similarity_learn.retrieval._loss import ranking_loss
from similarity_learn.retrieval._task import Task

MAX_PAIRED_QUERIES = 10_000  # that the closed form sees
MAX_AXES = 512  # the leading principal components, along which the steps move
EVALUATIONS_PER_ROUND = 14
# Of the softmax. It is lowered for embeddings in a narrow cone, whose cosines all lie near one:
# to this share of what the mean cosine leaves.
TEMPERATURE = 0.05
CONE_TEMPERATURE = 0.07
MIN_TEMPERATURE = 0.002


class Recipe(NamedTuple):
    """How to make a map. The defaults change nothing."""

    blend: Blend | None = None
    reg: float = 1.0
    tether: float | None = None  # on ‖Δ‖² against the loss summed over queries; None takes no step
    softness: float = 1.0  # a factor on the temperature
    n_steps: int = 10
    # A document that no query judges is only ever a negative, so the steps learn to push such
    # documents down. That is wrong where new queries have new answers.
    judged_only: bool = False


@dataclass(frozen=True, eq=False)
class MapMaker:
    """Makes the maps of one training set, which share its PCA."""

    task: Task
    maps_documents: bool
    n_components: int | None  # None keeps the embeddings' width
    _starts: dict[Recipe, LinearOutput] = field(default_factory=dict, init=False)

    @cached_property
    def problem(self) -> Problem:
        """The closed form's. Documents that stay as they are leave no centre to move."""
        fixed = FixedParams(center=self.maps_documents)
        data = self.task.as_pairs(MAX_PAIRED_QUERIES)
        return Problem(LinearMap(fixed).fit(data, FeatureParams()))

    def make(self, recipe: Recipe) -> LinearOutput:
        """Return a recipe's map."""
        start = Recipe(recipe.blend, recipe.reg)
        if start not in self._starts:
            self._starts.clear()  # only the latest is used again
            self._starts[start] = self._closed_form(recipe)
        if recipe.tether is None:
            return self._starts[start]
        return self._refined(self._starts[start], recipe.tether, recipe)

    def indexed(self, output: LinearOutput, documents: Matrix) -> Matrix:
        """Return the documents as a search meets them."""
        dtype = self.task.queries.dtype
        return output(Rows(documents), dtype) if self.maps_documents else documents

    def _closed_form(self, recipe: Recipe) -> LinearOutput:
        """Solve the blend for the pairs of a query and a relevant document."""
        n_features = self.task.queries.shape[1]
        if recipe.blend is None:
            return LinearOutput(np.eye(n_features), np.zeros(n_features))
        space = self.problem.space
        features = FeatureParams(keep_unseen=True)
        solution = solve(self.problem, Settings(features, "blend", recipe.reg, None, recipe.blend))
        components = components_of(space, solution)
        if self.n_components is not None:
            # The judged rows may be few. All the pool's documents show which columns to keep.
            rows = np.concatenate([self.task.queries, self.task.documents])
            Y = LinearOutput(components, space.mean)(Rows(rows), np.float64)
            components = descending_eigh(Y.T @ Y)[1][:, : self.n_components].T @ components
        return LinearOutput(components, space.mean)

    def _refined(self, start: LinearOutput, tether: float, recipe: Recipe) -> LinearOutput:
        """Take a few steps on the ranking loss."""
        task = self.task.among_judged() if recipe.judged_only else self.task
        dtype = task.queries.dtype
        moved = [task.queries, task.documents] if self.maps_documents else [task.queries]
        rows = Rows(np.concatenate(moved))
        basis = self.problem.space.basis
        axes = basis.directions(np.eye(basis.rank, min(basis.rank, MAX_AXES)))
        Y = start(rows, dtype)
        F = LinearOutput(axes.T, start.mean)(rows, dtype)
        size = _root_mean_square(Y)
        unit = _root_mean_square(F)
        Y /= size
        F /= unit

        cone = np.square(unit_rows(Y[: len(task)]).mean(axis=0)).sum()
        temperature = float(np.clip(CONE_TEMPERATURE * (1 - cone), MIN_TEMPERATURE, TEMPERATURE))
        fixed_documents = None if self.maps_documents else task.documents
        objective = ranking_loss(task, recipe.softness * temperature, fixed_documents)
        tethered = TetheredMap(F, Y, tether * (TEMPERATURE / temperature) / len(task))
        no_step = np.zeros((F.shape[1], Y.shape[1]))
        stop = StopRule(recipe.n_steps, 0.0, EVALUATIONS_PER_ROUND)
        step = descend(tethered, no_step, lambda Y: (objective, objective), stop).departure
        return LinearOutput(start.components + (axes @ step).T * (size / unit), start.mean)


def _root_mean_square(rows: Array) -> float:
    """Return that of the rows' lengths, or 1 if all are zero."""
    return float(np.sqrt(np.einsum("ij,ij->", rows, rows, dtype=np.float64) / len(rows))) or 1.0
