"""The search. Each stage chooses some of the settings, and starts from the best ones so far:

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

# A penalty is the lead, in standard errors, that a candidate needs to win. This one applies to the
# second choice of whether to refine, and of scaling, where the first usually ignores the units.
SECOND_CHOICE_PENALTY = 0.5
RELEVANCE_PENALTY = 1.5  # feature relevance is the setting that overfits most
RIDGE_RANGE = 12  # the shortlist tries the ridges within this factor of the best coarse one
# Trying one feature space or one refinement costs as much as a whole grid of blends. So those
# stages use at most this many folds, which leaves out the repeated splits.
MAX_COSTLY_FOLDS = 4
# The tether is chosen on about this many cases, as each value costs a refinement on each fold.
TETHER_CASES = 100

S = TypeVar("S", bound=Settings | Loss | None)

# The results of each stage, best first
Stages = dict[str, Sequence[Result[Settings | Loss | None]]]


@dataclass(frozen=True)
class Config:
    """A learner's parameters, checked and parsed: all that one fit needs besides the data."""

    feature_map: FeatureMap
    search_space: SearchSpace
    cv: CVConfig
    solve: Callable[[Problem, Settings], Solution] = solve


def search(config: Config, data: Dataset) -> tuple[Settings, Loss | None, Stages]:
    """Return the best closed-form settings, the loss to refine with, and every stage's scores."""
    space = config.search_space
    run = Search(config, data)
    features = run.choose_features()
    best = run.choose_blend(features) if space.blends else run.choose_solver(features)
    loss = run.choose_loss(best)
    return best._replace(reg=best.reg * space.ridge_factor), loss, run.stages


