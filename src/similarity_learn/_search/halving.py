"""Successive halving: validation that stops spending folds on candidates that are far behind."""

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from .._utils.arrays import Array
from .._utils.reporting import track


class HeldOut(Protocol):
    """A fold, of which only the size matters here."""

    @property
    def n_cases(self) -> int:
        """How many queries or pairs its scores average."""


C = TypeVar("C", bound=Hashable)
T_co = TypeVar("T_co", covariant=True)
F = TypeVar("F", bound=HeldOut)

# The families halve every few folds, and sooner where the folds are large, since their scores are
# then sure sooner: after n cases, a share of at most CASES_TO_CUT / n stays.
FOLDS_TO_HALVE = 2
CASES_TO_CUT = 80
MIN_FAMILIES = 2
# Standard errors. Candidates err on mostly the same cases, so their difference is surer than that.
CLEAR_LEAD = 1.5
SAME_SCORE = 1e-6  # smaller differences are rounding


class Result(NamedTuple, Generic[T_co]):
    """How one candidate did."""

    candidate: T_co
    score: float  # mean over the cases of its folds
    n_folds: int


def standard_error(score: float, n_cases: float) -> float:
    """Return that of a share of won cases. One more win and loss keep it above zero."""
    share = (score * n_cases + 1) / (n_cases + 2)
    return float(np.sqrt(share * (1 - share) / n_cases))


def successive_halving(
    candidates: Sequence[C],
    folds: list[F],
    evaluate: Callable[[F, list[C]], dict[C, float]],
    family: Callable[[C], Hashable],
    size: Callable[[C], float] = lambda candidate: 0,
    until_clear: bool = False,
) -> list[Result[C]]:
    """Score candidates, and return them best first. Of equals the smaller wins, then the earlier.

    A family shares its costly work, so it stays or leaves as a whole. A candidate that
    ``evaluate`` leaves out scores nothing on that fold. With ``until_clear`` only the best
    family is wanted, and the folds end as soon as it is clearly ahead. The first family, which is
    the default, then stays to the end.
    """
    totals = np.zeros(len(candidates))
    n_cases = np.zeros(len(candidates))
    n_folds = np.zeros(len(candidates), int)
    numbers: dict[Hashable, int] = {}
    families = np.array([numbers.setdefault(family(c), len(numbers)) for c in candidates])
    sizes = np.array([size(candidate) for candidate in candidates])

    def ranked(among: Array) -> Array:
        coarse = np.round(totals[among] / n_cases[among] / SAME_SCORE)
        return among[np.lexsort((sizes[among], -coarse, -n_folds[among]))]

    alive = np.arange(len(candidates))
    for done, fold in enumerate(track(folds, "validation"), start=1):
        running = [candidates[index] for index in alive.tolist()]
        scores = evaluate(fold, running)
        totals[alive] += fold.n_cases * np.array([scores.get(c, 0.0) for c in running])
        n_cases[alive] += fold.n_cases
        n_folds[alive] += 1
        share = min(CASES_TO_CUT / n_cases.max(), 0.5 ** (done // FOLDS_TO_HALVE))
        n_staying = max(int(share * len(numbers)), MIN_FAMILIES)
        leaders = list(dict.fromkeys(families[ranked(alive)].tolist()))
        if until_clear:
            means = totals[alive] / n_cases[alive]
            is_close = means >= means.max() - CLEAR_LEAD * standard_error(
                means.max(), n_cases.max()
            )
            leaders = leaders[: len(np.unique(families[alive][is_close]))]
            n_staying = max(len(numbers) // 2 ** (done // FOLDS_TO_HALVE), MIN_FAMILIES)
            if len(leaders) == 1:
                break
        staying = leaders[:n_staying] + [0] * until_clear
        alive = alive[np.isin(families[alive], staying)]
    order = ranked(np.arange(len(candidates)))
    return [Result(candidates[i], float(totals[i] / n_cases[i]), int(n_folds[i])) for i in order]
