"""Validation that stops spending folds on candidates once they are far behind."""

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

from .folds import Fold
from .progress import track

C = TypeVar("C", bound=Hashable)

# After n cases, a share CASES_TO_CUT / n of the families stays in the race.
CASES_TO_CUT = 120
MIN_FAMILIES = 3
SAME_SCORE = 1e-6


class Result(NamedTuple, Generic[C]):
    candidate: C
    score: float  # mean over the cases of its folds
    n_folds: int


def race(
    candidates: Sequence[C],
    folds: list[Fold],
    evaluate: Callable[[Fold, list[C]], dict[C, float]],
    family: Callable[[C], Hashable],
) -> list[Result[C]]:
    """Score the candidates, and return them best first. The earlier candidate wins a tie.

    A family shares its costly work, so it stays or leaves as a whole. A candidate that
    ``evaluate`` leaves out scores nothing on that fold.
    """
    totals, results = dict.fromkeys(candidates, 0.0), {}
    alive, cases = list(totals), 0
    n_families = len({family(candidate) for candidate in candidates})
    for n_folds, fold in enumerate(track(folds, "validation"), start=1):
        scores = evaluate(fold, alive)
        cases += fold.judge.size
        for candidate in alive:
            totals[candidate] += scores.get(candidate, 0.0) * fold.judge.size
            results[candidate] = Result(candidate, totals[candidate] / cases, n_folds)
        leaders = dict.fromkeys(map(family, sorted(alive, key=lambda c: -_coarse(results[c]))))
        kept = set(list(leaders)[: max(n_families * CASES_TO_CUT // cases, MIN_FAMILIES)])
        alive = [candidate for candidate in alive if family(candidate) in kept]
    return sorted(results.values(), key=lambda result: (-result.n_folds, -_coarse(result)))


def _coarse(result: Result[C]) -> int:
    return round(result.score / SAME_SCORE)