class Search:
    """Runs the stages, and records their results in ``stages``."""

    def __init__(self, config: Config, data: Dataset) -> None:
        self.config = config
        self.space = config.search_space
        self.data = data
        self.evaluator = Evaluator(config.feature_map)
        self.stages: Stages = {}

    @cached_property
    def folds(self) -> list[Fold]:
        """The validation folds, which are made only if there is something to choose."""
        return make_folds(self.data, self.config.cv)

    def choose_features(self) -> FeatureParams:
        """Choose the feature scaling and the rounds of relevance, then the kernel and its gamma."""
        space = self.space
        mean_distance = cache(partial(mean_base_value, self.data, self.config.cv.seed))

        def with_kernel(choice: KernelChoice, features: FeatureParams) -> FeatureParams:
            kernel, gamma, factor = choice
            if factor is not None:
                gamma = factor / mean_distance(kernel, features.standardize)
            return features._replace(kernel=kernel, gamma=gamma)

        unscaled = FeatureParams(
            n_axes=space.coarse_axes,
            keep_unseen=space.keep_unseen,
            unseen_columns=space.unseen_columns,
            constant=space.constant,
        )
        scalings = [(space.scalings[0], rounds) for rounds in space.relevances]
        scalings += [(scaling, space.relevances[0]) for scaling in space.scalings[1:]]
        options = []
        for scaling, rounds in scalings:
            features = with_kernel(
                space.kernels[0], unscaled._replace(standardize=scaling, relevance=rounds)
            )
            penalty = SECOND_CHOICE_PENALTY * (scaling != space.scalings[0])
            penalty += RELEVANCE_PENALTY * (rounds > space.relevances[0])
            options.append(Candidate(features, penalty))
        best = self._best_features("scaling", options)
        options = [Candidate(with_kernel(choice, best)) for choice in space.kernels]
        best = self._best_features("gamma", options)
        best = best._replace(n_axes=space.n_axes)
        self.evaluator.keep_only(best)
        return best

    def _best_features(self, stage: str, options: list[Candidate[FeatureParams]]) -> FeatureParams:
        """Return the best feature space. Each is scored by its best settings in a coarse grid."""
        grid = [
            Candidate(settings, penalty)
            for features, penalty in options
            for settings in self._coarse_grid(features)
        ]
        family = attrgetter("features")
        ranked = self._rank(stage, grid, self.evaluator.estimate, family, enough_cases=np.inf)
        return ranked[0].features

    def _coarse_grid(self, features: FeatureParams) -> list[Settings]:
        """Return a few settings that cover the range of the search space."""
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
        """Choose one of the paper's solvers, with its ridge and its number of components."""
        grid = product(self.space.solvers, self.space.ridges, self.space.widths)
        settings = [Settings(features, solver, reg, width) for solver, reg, width in grid]
        return self._rank("final", self._with_width_penalty(settings), self.evaluator.estimate)[0]

    def choose_blend(self, features: FeatureParams) -> Settings:
        """Choose the blend, its ridge and its offset.

        The blends are ranked with all their columns, which is cheap. The best are then scored as
        ``fit`` would return them.
        """
        space = self.space
        estimate = self.evaluator.estimate
        grid = [Candidate(settings) for settings in self._coarse_grid(features)]
        coarse = self._rank("coarse", grid, estimate, attrgetter("reg", "blend.offset"))[0]
        assert coarse.blend is not None
        ridges = [
            r for r in space.ridges if coarse.reg / RIDGE_RANGE <= r <= coarse.reg * RIDGE_RANGE
        ]
        blends = [
            coarse._replace(reg=reg, blend=blend).with_offset(coarse.blend.offset)
            for reg, blend in product(ridges, space.blends)
        ]
        ranked = self._rank("shortlist", self._with_width_penalty(blends), estimate)
        # A full-rank blend may lose to the discriminant alone once n_components or an offset takes
        # columns from it. So the best discriminant is a finalist too.
        discriminants = [settings for settings in ranked if settings.is_discriminant_only]
        shortlist = dict.fromkeys(ranked[:1] + discriminants[:1])
        finalists = [
            settings.with_offset(offset)._replace(n_components=space.widths[0])
            for settings, offset in product(shortlist, space.offsets)
        ]
        return self._rank("final", self._with_width_penalty(finalists), self.evaluator.evaluate)[0]

    def _with_width_penalty(self, grid: list[Settings]) -> list[Candidate[Settings]]:
        """Return candidates whose penalty grows with their number of components."""
        widest = max(settings.n_components or 1 for settings in grid)
        candidates = []
        for settings in grid:
            share = 0 if settings.is_discriminant_only else (settings.n_components or 1) / widest
            candidates.append(Candidate(settings, self.space.width_penalty * share))
        return candidates

    def choose_loss(self, best: Settings) -> Loss | None:
        """Choose the loss to refine with, by trying each on the folds. None means no refinement."""

        def evaluate(fold: Fold, losses: list[Loss | None]) -> dict[Loss | None, float]:
            scores = {}
            for _, problem, F_val in self.evaluator.problems(fold, [best.features]):
                start = self.config.solve(problem, best)
                for loss in losses:
                    solution = start if loss is None else loss.refine(problem, start)
                    scores[loss] = score_solution(fold, F_val, solution)
            return scores

        first, *others = self.space.losses
        if None in self.space.losses:
            stage, penalty, enough = "refine", SECOND_CHOICE_PENALTY, np.inf
        else:
            stage, penalty, enough = "tether", 0.0, TETHER_CASES
        candidates = [Candidate(first), *(Candidate(loss, penalty) for loss in others)]
        return self._rank(stage, candidates, evaluate, enough_cases=enough)[0]

    def _rank(
        self,
        stage: str,
        candidates: list[Candidate[S]],
        evaluate: Callable[[Fold, list[S]], Mapping[S, float]],
        family: Callable[[S], Hashable] = lambda settings: settings,
        enough_cases: float | None = None,
    ) -> list[S]:
        """Run and record a stage, if it has a choice, and return the settings best first.

        A costly stage passes ``enough_cases``. It then uses at most MAX_COSTLY_FOLDS folds, and
        stops once they hold out that many cases. Folds that the user asked for are not limited.
        """
        settings = [candidate.settings for candidate in candidates]
        if len(set(map(family, settings))) == 1 or not self.folds:
            return settings
        folds = self.folds
        if enough_cases is not None and self.config.cv.has_auto_folds:
            folds = first_folds(folds[:MAX_COSTLY_FOLDS], enough_cases)
        self.stages[stage] = results = select(candidates, folds, evaluate, family)
        return [result.settings for result in results]
