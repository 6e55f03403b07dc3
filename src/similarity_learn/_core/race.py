"""Validation that stops spending folds on candidates once they are far behind."""

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from .arrays import Array
from .folds import Fold
from .progress import track

C = TypeVar("C", bound=Hashable)

# The families in the race halve every few folds, and sooner where the folds are large:
# after n cases, a share of at most CASES_TO_CUT / n stays.
FOLDS_TO_HALVE = 3
CASES_TO_CUT = 80
MIN_FAMILIES = 2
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
    totals, cases, counts = np.zeros((3, len(candidates)))
    numbers: dict[Hashable, int] = {}
    families = np.array([numbers.setdefault(family(c), len(numbers)) for c in candidates])
    alive = np.arange(len(candidates))

    def ranked(among: Array) -> Array:
        coarse = np.round(totals[among] / cases[among] / SAME_SCORE)
        return among[np.lexsort((-coarse, -counts[among]))]

    for n_folds, fold in enumerate(track(folds, "validation"), start=1):
        running = [candidates[index] for index in alive.tolist()]
        scores = evaluate(fold, running)
        totals[alive] += fold.judge.size * np.array([scores.get(c, 0.0) for c in running])
        cases[alive] += fold.judge.size
        counts[alive] += 1
        share = min(CASES_TO_CUT / cases.max(), 0.5 ** (n_folds // FOLDS_TO_HALVE))
        leaders = list(dict.fromkeys(families[ranked(alive)].tolist()))
        alive = alive[
            np.isin(families[alive], leaders[: max(int(share * len(numbers)), MIN_FAMILIES)])
        ]
    order = ranked(np.arange(len(candidates)))
    return [Result(candidates[i], float(totals[i] / cases[i]), int(counts[i])) for i in order]
