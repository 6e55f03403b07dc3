"""Checks of the estimators' parameters, with errors that say what would be accepted.

Where a check takes ``also``, it accepts those words too, and returns None for them.
"""

from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import TypeVar, overload

import numpy as np
from sklearn.utils import check_random_state

from similarity_learn._shared.types import RandomStateLike

F = TypeVar("F", bound=Callable[..., object])
Words = Collection[str | None]


def is_auto(value: object) -> bool:
    """Whether a value, which may be an array, is the word "auto"."""
    return isinstance(value, str) and value == "auto"


def is_among(value: object, words: Words) -> bool:
    return (value is None or isinstance(value, str)) and value in words


def refusal(name: str, value: object, expected: str, also: Words = ()) -> ValueError:
    accepted = " or ".join(filter(None, [expected, ", ".join(map(repr, also))]))
    return ValueError(f"{name} must be {accepted}; got {value!r}.")


def choice(name: str, value: object, words: Collection[str], otherwise: str = "") -> str:
    """Return one of the words. ``otherwise`` names what else the caller has accepted."""
    if isinstance(value, str) and value in words:
        return value
    raise refusal(name, value, f"one of {', '.join(map(repr, words))}{otherwise}")


def choice_or_callable(name: str, value: str | F, words: Collection[str]) -> str | F:
    """Return one of the words, or a callable."""
    return value if callable(value) else choice(name, value, words, ", or a callable")


@overload
def integer(name: str, value: object, *, least: int = 1) -> int: ...
@overload
def integer(name: str, value: object, *, least: int = 1, also: Words) -> int | None: ...
def integer(name: str, value: object, *, least: int = 1, also: Words = ()) -> int | None:
    """Return a Python int."""
    if is_among(value, also):
        return None
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise refusal(name, value, f"an integer of at least {least}", also)
    return int(value)


@overload
def number(name: str, value: object, *, positive: bool = False, most: float = np.inf) -> float: ...
@overload
def number(
    name: str, value: object, *, positive: bool = False, most: float = np.inf, also: Words
) -> float | None: ...
def number(
    name: str, value: object, *, positive: bool = False, most: float = np.inf, also: Words = ()
) -> float | None:
    """Return a finite float that is not negative."""
    if is_among(value, also):
        return None
    result = float(value) if isinstance(value, Real) and not isinstance(value, bool) else np.nan
    if not (np.isfinite(result) and 0 <= result <= most) or (positive and result == 0):
        expected = "a number above 0" if positive else "a number of at least 0"
        if most < np.inf:
            expected += f" and at most {most:g}"
        raise refusal(name, value, expected, also)
    return result


@overload
def flag(name: str, value: object) -> bool: ...
@overload
def flag(name: str, value: object, *, also: Words) -> bool | None: ...
def flag(name: str, value: object, *, also: Words = ()) -> bool | None:
    """Return a bool."""
    if is_among(value, also):
        return None
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        raise refusal(name, value, "True or False", also)
    return bool(value)


@overload
def fraction(name: str, value: object) -> float: ...
@overload
def fraction(name: str, value: object, *, also: Words) -> float | None: ...
def fraction(name: str, value: object, *, also: Words = ()) -> float | None:
    """Return a number strictly between 0 and 1."""
    if is_among(value, also):
        return None
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise refusal(name, value, "a share between 0 and 1, such as 0.05 for 5%", also)
    return float(value)


def n_neighbors(value: object, available: int) -> int:
    """Return a number of neighbours that the rows can supply."""
    k = integer("n_neighbors", value)
    if k > available:
        raise ValueError(
            f"n_neighbors={k} exceeds the training rows on offer, n_samples={available}. Lower it."
        )
    return k


def is_fold_count(cv: object) -> bool:
    """Whether ``cv`` leaves the making of the folds to us."""
    return cv is None or isinstance(cv, Integral)


def seed(random_state: RandomStateLike) -> int:
    """Return the one number that seeds everything in a fit."""
    if isinstance(random_state, int | np.integer):
        return integer("random_state", random_state, least=0) % 2**32
    return int(check_random_state(random_state).randint(2**31))
