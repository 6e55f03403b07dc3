"""Checks of the estimators' parameters, with errors that say what would be accepted.

Where a check takes ``also``, it accepts those words too, and returns None for them.
"""

from collections.abc import Callable, Collection, Mapping
from numbers import Integral, Real
from typing import TypeVar, overload

import numpy as np
from sklearn.utils import check_random_state

from .._closed_form.blend import Blend
from .._features.scaling import Standardize
from .._graphs.graphs import GraphRule, GraphRules
from .._typing import RandomStateLike
from .._utils.reporting import warn_unused

F = TypeVar("F", bound=Callable[..., object])
Words = Collection[str | None]


def is_auto(value: object) -> bool:
    """Whether a value, which may be an array, is the word "auto"."""
    return isinstance(value, str) and value == "auto"


def _is_among(value: object, words: Words) -> bool:
    return (value is None or isinstance(value, str)) and value in words


def _refusal(name: str, value: object, expected: str, also: Words = ()) -> ValueError:
    accepted = " or ".join(filter(None, [expected, ", ".join(map(repr, also))]))
    return ValueError(f"{name} must be {accepted}; got {value!r}.")


def choice(name: str, value: object, words: Collection[str], otherwise: str = "") -> str:
    """Return one of the words. ``otherwise`` names what else the caller has accepted."""
    if isinstance(value, str) and value in words:
        return value
    raise _refusal(name, value, f"one of {', '.join(map(repr, words))}{otherwise}")


def choice_or_callable(name: str, value: str | F, words: Collection[str]) -> str | F:
    """Return one of the words, or a callable."""
    return value if callable(value) else choice(name, value, words, ", or a callable")


@overload
def integer(name: str, value: object, *, least: int = 1) -> int: ...
@overload
def integer(name: str, value: object, *, least: int = 1, also: Words) -> int | None: ...
def integer(name: str, value: object, *, least: int = 1, also: Words = ()) -> int | None:
    """Return a Python int."""
    if _is_among(value, also):
        return None
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise _refusal(name, value, f"an integer of at least {least}", also)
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
    if _is_among(value, also):
        return None
    result = float(value) if isinstance(value, Real) and not isinstance(value, bool) else np.nan
    if not (np.isfinite(result) and 0 <= result <= most) or (positive and result == 0):
        expected = "a number above 0" if positive else "a number of at least 0"
        if most < np.inf:
            expected += f" and at most {most:g}"
        raise _refusal(name, value, expected, also)
    return result


@overload
def flag(name: str, value: object) -> bool: ...
@overload
def flag(name: str, value: object, *, also: Words) -> bool | None: ...
def flag(name: str, value: object, *, also: Words = ()) -> bool | None:
    """Return a bool."""
    if _is_among(value, also):
        return None
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        raise _refusal(name, value, "True or False", also)
    return bool(value)


@overload
def share(name: str, value: object) -> float: ...
@overload
def share(name: str, value: object, *, also: Words) -> float | None: ...
def share(name: str, value: object, *, also: Words = ()) -> float | None:
    """Return a number strictly between 0 and 1."""
    if _is_among(value, also):
        return None
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise _refusal(name, value, "a share between 0 and 1, such as 0.05 for 5%", also)
    return float(value)


def n_neighbors(value: object, available: int) -> int:
    """Return a number of neighbours that the rows can supply."""
    k = integer("n_neighbors", value)
    if k > available:
        raise ValueError(
            f"n_neighbors={k} exceeds the training rows on offer, n_samples={available}. Lower it."
        )
    return k


def is_count(cv: object) -> bool:
    """Whether ``cv`` leaves the making of the folds to us."""
    return cv is None or isinstance(cv, Integral)


def standardize(value: object) -> Standardize | None:
    """Return the scaling, or None for "auto"."""
    if _is_among(value, ["unit"]):
        return "unit"
    return flag("standardize", value, also=["auto", "unit"])


