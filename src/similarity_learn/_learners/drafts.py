"""Changing an estimator all at once, or not at all."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from .._utils.reporting import progress_bars

E = TypeVar("E")


@contextmanager
def draft_of(estimator: E) -> Iterator[E]:
    """Yield a scratch copy, whose state the estimator takes in one step if all goes well.

    The copy is shallow: replace its arrays, and never write into them.
    """
    draft = copy.copy(estimator)
    try:
        with progress_bars(getattr(estimator, "verbose", False)), np.errstate(over="raise"):
            yield draft
    except FloatingPointError as error:
        raise ValueError("X holds values so large that they overflow. Rescale it.") from error
    estimator.__dict__ = draft.__dict__
