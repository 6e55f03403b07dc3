"""The one search. It settles one thing at a time, each stage starting from the best so far:

    scaling → gamma → coarse → shortlist → final → refine or tether

A stage with nothing to choose is skipped.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import product
from operator import attrgetter
from typing import TypeVar

import numpy as np

from similarity_learn._learners.solve.closed_form.problem import Problem, Settings, Solution, solve
from similarity_learn._learners.solve.data.dataset import Dataset
from similarity_learn._learners.solve.features.kernel import mean_base_value
from similarity_learn._learners.solve.features.space import FeatureMap, FeatureParams
from similarity_learn._learners.solve.refine.lbfgs import Loss
from similarity_learn._learners.solve.search.evaluate import Evaluator, score_solution
from similarity_learn._learners.solve.search.folds import CVConfig, Fold, make_folds
from similarity_learn._learners.solve.search.selection import Candidate, Result, select
from similarity_learn._learners.solve.search.space import COARSE_BLENDS, KernelChoice, SearchSpace
from similarity_learn._shared.splits import first_folds

# Penalties, in standard errors
SECOND_CHOICE = 0.5  # of scaling, where the first is free of units; and of whether to refine
RELEVANCE = 1.5  # it overfits most
NEAR_RIDGE = 12  # the shortlist tries the ridges within this factor of the best coarse one
# A feature space or a refinement costs as much as a grid of blends, and gets no repeated fold.
COSTLY_FOLDS = 4
TETHER_CASES = 100  # each tether costs a whole descent on each fold

S = TypeVar("S", bound=Settings | Loss | None)

# The results of each stage, best first
Stages = dict[str, Sequence[Result[Settings | Loss | None]]]


@dataclass(frozen=True)
class Config:
    """A learner's parameters, checked and parsed: all that one fit needs beside the data."""

    feature_map: FeatureMap
    search_space: SearchSpace
    cv: CVConfig
    solve: Callable[[Problem, Settings], Solution] = solve


def search(config: Config, data: Dataset) -> tuple[Settings, Loss | None, Stages]:
    """Return the best closed form, the loss to refine it with, and the scores behind both."""
    space = config.search_space
    run = Search(config, data)
    features = run.choose_features()
    best = run.choose_blend(features) if space.blends else run.choose_solver(features)
    loss = run.choose_loss(best)
    return best._replace(reg=best.reg * space.ridge_factor), loss, run.stages


