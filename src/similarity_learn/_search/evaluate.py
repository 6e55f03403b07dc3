"""The scores of candidates on one fold, with one factorisation for all that can share it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import TypeVar

import numpy as np

from .._closed_form.problem import Candidate, Problem
from .._features.space import FeatureMap
from .._supervision.scorers import Scorer, score_embedding
from .._utils.arrays import Array
from .folds import Fold

SINGLE_PRECISION_ENTRIES = 200_000  # of the validation rows; beyond, scoring is most of the time

T = TypeVar("T")


def factorization_of(candidate: Candidate) -> tuple[str, int | None]:
    """Return what candidates in one feature space must agree on to share a factorisation."""
    return candidate.solver, candidate.blend.n_neighbors if candidate.blend else None


def evaluate(
    feature_map: FeatureMap, fold: Fold, candidates: list[Candidate]
) -> dict[Candidate, float]:
    """Score the candidates. One that cannot be solved on this fold is left out."""
    scores: dict[Candidate, float] = {}
    by_features = _grouped(candidates, attrgetter("features"))
    for features, space, F_val in feature_map.fit_fold(fold.train, fold.X_val, list(by_features)):
        problem = Problem(space, on_fold=True)
        for (solver, _), group in _grouped(by_features[features], factorization_of).items():
            score = _score_blends if solver == "blend" else _score_paper
            scores.update(score(problem, F_val, fold.scorer, group))
    return scores


def _grouped(
    candidates: Iterable[Candidate], key: Callable[[Candidate], T]
) -> dict[T, list[Candidate]]:
    """Group candidates by a key, in their order."""
    groups = defaultdict(list)
    for candidate in candidates:
        groups[key(candidate)].append(candidate)
    return groups


def _score_paper(
    problem: Problem, F_val: Array, scorer: Scorer, candidates: list[Candidate]
) -> Iterator[tuple[Candidate, float]]:
    """Score one solver of the paper on the coordinates F_val (n_val, rank)."""
    for reg, group in _grouped(candidates, attrgetter("reg")).items():
        # A longer solution starts with the shorter ones.
        longest = max(candidate.n_components or 0 for candidate in group)
        W = problem.solve_paper(group[0].solver, reg, min(longest, problem.space.basis.rank))[1]
        Z = F_val @ W
        for candidate in group:
            yield candidate, score_embedding(scorer, Z[:, : candidate.n_components])


def _score_blends(
    problem: Problem, F_val: Array, scorer: Scorer, candidates: list[Candidate]
) -> Iterator[tuple[Candidate, float]]:
    """Score blends of one factorisation and one n_components on the coordinates F_val."""
    basis = problem.space.basis
    factorization = problem.factorize(factorization_of(candidates[0])[1])
    n_components = candidates[0].n_components
    needed = min(n_components or 2, basis.rank)
    if n_components is None:
        turned = F_val if factorization.axes is None else F_val @ factorization.axes
        dtype = np.float32 if F_val.size > SINGLE_PRECISION_ENTRIES else np.float64
        unit = np.sqrt(basis.S_e.sum() / basis.weight)  # keeps float32 in range
        turned = (turned / unit).astype(dtype)
        identity = scorer.products(turned)
    for reg, group in _grouped(candidates, attrgetter("reg")).items():
        terms = factorization.terms(reg)
        blends = {
            candidate: candidate.blend
            for candidate in group
            if candidate.blend and (candidate.blend.full_rank or terms.n_separating >= needed)
        }
        if n_components is not None:  # each narrowed blend has axes of its own
            for candidate, blend in blends.items():
                W = factorization.solve(terms, blend)[1][:, :n_components]
                yield candidate, score_embedding(scorer, F_val @ W)
        elif blends:
            gain = unit * np.sqrt(basis.weight)
            separated = turned @ (gain * terms.V).astype(dtype)
            metrics = [  # in the order of ``Blend.weights``
                scorer.products(separated),
                scorer.products(separated * np.sqrt(terms.shares).astype(dtype)),
                scorer.products(turned * (gain * terms.whitening).astype(dtype)),
                identity,
            ]
            mixtures = np.array([blend.weights for blend in blends.values()]) @ terms.units
            mixtures *= np.array([1 / basis.weight] * 3 + [unit**2])
            scores = scorer.score(metrics, mixtures.astype(dtype))
            yield from zip(blends, scores.tolist(), strict=True)
