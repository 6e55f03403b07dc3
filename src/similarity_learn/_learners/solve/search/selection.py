"""The one rule by which anything is chosen: the best held-out score, less its penalty.

Folds are spent only while there is doubt. After each, what is clearly behind leaves, and so does
the worse half of the rest (successive halving).
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from similarity_learn._shared.arrays import Array
from similarity_learn._shared.reporting import track
from similarity_learn._shared.splits import HeldOut

FOLDS_TO_HALVE = 2
CASES_TO_CUT = 80  # large folds are sure sooner: after n cases, a share of at most 80 / n stays
# Standard errors. Candidates err on mostly the same cases, so their difference is surer than that.
CLEAR_LEAD = 1.5
SAME_SCORE = 1e-6  # smaller differences are rounding


S = TypeVar("S", bound=Hashable)
S_co = TypeVar("S_co", covariant=True)
F = TypeVar("F", bound=HeldOut)


class Candidate(NamedTuple, Generic[S_co]):
    """Settings that may be chosen."""

    settings: S_co
    penalty: float = 0.0  # in standard errors: the lead that it needs, as a smaller one is luck


class Result(NamedTuple, Generic[S_co]):
    """How one candidate did."""

    settings: S_co
    score: float  # the mean over the cases of its folds
    penalty: float  # in units of the score
    n_folds: int


def standard_error(score: float, n_cases: float) -> float:
    """Return that of a share of won cases. One more win and loss keep it above zero."""
    share = (score * n_cases + 1) / (n_cases + 2)
    return float(np.sqrt(share * (1 - share) / n_cases))


def select(
    candidates: Sequence[Candidate[S]],
    folds: Sequence[F],
    evaluate: Callable[[F, list[S]], Mapping[S, float]],
    family: Callable[[S], Hashable] = lambda settings: settings,
) -> list[Result[S]]:
    """Score candidates, and return them best first. Of equals the earlier wins.

    A ``family`` is the part of the settings that is to be chosen. Its members stay or leave
    together, and the folds end when one family is left. A candidate that ``evaluate`` leaves out
    scores nothing on that fold.
    """
    settings = [candidate.settings for candidate in candidates]
    penalties = np.array([candidate.penalty for candidate in candidates])
    numbers: dict[Hashable, int] = {}
    families = np.array([numbers.setdefault(family(each), len(numbers)) for each in settings])
    totals, scores, deductions, n_folds = np.zeros((4, len(candidates)))

    def ranked(among: Array) -> Array:
        merits = np.round((scores - deductions)[among] / SAME_SCORE)
        return among[np.lexsort((-merits, -n_folds[among]))]

    alive = np.arange(len(candidates))
    n_cases = 0
    for done, fold in enumerate(track(folds, "validation"), start=1):
        found = evaluate(fold, [settings[index] for index in alive])
        totals[alive] += [fold.n_cases * found.get(settings[index], 0.0) for index in alive]
        n_cases += fold.n_cases
        n_folds[alive] = done
        scores[alive] = np.minimum(totals[alive] / n_cases, 1)  # rounding may pass it
        error = standard_error(scores[alive].max(), n_cases)
        deductions[alive] = penalties[alive] * error

        merits = scores - deductions
        close = alive[merits[alive] >= merits[alive].max() - CLEAR_LEAD * error]
        share = min(CASES_TO_CUT / n_cases, 0.5 ** (done // FOLDS_TO_HALVE))
        leaders = list(dict.fromkeys(families[ranked(close)]))[: max(int(share * len(numbers)), 2)]
        alive = alive[np.isin(families[alive], leaders)]
        if len(leaders) == 1:
            break
    return [
        Result(settings[index], float(scores[index]), float(deductions[index]), int(n_folds[index]))
        for index in ranked(np.arange(len(candidates)))
    ]


class _Pooled(NamedTuple):
    n_cases: int


def best_of(candidates: Sequence[Candidate[S]], scores: Mapping[S, float], n_cases: int) -> S:
    """Apply the rule to scores that were already measured, on so many cases."""
    return select(candidates, [_Pooled(n_cases)], lambda fold, settings: scores)[0].settings
