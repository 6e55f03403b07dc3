"""The one search, in stages: gamma, a shortlist, the closed form, and the loss that refines it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from .._closed_form.problem import Candidate, Problem, Solution, solve
from .._data.dataset import Dataset
from .._features.space import FeatureMap
from .._refine.lbfgs import Loss, StopRule, refine
from .._supervision.scorers import score_embedding
from .candidates import SearchSpace
from .evaluate import evaluate, factorization_of
from .folds import CVConfig, Fold, make_folds
from .halving import Result, successive_halving

SHORTLIST = 3  # blends that are validated narrow, each at the cost of an eigendecomposition
SMALL_FOLD = 600  # rows; up to here, factorisations are cheap enough to try gamma on each scaling
NO_STEPS = StopRule(max_iter=0, tol=0.0)

# The results of each stage, best first
Stages = dict[str, list[Result[Candidate]] | list[Result[Loss]]]


@dataclass(frozen=True)
class Config:
    """A learner's parameters, checked and parsed: all that one fit needs beside the data."""

    feature_map: FeatureMap
    search_space: SearchSpace
    cv: CVConfig
    solve: Callable[[Problem, Candidate], Solution] = solve
    stop: StopRule = NO_STEPS  # of the refinement


def search(config: Config, data: Dataset) -> tuple[Candidate, Loss | None, Stages]:
    """Return the best closed form, the loss to refine it with, and the scores behind both."""
    search_space = config.search_space
    folds = make_folds(data, config.cv) if search_space.is_open else []
    stages: Stages = {}

    def best_first(
        stage: str, candidates: list[Candidate], family: Callable[[Candidate], Hashable] = _family
    ) -> list[Candidate]:
        """Run one stage, and record its scores."""
        if len(candidates) < 2 or not folds:
            return candidates
        scores_of = partial(evaluate, config.feature_map)
        stages[stage] = results = successive_halving(candidates, folds, scores_of, family)
        return [result.candidate for result in results]

    features = search_space.all_features
    if search_space.has_several_gammas:
        coarse = _gamma_candidates(search_space, folds, data.n_strata)
        features = search_space.at_gamma_of(
            best_first("gamma", coarse, attrgetter("features"))[0].features
        )

    candidates = search_space.candidates(features, data.n_strata)
    if costly := [candidate for candidate in candidates if _is_costly(candidate)]:
        # They are ranked with all their columns first, where that is cheap.
        best_wide = best_first("shortlist", _unnarrowed(costly))[:SHORTLIST]
        shortlist = [c._replace(n_components=search_space.n_components) for c in best_wide]
        candidates = shortlist + [c for c in candidates if not _is_costly(c)]
    best = best_first("final", candidates)[0]

    losses = list(search_space.losses)
    if len(losses) > 1 and folds:
        scores_of = partial(_evaluate_losses, config, best)
        stages["tether"] = results = successive_halving(losses, folds, scores_of, family=id)
        losses = [result.candidate for result in results]
    best = best._replace(reg=best.reg * search_space.reg_factor)
    return best, losses[0] if losses else None, stages


def _gamma_candidates(
    search_space: SearchSpace, folds: list[Fold], n_classes: int
) -> list[Candidate]:
    """Return a coarse grid at every gamma; on large folds, for one scaling of the features."""
    small = bool(folds) and len(folds[0].train) <= SMALL_FOLD
    features = search_space.all_features if small else search_space.features[0]
    candidates = search_space.candidates(features, n_classes, coarse=True)
    cheap = [candidate for candidate in candidates if not _is_costly(candidate)]
    if cheap and (search_space.n_components or 0) < n_classes:
        return cheap
    return _unnarrowed(candidates)


def _is_costly(candidate: Candidate) -> bool:
    """Whether it narrows a blend of full rank, which takes an eigendecomposition of its own."""
    return bool(candidate.n_components and candidate.blend and candidate.blend.full_rank)


def _unnarrowed(candidates: list[Candidate]) -> list[Candidate]:
    """Lift the blends' bound on n_components."""
    return [c._replace(n_components=None) if c.blend else c for c in candidates]


def _family(candidate: Candidate) -> Hashable:
    """Return what the candidates that share their products have in common."""
    return candidate.features, factorization_of(candidate), candidate.reg


def _evaluate_losses(
    config: Config, candidate: Candidate, fold: Fold, losses: list[Loss]
) -> dict[Loss, float]:
    """Solve the candidate on one fold, and score its refinement under each loss."""
    scores = {}
    spaces = config.feature_map.fit_fold(fold.train, fold.X_val, [candidate.features])
    for _, space, F_val in spaces:
        start = config.solve(Problem(space, on_fold=True), candidate)
        for loss in losses:
            W = refine(space, start, loss, config.stop).W
            scores[loss] = score_embedding(fold.scorer, F_val @ W)
    return scores