def for_each_graph(name: str, value: object) -> tuple[object, object]:
    """Read one value, or an (intrinsic, penalty) pair of values."""
    if not isinstance(value, tuple | list) and np.ndim(np.asarray(value)) == 0:
        return value, value
    values = list(value) if isinstance(value, Collection) else []
    if len(values) != 2:
        raise _refusal(name, value, "one value or an (intrinsic, penalty) pair")
    return values[0], values[1]


def seed(random_state: RandomStateLike) -> int:
    """Return the one number that seeds everything in a fit."""
    if isinstance(random_state, int | np.integer):
        return integer("random_state", random_state, least=0) % 2**32
    return int(check_random_state(random_state).randint(2**31))


def pca_limit(value: object) -> float | None:
    """Return a number of axes, a share of the variance, or None."""
    if isinstance(value, Integral):
        return integer("pca_components", value)
    return number("pca_components", value, positive=True, most=1, also=[None])


def graph_rules(
    graph: object, n_neighbors: object, radius: object, weights: object, width: object
) -> GraphRules:
    """Return the rules of the intrinsic and the penalty graph."""
    sides = zip(
        for_each_graph("graph", graph),
        for_each_graph("n_neighbors", n_neighbors),
        for_each_graph("radius", radius),
        for_each_graph("weights", weights),
        for_each_graph("width", width),
        strict=True,
    )
    intrinsic, penalty = (_graph_rule(*side) for side in sides)
    for name, value, needs in (
        ("n_neighbors", n_neighbors, "graph='knn'"),
        ("radius", radius, "graph='epsilon'"),
        ("width", width, "weights='gaussian'"),
    ):
        is_used = getattr(intrinsic, name) is not None or getattr(penalty, name) is not None
        if value is not None and not is_used:
            warn_unused(name, f"it applies only to {needs}")
    return intrinsic, penalty


def _graph_rule(
    graph: object, n_neighbors: object, radius: object, weights: object, width: object
) -> GraphRule:
    """Check one graph's values, and keep those that apply to it."""
    kind = choice("graph", graph, ("global", "knn", "epsilon"))
    if not callable(weights):
        weights = choice("weights", weights, ("binary", "gaussian"), ", or a callable")
    n_neighbors = integer("n_neighbors", n_neighbors, also=[None])
    radius = number("radius", radius, positive=True, also=[None])
    width = number("width", width, positive=True, also=[None])
    return GraphRule(
        kind,
        n_neighbors=n_neighbors if kind == "knn" else None,
        radius=radius if kind == "epsilon" else None,
        weights=weights,
        width=width if weights == "gaussian" else None,
    )


def blend(value: object) -> tuple[Blend | None, int | None, bool]:
    """Return the blend, or None for "auto", with its ``n_axes`` and ``keep_unseen``."""
    if is_auto(value):
        return None, None, False
    keys = [*Blend._fields, "n_axes", "keep_unseen"]
    if not isinstance(value, Mapping) or not set(value) <= set(keys):
        raise _refusal("blend", value, f"a dict with some of the keys {keys}", ["auto"])
    given = Blend()._asdict() | dict(value)
    checked = Blend(
        discriminant=number("blend['discriminant']", given["discriminant"]),
        whitened=number("blend['whitened']", given["whitened"]),
        identity=number("blend['identity']", given["identity"]),
        n_neighbors=integer("blend['n_neighbors']", given["n_neighbors"], also=[None]),
        flat=flag("blend['flat']", given["flat"]),
        offset=number("blend['offset']", given["offset"]),
    )
    if not any(checked.weights):
        raise ValueError("blend gives all three metrics zero weight. Make at least one positive.")
    n_axes = integer("blend['n_axes']", given.get("n_axes"), least=0, also=[None])
    return checked, n_axes, flag("blend['keep_unseen']", given.get("keep_unseen", False))
