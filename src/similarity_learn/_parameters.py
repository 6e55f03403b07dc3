"""Checks of the estimators' parameters, with errors that say what would be accepted."""

from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ._core.blend import Blend
from ._core.graphs import GraphRule, GraphRules
from ._warnings import warn_unused


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _is_among(value: Any, choices: Collection[Any]) -> bool:
    return (value is None or isinstance(value, str)) and value in choices


def _refuse(name: str, value: Any, expected: str, also: Collection[Any]) -> ValueError:
    accepted = " or ".join(filter(None, [expected, ", ".join(map(repr, also))]))
    return ValueError(f"{name} must be {accepted}; got {value!r}.")


def choice(name: str, value: Any, choices: Collection[Any], *, or_callable: bool = False) -> Any:
    if _is_among(value, choices) or (or_callable and callable(value)):
        return value
    expected = f"one of {', '.join(map(repr, choices))}" + ", or a callable" * or_callable
    raise _refuse(name, value, expected, ())


def integer(name: str, value: Any, *, least: int = 1, also: Collection[Any] = ()) -> Any:
    """Return a Python int, or None for one of the other accepted values."""
    if _is_among(value, also):
        return None
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise _refuse(name, value, f"an integer of at least {least}", also)
    return int(value)


def number(
    name: str, value: Any, *, positive: bool = False, most: float = np.inf,
    also: Collection[Any] = (),
) -> Any:  # fmt: skip
    """Return a finite float that is not negative, or None for one of the other accepted values."""
    if _is_among(value, also):
        return None
    result = float(value) if isinstance(value, Real) and not isinstance(value, bool) else np.nan
    if not (np.isfinite(result) and 0 <= result <= most) or (positive and result == 0):
        expected = "a number above 0" if positive else "a number of at least 0"
        raise _refuse(name, value, expected + f" and at most {most:g}" * (most < np.inf), also)
    return result


def flag(name: str, value: Any, also: Collection[Any] = ()) -> Any:
    """Return a bool, or None for one of the other accepted values."""
    if _is_among(value, also):
        return None
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        raise _refuse(name, value, "True or False", also)
    return bool(value)


def both(name: str, value: Any) -> tuple[Any, Any]:
    """Read one value, or an (intrinsic, penalty) pair of values."""
    if not isinstance(value, tuple | list) and np.ndim(value) == 0:
        return value, value
    if len(value) != 2:
        raise _refuse(name, value, "one value or an (intrinsic, penalty) pair", ())
    return value[0], value[1]


def seed(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return int(integer("random_state", random_state, least=0)) % 2**32
    return int(check_random_state(random_state).randint(2**31))


def pca_limit(value: Any) -> Any:
    if isinstance(value, Integral):
        return integer("pca_components", value)
    return number("pca_components", value, positive=True, most=1, also=[None])


def graph_rules(graph: Any, n_neighbors: Any, radius: Any, weights: Any, width: Any) -> GraphRules:
    """Return the rules of the intrinsic and the penalty graph."""
    given = {"n_neighbors": n_neighbors, "radius": radius, "width": width}
    sides = [
        both(name, value) for name, value in {"graph": graph, "weights": weights, **given}.items()
    ]
    rules = []
    for kind, weighting, k, reach, t in zip(*sides, strict=True):
        kind = choice("graph", kind, ("global", "knn", "epsilon"))
        weighting = choice("weights", weighting, ("binary", "gaussian"), or_callable=True)
        k = integer("n_neighbors", k, also=[None])
        reach = number("radius", reach, positive=True, also=[None])
        t = number("width", t, positive=True, also=[None])
        rules.append(
            GraphRule(
                kind,
                n_neighbors=k if kind == "knn" else None,
                radius=reach if kind == "epsilon" else None,
                weights=weighting,
                width=t if weighting == "gaussian" else None,
            )
        )
    needs = ("graph='knn'", "graph='epsilon'", "weights='gaussian'")
    for (name, value), need in zip(given.items(), needs, strict=True):
        if value is not None and all(getattr(rule, name) is None for rule in rules):
            warn_unused(name, f"it applies only to {need}")
    return rules[0], rules[1]


def blend(value: Any) -> Blend | None:
    if is_auto(value):
        return None
    keys = list(Blend._fields)
    if not isinstance(value, Mapping) or not set(value) <= set(keys):
        raise _refuse("blend", value, f"a dict with some of the keys {keys}", ["auto"])
    given = Blend()._asdict() | dict(value)
    shares = [number(f"blend[{key!r}]", given[key]) for key in keys[:3]]
    if not any(shares):
        raise ValueError("blend gives all three metrics zero weight. Make at least one positive.")
    k = integer("blend['n_neighbors']", given["n_neighbors"], also=[None])
    return Blend(shares[0], shares[1], shares[2], k, flag("blend['flat']", given["flat"]))