class Search:
    """The stages, and their record."""

    def __init__(self, config: Config, data: Dataset) -> None:
        self.config = config
        self.space = config.search_space
        self.data = data
        self.evaluator = Evaluator(config.feature_map)
        self.stages: Stages = {}

    @cached_property
    def folds(self) -> list[Fold]:
        """They are made only if there is something to choose."""
        return make_folds(self.data, self.config.cv)

    def choose_features(self) -> FeatureParams:
        """Settle the factors for the features, then the kernel and its gamma."""
        space = self.space
        spread = cache(partial(mean_base_value, self.data, self.config.cv.seed))

        def under(choice: KernelChoice, features: FeatureParams) -> FeatureParams:
            kernel, gamma, factor = choice
            if factor is not None:
                gamma = factor / spread(kernel, features.standardize)
            return features._replace(kernel=kernel, gamma=gamma)

        plain = FeatureParams(n_axes=space.coarse_axes, keep_unseen=space.keep_unseen)
        scaled = [(space.scalings[0], rounds) for rounds in space.relevances]
        scaled += [(scaling, space.relevances[0]) for scaling in space.scalings[1:]]
        options = []
        for scaling, rounds in scaled:
            features = under(
                space.kernels[0], plain._replace(standardize=scaling, relevance=rounds)
            )
            penalty = SECOND_CHOICE * (scaling != space.scalings[0])
            options.append(
                Candidate(features, penalty + RELEVANCE * (rounds > space.relevances[0]))
            )
        best = self._best_features("scaling", options)
        best = self._best_features("gamma", [Candidate(under(k, best)) for k in space.kernels])
        best = best._replace(n_axes=space.n_axes)
        self.evaluator.keep_only(best)
        return best

    def _best_features(self, stage: str, options: list[Candidate[FeatureParams]]) -> FeatureParams:
        """Judge each option by the best of a coarse grid."""
        grid = [
            Candidate(settings, penalty)
            for features, penalty in options
            for settings in self._coarse_grid(features)
        ]
        family = attrgetter("features")
        return self._rank(stage, grid, self.evaluator.estimate, family, costly_cases=np.inf)[
            0
        ].features

    def _coarse_grid(self, features: FeatureParams) -> list[Settings]:
        """Return a few settings that span the space."""
        space = self.space
        if not space.blends:
            grid = product(space.coarse_ridges, space.widths)
            return [Settings(features, space.solvers[0], reg, width) for reg, width in grid]
        blends = [blend for blend in space.blends if blend in COARSE_BLENDS] or space.blends
        extremes = dict.fromkeys([space.offsets[0], space.offsets[-1]])
        return [
            Settings(features, "blend", reg, None, blend._replace(offset=offset))
            for reg, offset, blend in product(space.coarse_ridges, extremes, blends)
        ]

    def choose_solver(self, features: FeatureParams) -> Settings:
        """Settle a solver of the paper, its ridge and its width."""
        grid = product(self.space.solvers, self.space.ridges, self.space.widths)
        settings = [Settings(features, solver, reg, width) for solver, reg, width in grid]
        return self._rank("final", self._by_width(settings), self.evaluator.estimate)[0]

    def choose_blend(self, features: FeatureParams) -> Settings:
        """Rank blends with all their columns, and judge the best as they would be returned."""
        space = self.space
        estimate = self.evaluator.estimate
        grid = [Candidate(settings) for settings in self._coarse_grid(features)]
        coarse = self._rank("coarse", grid, estimate, attrgetter("reg", "blend.offset"))[0]
        assert coarse.blend is not None
        ridges = [
            r for r in space.ridges if coarse.reg / NEAR_RIDGE <= r <= coarse.reg * NEAR_RIDGE
        ]
        blends = [
            coarse._replace(reg=reg, blend=blend).at_offset(coarse.blend.offset)
            for reg, blend in product(ridges, space.blends)
        ]
        ranked = self._rank("shortlist", self._by_width(blends), estimate)
        # Cut to n_components or by an offset, a wide blend may lose to the discriminant alone.
        narrow = [settings for settings in ranked if settings.is_narrow]
        shortlist = dict.fromkeys(ranked[:1] + narrow[:1])
        finalists = [
            settings.at_offset(offset)._replace(n_components=space.widths[0])
            for settings, offset in product(shortlist, space.offsets)
        ]
        return self._rank("final", self._by_width(finalists), self.evaluator.evaluate)[0]

    def _by_width(self, grid: list[Settings]) -> list[Candidate[Settings]]:
        """Penalise settings by the share of the widest output that they return."""
        widest = max(settings.n_components or 1 for settings in grid)
        shares = [0 if each.is_narrow else (each.n_components or 1) / widest for each in grid]
        penalty = self.space.width_penalty
        return [Candidate(each, penalty * share) for each, share in zip(grid, shares, strict=True)]

    def choose_loss(self, best: Settings) -> Loss | None:
        """Refine the closed form on each fold under each loss; None leaves it as it is."""

        def evaluate(fold: Fold, losses: list[Loss | None]) -> dict[Loss | None, float]:
            scores = {}
            for _, problem, F_val in self.evaluator.problems(fold, [best.features]):
                start = self.config.solve(problem, best)
                for loss in losses:
                    solution = start if loss is None else loss.refine(problem, start)
                    scores[loss] = score_solution(fold, F_val, solution)
            return scores

        first, *others = self.space.losses
        stage, penalty = ("refine", SECOND_CHOICE) if None in self.space.losses else ("tether", 0.0)
        candidates = [Candidate(first), *(Candidate(loss, penalty) for loss in others)]
        enough = TETHER_CASES if stage == "tether" else np.inf
        return self._rank(stage, candidates, evaluate, costly_cases=enough)[0]

    def _rank(
        self,
        stage: str,
        candidates: list[Candidate[S]],
        evaluate: Callable[[Fold, list[S]], Mapping[S, float]],
        family: Callable[[S], Hashable] = lambda settings: settings,
        costly_cases: float | None = None,
    ) -> list[S]:
        """Run and record a stage, if it has a choice, and return the settings best first.

        A costly stage says after how many held-out cases it has seen enough.
        """
        settings = [candidate.settings for candidate in candidates]
        if len(set(map(family, settings))) == 1 or not self.folds:
            return settings
        folds = self.folds
        if costly_cases is not None and self.config.cv.is_open:
            folds = first_folds(folds[:COSTLY_FOLDS], costly_cases)
        self.stages[stage] = results = select(candidates, folds, evaluate, family)
        return [result.settings for result in results]
