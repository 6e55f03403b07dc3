"""The one search. It settles one thing at a time, each stage starting from the best so far:

    scaling → gamma → offset → shortlist → final → refinement

A stage with nothing to choose is skipped.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

import numpy as np

from .._closed_form.problem import Candidate, Problem, Solution, solve
from .._data.dataset import Dataset
from .._features.scaling import Standardize
from .._features.space import FeatureMap, FeatureParams
from .._refine.lbfgs import Loss
from .candidates import IDENTITY, SearchSpace
from .evaluate import Evaluator, factorization_of, score_solution
from .folds import CVConfig, Fold, make_folds
from .halving import Result, standard_error, successive_halving

SHORTLIST = 3  # blends that reach the final stage, where each may cost an eigendecomposition
# The scaling that ignores units is kept unless another wins by this many standard errors.
UNIT_PREFERENCE = 0.5

# The results of each stage, best first
Stages = dict[str, list[Result[Candidate]] | list[Result[Loss | None]]]


@dataclass(frozen=True)
class Config:
    """A learner's parameters, checked and parsed: all that one fit needs beside the data."""

    feature_map: FeatureMap
    search_space: SearchSpace
    cv: CVConfig
    solve: Callable[[Problem, Candidate], Solution] = solve


def search(config: Config, data: Dataset) -> tuple[Candidate, Loss | None, Stages]:
    """Return the best closed form, the loss to refine it with, and the scores behind both."""
    run = Search(config, data)
    features = run.choose_features()
    best = run.choose_closed_form(features, run.choose_offset(features))
    loss = run.choose_loss(best)
    return best._replace(reg=best.reg * config.search_space.reg_factor), loss, run.stages


