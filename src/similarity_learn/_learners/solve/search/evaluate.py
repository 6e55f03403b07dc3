"""The scores of settings on the folds, with one factorisation for all that can share it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TypeVar

import numpy as np

from similarity_learn._learners.solve.closed_form.problem import Problem, Settings, Solution, solve
from similarity_learn._learners.solve.features.space import FeatureMap, FeatureParams
from similarity_learn._learners.solve.search.folds import Fold
from similarity_learn._learners.solve.supervision.scorers import (
    Scorer,
    score_embedding,
    scoring_dtype,
)
from similarity_learn._shared.arrays import Array

MAX_KEPT_ENTRIES = 10_000_000  # of the validation rows' coordinates that later stages reuse

T = TypeVar("T")
Scores = dict[Settings, float]


@dataclass(frozen=True)
class Evaluator:
    """Scores settings, and remembers what a later stage would compute again."""

    feature_map: FeatureMap
    _estimates: dict[Fold, Scores] = field(default_factory=lambda: defaultdict(dict))
    _problems: dict[tuple[Fold, FeatureParams], tuple[Problem, Array]] = field(default_factory=dict)

    def problems(
        self, fold: Fold, all_features: list[FeatureParams]
    ) -> Iterator[tuple[FeatureParams, Problem, Array]]:
        """Yield each feature space of a fold, with the validation rows' coordinates in it."""
        missing = []
        for features in all_features:
            if (fold, features) in self._problems:
                yield features, *self._problems[fold, features]
            else:
                missing.append(features)
        for features, space, F_val in self.feature_map.fit_fold(fold.train, fold.X_val, missing):
            problem = Problem(space, on_fold=True)
            kept = sum(coordinates.size for _, coordinates in self._problems.values())
            if kept + F_val.size <= MAX_KEPT_ENTRIES:
                self._problems[fold, features] = (problem, F_val)
            yield features, problem, F_val

    def keep_only(self, features: FeatureParams) -> None:
        """Forget the spaces of all other features."""
        for key in [key for key in self._problems if key[1] != features]:
            del self._problems[key]

    def estimate(self, fold: Fold, grid: list[Settings]) -> Scores:
        """Score blends with all their columns, and any offset in a column of its own."""
        scores = self._estimates[fold]
        new = _grouped([each for each in grid if each not in scores], attrgetter("features"))
        for features, problem, F_val in self.problems(fold, list(new)):
            scores |= _score_together(problem, F_val, fold.scorer, new[features])
        return scores

    def evaluate(self, fold: Fold, grid: list[Settings]) -> Scores:
        """Score blends in one feature space as ``fit`` would return them."""
        scores: Scores = {}
        for _, problem, F_val in self.problems(fold, [grid[0].features]):
            for settings in filter(problem.loses_columns, grid):
                scores[settings] = score_solution(fold, F_val, solve(problem, settings))
            whole = [settings for settings in grid if settings not in scores]
            scores |= _score_together(problem, F_val, fold.scorer, whole)
        return scores


def score_solution(fold: Fold, F_val: Array, solution: Solution) -> float:
    """Score a solution on the coordinates F_val (n_val, rank) of a fold's validation rows."""
    return score_embedding(fold.scorer, solution.embed(F_val))


def _grouped(grid: Iterable[Settings], key: Callable[[Settings], T]) -> dict[T, list[Settings]]:
    """Group settings by a key, in their order."""
    groups = defaultdict(list)
    for settings in grid:
        groups[key(settings)].append(settings)
    return groups


def _score_together(problem: Problem, F_val: Array, scorer: Scorer, grid: list[Settings]) -> Scores:
    """Score settings in one feature space, in groups that share a factorisation."""
    if grid and grid[0].blend is not None:
        return _score_blends(problem, F_val, scorer, grid)
    scores: Scores = {}
    for group in _grouped(grid, attrgetter("solver", "reg")).values():
        scores |= _score_paper(problem, F_val, scorer, group)
    return scores


def _score_paper(problem: Problem, F_val: Array, scorer: Scorer, grid: list[Settings]) -> Scores:
    """Score one solver of the paper at one ridge. A longer solution starts with the shorter."""
    rank = problem.space.basis.rank
    if problem.space.fixed.auto_components and rank < len(problem.space.basis.mean):
        # The rows limit the rank. More columns than that were not validated, nor fit fewer rows.
        grid = [settings for settings in grid if (settings.n_components or 0) <= max(rank, 2)]
    longest = max(settings.n_components or 0 for settings in grid) if grid else 0
    if longest == 0:
        return {}
    Z = F_val @ problem.solve_paper(grid[0].solver, grid[0].reg, min(longest, rank))[1]
    return {settings: score_embedding(scorer, Z[:, : settings.n_components]) for settings in grid}


def _score_blends(problem: Problem, F_val: Array, scorer: Scorer, grid: list[Settings]) -> Scores:
    """Score blends of one factorisation, from the products of the metrics that they mix."""
    basis = problem.space.basis
    assert grid[0].blend is not None
    factorization = problem.factorize(grid[0].blend.n_neighbors)
    dtype = scoring_dtype(scorer, len(F_val))
    unit = np.sqrt(basis.S_e.sum() / basis.weight)  # keeps float32 in range
    gain = unit * np.sqrt(basis.weight)
    turned, unseen = np.hsplit((F_val / unit).astype(dtype), [basis.rank])
    if factorization.axes is not None:
        turned = turned @ factorization.axes.astype(dtype)
    identity = scorer.products(turned)
    one: Array = np.ones((), dtype)
    constant = np.broadcast_to(one, identity[0].shape), np.broadcast_to(one, len(turned))
    unchanged = [identity, constant, *([scorer.products(unseen)] if unseen.size else [])]
    units = np.array([1 / basis.weight] * 3 + [unit**2, 1, unit**2])
    scores: Scores = {}
    for reg, group in _grouped(grid, attrgetter("reg")).items():
        terms = factorization.terms(reg)
        blends = {
            settings: blend
            for settings in group
            if (blend := settings.blend) and terms.n_columns(blend) >= min(2, basis.rank)
        }
        if not blends:
            continue
        separated = turned @ (gain * terms.V).astype(dtype)
        metrics = [  # in the order of ``BlendTerms.mixture``
            scorer.products(separated),
            scorer.products(separated * np.sqrt(terms.shares).astype(dtype)),
            scorer.products(turned * (gain * terms.whitening).astype(dtype)),
            *unchanged,
        ]
        mixtures = (units * [terms.mixture(blend) for blend in blends.values()]).astype(dtype)
        found = scorer.score(metrics, mixtures[:, : len(metrics)])
        scores |= dict(zip(blends, found.tolist(), strict=True))
    return scores
