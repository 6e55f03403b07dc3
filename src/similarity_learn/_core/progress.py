"""Progress bars, switched on for a whole call so that the core needs no ``verbose`` argument."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from .optional import require

T = TypeVar("T")

_bar_type: ContextVar[Any] = ContextVar("bar_type", default=None)


@contextmanager
def reporting(verbose: bool) -> Iterator[None]:
    """Show bars within this context if ``verbose``."""
    token = _bar_type.set(require("tqdm.auto", "progress").tqdm if verbose else None)
    try:
        yield
    finally:
        _bar_type.reset(token)


@contextmanager
def counting(label: str, total: int) -> Iterator[Any]:
    """Yield a function to call after each of ``total`` steps."""
    bar_type = _bar_type.get()
    if bar_type is None or total < 2:
        yield lambda: None
    else:
        with bar_type(total=total, desc=label, leave=False) as bar:
            yield bar.update


def track(steps: Sequence[T], label: str) -> Iterator[T]:
    """Iterate over ``steps`` and report each."""
    with counting(label, len(steps)) as advance:
        for step in steps:
            yield step
            advance()