@dataclass
class Search:
    """The stages, and their record."""

    config: Config
    data: Dataset
    stages: Stages = field(default_factory=dict)

    @cached_property
    def folds(self) -> list[Fold]:
        """They are made only if there is something to choose."""
        return make_folds(self.data, self.config.cv)

    @cached_property
    def evaluator(self) -> Evaluator:
        """What all stages score with."""
        return Evaluator(self.config.feature_map)

    def choose_features(self) -> FeatureParams:
        """Settle the factors for the features, then the kernel and its gamma."""
        feature_map = self.config.feature_map
        data = self.data
        first, *others = (
            feature_map.first_choice(data, s) for s in self.config.search_space.scalings
        )
        evaluator = Evaluator(feature_map, sketch=self._discriminant_decides())
        best = first
        if results := self._rank_features(
            "scaling", feature_map.scaled_variants(data, first) + others, evaluator
        ):
            best = self._preferring(first.standardize, results).features
        if results := self._rank_features(
            "gamma", feature_map.gamma_variants(data, best), evaluator
        ):
            best = results[0].candidate.features
        return best

    def _discriminant_decides(self) -> bool:
        """Whether the discriminant of the training classes shows which features are best."""
        fixed = self.config.feature_map.fixed
        is_plain = fixed.has_default_graph(self.data) and fixed.center and not fixed.pca_components
        meets_new_classes = self.config.cv.unseen_classes or self.data.groups is not None
        return is_plain and self.config.search_space.searches_blend and not meets_new_classes

    def _rank_features(
        self, stage: str, options: list[FeatureParams], evaluator: Evaluator
    ) -> list[Result[Candidate]]:
        """Judge each option by a coarse grid. There are no results if there is no choice."""
        if len(options) == 1 or not self.folds:
            return []
        space = self.config.search_space
        extremes = tuple(dict.fromkeys([space.offsets[0], space.offsets[-1]]))
        grid = [c for f in options for c in space.coarse_grid(f, self.data.n_strata, extremes)]
        return self._run(stage, grid, evaluator.estimate, attrgetter("features"))

    def _preferring(self, scaling: Standardize, results: list[Result[Candidate]]) -> Candidate:
        """Return the best candidate under one scaling, unless another is clearly better."""
        best = results[0]
        preferred = next(r for r in results if r.candidate.features.standardize == scaling)
        n_cases = min(sum(fold.scorer.n_cases for fold in self.folds), len(self.data.deduplicate()))
        margin = UNIT_PREFERENCE * standard_error(best.score, n_cases)
        is_close = preferred.n_folds == best.n_folds and best.score - preferred.score < margin
        return preferred.candidate if is_close else best.candidate

    def choose_offset(self, features: FeatureParams) -> float:
        """Settle the offset at which the whole grid of blends is tried."""
        space = self.config.search_space
        if not space.searches_blend or len(space.offsets) == 1 or not self.folds:
            return space.offsets[0]
        grid = space.coarse_grid(features, self.data.n_strata, space.offsets)
        blend = self._run("offset", grid, self.evaluator.estimate, attrgetter("blend.offset"))[
            0
        ].candidate.blend
        assert blend is not None
        return blend.offset

    def choose_closed_form(self, features: FeatureParams, offset: float) -> Candidate:
        """Shortlist blends with all their columns, and judge them as they would be returned."""
        space = self.config.search_space
        blends = space.blend_grid(features, offset)
        finalists = blends[:1]
        if len(blends) > 1 and self.folds:
            ranked = [r.candidate for r in self._run("shortlist", blends, self.evaluator.estimate)]
            finalists = ranked[:SHORTLIST]
            if space.n_components and space.searches_blend:
                # Narrowed, the discriminant alone may beat blends that were better whole.
                narrow = [c for c in ranked if c.blend and not c.blend.full_rank]
                finalists += narrow[:SHORTLIST]
            if space.searches_blend:
                finalists = [_at_offset(c, h) for h in (offset, *space.offsets) for c in finalists]
                finalists += self._untouched(features, blends[0].reg)
        finalists = [c._replace(n_components=space.n_components) for c in finalists]
        finalists = list(dict.fromkeys(finalists + space.paper_grid(features, self.data.n_strata)))
        if (len(finalists) == 1 and "shortlist" not in self.stages) or not self.folds:
            return finalists[0]
        return self._run("final", finalists, self.evaluator.evaluate)[0].candidate

    def _untouched(self, features: FeatureParams, reg: float) -> list[Candidate]:
        """Return the candidates that learn no metric: on the chosen features, and unscaled."""
        options = [features]
        if False in self.config.search_space.scalings and features.standardize:
            options.append(self.config.feature_map.first_choice(self.data, False))
        return [Candidate(option, "blend", reg, None, IDENTITY) for option in options]

    def choose_loss(self, best: Candidate) -> Loss | None:
        """Refine the closed form on each fold under each loss; None leaves it as it is."""
        losses = self.config.search_space.losses
        if len(losses) == 1 or not self.folds:
            return losses[0]

        def evaluate(fold: Fold, running: list[Loss | None]) -> dict[Loss | None, float]:
            scores = {}
            for _, problem, F_val in self.evaluator.problems(fold, [best.features]):
                start = self.config.solve(problem, best)
                for loss in running:
                    solution = start if loss is None else loss.refine(problem.space, start)
                    scores[loss] = score_solution(fold, F_val, solution)
            return scores

        results = successive_halving(losses, self.folds, evaluate, id, until_clear=True)
        self.stages["refine" if None in losses else "tether"] = results
        return results[0].candidate

    def _run(
        self,
        stage: str,
        candidates: list[Candidate],
        evaluate: Callable[[Fold, list[Candidate]], dict[Candidate, float]],
        wanted: Callable[[Candidate], Hashable] | None = None,
    ) -> list[Result[Candidate]]:
        """Run and record a stage. If only a part of the winner is ``wanted``, stop early."""
        results = successive_halving(
            candidates,
            self.folds,
            evaluate,
            wanted or _shared_products,
            self._n_columns,
            until_clear=wanted is not None,
        )
        self.stages[stage] = results
        return results

    def _n_columns(self, candidate: Candidate) -> float:
        """Return about how many columns a candidate returns: among equals, the narrowest wins."""
        blend = candidate.blend
        if candidate.n_components or blend is None:
            return candidate.n_components or np.inf
        return np.inf if blend.full_rank else self.data.n_strata - 1 + bool(blend.offset)


def _shared_products(candidate: Candidate) -> Hashable:
    """Return what the candidates that share their products have in common."""
    return candidate.features, factorization_of(candidate), candidate.reg


def _at_offset(candidate: Candidate, offset: float) -> Candidate:
    """Return a blend's candidate with another offset."""
    assert candidate.blend is not None
    return candidate._replace(blend=candidate.blend._replace(offset=offset))
