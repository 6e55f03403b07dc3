"""The scores of candidates on the folds, with one factorisation for all that can share it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TypeVar

import numpy as np

from .._closed_form.problem import Candidate, Problem, Solution, auto_limit, blend_columns, solve
from .._features.space import FeatureMap, FeatureParams
from .._supervision.scorers import Scorer, score_embedding, scoring_dtype
from .._utils.arrays import Array
from .folds import Fold

MAX_KEPT_ENTRIES = 10_000_000  # of the validation rows' coordinates that later stages reuse
# With more columns than this, the one that an offset takes over hardly matters.
FEW_COLUMNS = 32

T = TypeVar("T")


@dataclass(frozen=True)
class Evaluator:
    """Scores candidates, and remembers what a later stage would compute again."""

    feature_map: FeatureMap
    _scores: dict[tuple[Fold, Candidate], float] = field(default_factory=dict)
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
        if not missing:
            return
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

    def estimate(self, fold: Fold, candidates: list[Candidate]) -> dict[Candidate, float]:
        """Score candidates with all their columns, and any offset in a column of its own."""
        new = [candidate for candidate in candidates if (fold, candidate) not in self._scores]
        by_features = _grouped(new, attrgetter("features"))
        for features, problem, F_val in self.problems(fold, list(by_features)):
            for (solver, _), group in _grouped(by_features[features], factorization_of).items():
                score = _score_blends if solver == "blend" else _score_paper
                for candidate, value in score(problem, F_val, fold.scorer, group):
                    self._scores[fold, candidate] = value
        return {candidate: self._scores.get((fold, candidate), 0.0) for candidate in candidates}

    def evaluate(self, fold: Fold, candidates: list[Candidate]) -> dict[Candidate, float]:
        """Score candidates as ``fit`` would return them, if they can be solved."""
        scores = {}
        by_features = _grouped(candidates, attrgetter("features"))
        for features, problem, F_val in self.problems(fold, list(by_features)):
            whole = []
            for candidate in by_features[features]:
                if not _needs_own_solve(problem, candidate):
                    whole.append(candidate)
                elif _has_enough_columns(problem, candidate):
                    scores[candidate] = score_solution(fold, F_val, solve(problem, candidate))
            # While it is scored, the space is at hand even if it is too large to keep.
            was_kept = (fold, features) in self._problems
            self._problems[fold, features] = (problem, F_val)
            scores |= self.estimate(fold, whole)
            if not was_kept:
                del self._problems[fold, features]
        return scores


def score_solution(fold: Fold, F_val: Array, solution: Solution) -> float:
    """Score a solution on the coordinates F_val (n_val, rank) of a fold's validation rows."""
    F_val, unseen = np.hsplit(F_val, [len(solution.W)])
    Z = F_val @ solution.W + solution.offset
    return score_embedding(fold.scorer, np.hstack([Z, solution.unseen_gain * unseen]))


def factorization_of(candidate: Candidate) -> tuple[str, int | None]:
    """Return what candidates in one feature space must agree on to share a factorisation."""
    return candidate.solver, candidate.blend.n_neighbors if candidate.blend else None


def _needs_own_solve(problem: Problem, candidate: Candidate) -> bool:
    """Whether a blend loses columns that matter: to n_components, to "auto", or to its offset."""
    blend = candidate.blend
    basis = problem.space.basis
    if blend is None:
        return False
    n_discriminant = min(problem.space.data.n_strata, basis.rank)
    n_columns = basis.rank if blend.full_rank else n_discriminant
    is_cut = not candidate.features.keep_unseen and n_columns > auto_limit(
        basis, 0 if blend.full_rank else n_discriminant
    )
    return bool(candidate.n_components or is_cut or (blend.offset and basis.rank <= FEW_COLUMNS))


def _has_enough_columns(problem: Problem, candidate: Candidate) -> bool:
    """Whether a blend has the columns that were asked for, or two if none were."""
    assert candidate.blend is not None
    if candidate.blend.full_rank:
        return True
    rank = problem.space.basis.rank
    terms = problem.factorize(candidate.blend.n_neighbors).terms(candidate.reg)
    n_columns = blend_columns(candidate.blend, terms.n_separating, rank)
    return n_columns >= min(candidate.n_components or 2, rank)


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
    rank = problem.space.basis.rank
    if problem.space.fixed.auto_components and rank < len(problem.space.basis.mean):
        # The rows limit the rank. More columns than that were not validated, nor fit fewer rows.
        candidates = [c for c in candidates if (c.n_components or 0) <= max(rank, 2)]
    for reg, group in _grouped(candidates, attrgetter("reg")).items():
        # A longer solution starts with the shorter ones.
        longest = max(candidate.n_components or 0 for candidate in group)
        Z = F_val @ problem.solve_paper(group[0].solver, reg, min(longest, rank))[1]
        for candidate in group:
            yield candidate, score_embedding(scorer, Z[:, : candidate.n_components])


def _score_blends(
    problem: Problem, F_val: Array, scorer: Scorer, candidates: list[Candidate]
) -> Iterator[tuple[Candidate, float]]:
    """Score blends of one factorisation, from the products of the metrics that they mix."""
    basis = problem.space.basis
    factorization = problem.factorize(factorization_of(candidates[0])[1])
    F_val, unseen = np.hsplit(F_val, [basis.rank])
    dtype = scoring_dtype(scorer, len(F_val))
    unit = np.sqrt(basis.S_e.sum() / basis.weight)  # keeps float32 in range
    gain = unit * np.sqrt(basis.weight)
    turned = (F_val / unit).astype(dtype)
    if factorization.axes is not None:
        turned = turned @ factorization.axes.astype(dtype)
    identity = scorer.products(turned)
    ones: Array = np.ones((), dtype)
    constant = np.broadcast_to(ones, identity[0].shape), np.broadcast_to(ones, len(turned))
    outside = [scorer.products((unseen / unit).astype(dtype))] if unseen.size else []
    for reg, group in _grouped(candidates, attrgetter("reg")).items():
        terms = factorization.terms(reg)
        blends = {
            candidate: blend
            for candidate in group
            if (blend := candidate.blend)
            and blend_columns(blend, terms.n_separating, basis.rank) >= min(2, basis.rank)
        }
        if not blends:
            continue
        separated = turned @ (gain * terms.V).astype(dtype)
        metrics = [  # in the order of ``Blend.weights``, then the offset and what is unseen
            scorer.products(separated),
            scorer.products(separated * np.sqrt(terms.shares).astype(dtype)),
            scorer.products(turned * (gain * terms.whitening).astype(dtype)),
            identity,
            constant,
            *outside,
        ]
        weights = np.array([blend.weights for blend in blends.values()])
        mixtures = weights @ terms.units * np.array([1 / basis.weight] * 3 + [unit**2])
        offsets = np.array([blend.offset for blend in blends.values()])
        mixtures = np.column_stack([mixtures, offsets**2 * weights.sum(axis=1)])
        if outside:
            mixtures = np.column_stack([mixtures, terms.unseen_weight(weights) * unit**2])
        yield from zip(blends, scorer.score(metrics, mixtures.astype(dtype)).tolist(), strict=True)
