"""Attributes of a stream: those that wait for the solve, and a method that may be absent."""

from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., object])


class CannotStream(ValueError, AttributeError):
    """Also an AttributeError, so that ``hasattr(model, "partial_fit")`` is False."""


def solved_on_access(name: str) -> Any:
    """Return a fitted attribute that a pending stream lacks: reading it runs the solve."""

    def read(model: Any) -> object:
        state = vars(model)
        if state.get("_state") == "pending":
            state = vars(model._snapshot())
        if name not in state:
            raise AttributeError(f"{type(model).__name__!r} object has no attribute {name!r}")
        return state[name]

    def write(model: object, value: object) -> None:
        vars(model)[name] = value

    return property(read, write)


class _StreamingMethod:
    """As scikit-learn's ``available_if``, but the error keeps its cause and its cure."""

    def __init__(self, method: Callable[..., object]) -> None:
        self.method = method

    def __get__(self, model: Any, owner: type | None = None) -> Callable[..., object]:
        if model is None:
            return self.method
        model._require_streamable()
        return MethodType(self.method, model)


def if_streamable(method: F) -> F:
    """Offer a method only where the model's settings can stream."""
    return cast(F, _StreamingMethod(method))
