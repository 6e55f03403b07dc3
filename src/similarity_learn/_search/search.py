"""The one search. It settles one thing at a time, each stage starting from the best so far:

    scaling → gamma → coarse → shortlist → final → refinement

A stage with nothing to choose is skipped.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import TypeVar

import numpy as np

from .._closed_form.problem import WIDENING_SHARE, Candidate, Problem, Solution, solve
from .._data.dataset import Dataset
from .._features.scaling import distinct_scalings
from .._features.space import FeatureMap, FeatureParams
from .._refine.lbfgs import Loss
from .candidates import IDENTITY, USUAL_REGS, SearchSpace
from .evaluate import Evaluator, factorization_of, score_solution
from .folds import N_FOLDS, CVConfig, Fold, make_folds
from .halving import SAME_SCORE, Result, standard_error, successive_halving

SHORTLIST = 3  # blends that reach the final stage, where each may cost an eigendecomposition
# Some candidates' small wins are mostly luck, so their scores are lowered by this many standard
# errors. Relevance overfits most, and an unusual ridge least.
RISKY = 0.5
RELEVANCE = 1.5
UNUSUAL_RIDGE = 0.15
# Each feature space and each refinement costs as much as a whole grid of blends. They are judged
# on folds up to this many cases, and on no repeat of the folds.
COSTLY_CASES = 450
FEW_AXES = 100  # of a kernel, by which its gamma is judged where no class will be met again
TETHER_CASES = 150
REFINE_CASES = 30  # one fold, unless the data is tiny: it only has to show a clear loss

C = TypeVar("C", bound=Candidate | Loss | None)

# The results of each stage, best first
Stages = dict[str, Sequence[Result[Candidate | Loss | None]]]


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
    best = run.choose_closed_form(run.choose_coarse(features))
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

    def _folds_up_to(self, n_cases: float) -> list[Fold]:
        """Return the first folds that hold out so many cases, and no repeat; or the user's own."""
        if self.config.cv.n_folds or self.config.cv.splits:
            return self.folds
        so_far = np.cumsum([fold.n_cases for fold in self.folds[:N_FOLDS]])
        return self.folds[: min(int(np.searchsorted(so_far, n_cases)) + 1, N_FOLDS)]

    @cached_property
    def evaluator(self) -> Evaluator:
        """What all stages score with."""
        return Evaluator(self.config.feature_map)

    def choose_features(self) -> FeatureParams:
        """Settle the factors for the features, then the kernel and its gamma."""
        feature_map = self.config.feature_map
        data = self.data
        space = self.config.search_space
        n_axes = self._axes_to_judge_features()
        best, *others = (
            feature_map.first_choice(data, scaling)._replace(
                n_axes=n_axes, keep_unseen=space.keep_unseen
            )
            for scaling in distinct_scalings(data, space.scalings)
        )
        first = best.standardize

        def handicap(candidate: Candidate) -> float:
            features = candidate.features
            return max(
                RISKY * (features.standardize != first), RELEVANCE * bool(features.relevance)
            )

        options = feature_map.scaled_variants(data, best) + others
        if results := self._rank_features("scaling", options):
            best = self._handicapped("scaling", results, handicap)[0].candidate.features
        if results := self._rank_features("gamma", feature_map.gamma_variants(data, best)):
            best = results[0].candidate.features
        best = best._replace(n_axes=space.n_axes)
        self.evaluator.keep_only(best)
        return best

    def _axes_to_judge_features(self) -> int | None:
        """Return how many principal axes, beside the discriminant, show which features are best."""
        data = self.data
        meets_new_classes = self.config.cv.unseen_classes or data.groups is not None
        n_axes = 0 if data.supervision.judges_all_pairs and not meets_new_classes else FEW_AXES
        space = self.config.search_space
        if space.searches_blend and self.config.feature_map.can_sketch(data, n_axes):
            return n_axes
        return space.n_axes

    def _rank_features(self, stage: str, options: list[FeatureParams]) -> list[Result[Candidate]]:
        """Judge each option by a coarse grid. There are no results if there is no choice."""
        if len(options) == 1 or not self.folds:
            return []
        space = self.config.search_space
        grid = [c for features in options for c in space.coarse_grid(features, self.data.n_strata)]
        return self._run(stage, grid, self.evaluator.estimate, attrgetter("features"))

    def _handicapped(
        self, stage: str, results: list[Result[C]], handicap: Callable[[C], float]
    ) -> list[Result[C]]:
        """Lower each score by its handicap in standard errors, and record the stage's new order."""
        best = results[0]
        if best.score < 1 - SAME_SCORE:  # a perfect score needs no caution
            n_scored = sum(fold.n_cases for fold in self.folds[: best.n_folds])
            unit = standard_error(best.score, min(n_scored, len(self.data.deduplicate())))
            results = [r._replace(score=r.score - unit * handicap(r.candidate)) for r in results]
            results.sort(key=lambda r: (-r.n_folds, -round(r.score / SAME_SCORE)))
        self.stages[stage] = results
        return results

    def choose_coarse(self, features: FeatureParams) -> Candidate:
        """Settle the offset and the range of ridges at which the whole grid of blends is tried."""
        space = self.config.search_space
        grid = space.coarse_grid(features, self.data.n_strata)
        if space.solvers[0] != "blend" or len(grid) == 1 or not self.folds:
            return grid[0]
        return self._run("coarse", grid, self.evaluator.estimate, _ridge_and_offset)[0].candidate

    def choose_closed_form(self, coarse: Candidate) -> Candidate:
        """Shortlist blends with all their columns, and judge them as they would be returned."""
        space = self.config.search_space
        blends = space.blend_grid(coarse)
        finalists = blends[:1]
        if len(blends) > 1 and self.folds:
            ranked = [r.candidate for r in self._run("shortlist", blends, self.evaluator.estimate)]
            finalists = ranked[:SHORTLIST]
            if space.searches_blend:
                finalists += [_at_offset(ranked[0], offset) for offset in space.offsets]
                finalists += self._untouched(coarse)
                finalists += [c for c in ranked if not self._risk(c)][:1]
            if space.searches_blend and space.n_components:
                # Narrowed, the discriminant alone may beat blends that were better whole.
                narrow = [c for c in ranked if c.blend and not c.blend.full_rank]
                finalists += narrow[:SHORTLIST]
                if space.n_components >= self.data.n_strata:
                    finalists += [_widened(c) for c in narrow[:1]]
                finalists += [_at_offset(c, 0.0) for c in finalists]
        finalists = [c._replace(n_components=space.n_components) for c in finalists]
        reg = finalists[0].reg if finalists else coarse.reg
        finalists += space.paper_grid(coarse.features, self.data.n_strata, reg)
        finalists = list(dict.fromkeys(finalists))
        if (len(finalists) == 1 and "shortlist" not in self.stages) or not self.folds:
            return finalists[0]
        results = successive_halving(
            finalists, self.folds, self.evaluator.evaluate, lambda c: None, self._n_columns
        )
        return self._handicapped("final", results, self._risk)[0].candidate

    def _risk(self, candidate: Candidate) -> float:
        """Return a finalist's handicap. Blends at a usual ridge have none."""
        if not self.config.search_space.searches_blend:
            return 0.0
        blend = candidate.blend
        # Two classes part in one column, where all margins are wide, right or wrong.
        if blend is None or not (blend.full_rank or self.data.n_strata > 2):
            return RISKY
        return UNUSUAL_RIDGE * (candidate.reg not in USUAL_REGS)

    def _untouched(self, coarse: Candidate) -> list[Candidate]:
        """Return the candidates that learn no metric: on the chosen features, and unscaled.

        The unscaled ones were tried with the scalings, and return only if they came close there.
        """
        untouched = [coarse._replace(blend=IDENTITY)]
        results = [r for r in self.stages.get("scaling", []) if isinstance(r.candidate, Candidate)]
        for candidate, score, n_folds in results:
            assert isinstance(candidate, Candidate)
            if candidate.blend == IDENTITY and not candidate.features.standardize:
                margin = standard_error(results[0].score, len(self.data.deduplicate()))
                if n_folds == results[0].n_folds and score > results[0].score - margin:
                    n_axes = coarse.features.n_axes
                    features = candidate.features._replace(n_axes=n_axes)
                    untouched.append(untouched[0]._replace(features=features))
                break
        return untouched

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
                    solution = start if loss is None else loss.refine(problem, start)
                    scores[loss] = score_solution(fold, F_val, solution)
            return scores

        if None not in losses:
            results = successive_halving(
                losses, self._folds_up_to(TETHER_CASES), evaluate, id, until_clear=True
            )
            self.stages["tether"] = results
            return results[0].candidate
        # The steps seldom do harm, and a fold shows less of their gain than all rows do. So they
        # are taken unless they lose clearly, or there is nothing left to gain.
        # They fit the training classes, so for new classes they must win.
        handicap = -RISKY if self.config.cv.unseen_classes else RISKY
        folds = self._folds_up_to(REFINE_CASES)
        results = successive_halving(losses, folds, evaluate, id, until_clear=True)
        return self._handicapped("refine", results, lambda loss: handicap * (loss is None))[
            0
        ].candidate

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
            self.folds if wanted is None else self._folds_up_to(COSTLY_CASES),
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


def _ridge_and_offset(candidate: Candidate) -> Hashable:
    """Return what the coarse stage settles."""
    assert candidate.blend is not None
    return candidate.reg, candidate.blend.offset


def _at_offset(candidate: Candidate, offset: float) -> Candidate:
    """Return a blend's candidate with another offset."""
    assert candidate.blend is not None
    return candidate._replace(blend=candidate.blend._replace(offset=offset))


def _widened(candidate: Candidate) -> Candidate:
    """Return a discriminant's candidate with just enough of the whitened metric for full rank."""
    assert candidate.blend is not None
    return candidate._replace(blend=candidate.blend._replace(whitened=WIDENING_SHARE))
