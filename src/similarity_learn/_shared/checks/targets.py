"""Checks of continuous targets and of grades, of which only the order counts."""

from collections.abc import Hashable

import numpy as np

from similarity_learn._shared.arrays import Array, dense
from similarity_learn._shared.checks.inputs import column_names
from similarity_learn._shared.values import (
    as_numbers,
    declared_order,
    is_missing,
    kind_of,
    masked_as_none,
    missing,
)


def check_numbers(values: object, name: str, unknown_label: Hashable = None) -> Array:
    """Return floats (n, n_columns), with NaN where a value is missing or is ``unknown_label``.

    Dates and durations count in days, and an ordered category by its declared order.
    """
    if names := column_names(values):
        if len(set(names)) < len(names):
            raise ValueError(f"{name} has two columns of one name, in {names}. Rename one.")
        parts = [check_numbers(values[each], name, unknown_label) for each in names]  # type: ignore[index]
        return np.hstack(parts)
    array = dense(values)
    if array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(f"{name} has shape {array.shape}. Give it one or two dimensions.")
    if array.dtype.kind in "UT" and not isinstance(values, np.ma.MaskedArray):
        array = masked_as_none(values)  # NumPy turns a list of numbers and one text into text
    flat = array.ravel()
    is_gap = missing(flat)
    if isinstance(values, np.ma.MaskedArray):
        is_gap |= np.ma.getmaskarray(values).ravel()
    order = declared_order(values)
    is_literal = order is not None or (isinstance(unknown_label, str) and flat.dtype == object)
    if is_literal and not is_missing(unknown_label):
        is_gap[~is_gap] = flat[~is_gap].astype(object) == unknown_label
    numbers = np.full(len(flat), np.nan)
    if order is not None:
        places = {level: place for place, level in enumerate(order)}
        numbers[~is_gap] = [places[level] for level in flat[~is_gap]]
        return numbers.reshape(len(array), -1)
    kind = kind_of(flat[~is_gap], name)
    if kind == "text":
        raise ValueError(
            f"{name} must hold real numbers, and holds text. Convert it first, to numbers, dates "
            "or an ordered category."
        )
    numbers[~is_gap] = as_numbers(flat[~is_gap])
    if kind != "empty" and not is_literal and not is_missing(unknown_label):
        marker = _placeholder(unknown_label, kind, name)
        if flat.dtype.kind == "f":  # -999.9 is another number in single precision
            with np.errstate(over="ignore"):
                marker = float(np.array(marker).astype(flat.dtype))
        numbers[numbers == marker] = np.nan
    return numbers.reshape(len(array), -1)


def _placeholder(unknown_label: Hashable, kind: str, name: str) -> float:
    """Return the number for an ``unknown_label``, which must be of the values' kind."""
    marker = np.fromiter([unknown_label], object)
    if kind_of(marker, "unknown_label") != kind:
        raise ValueError(
            f"{name} holds {kind}s, and unknown_label={unknown_label!r} is none. Give the "
            "placeholder as it is in y, or NaN for gaps."
        )
    return float(as_numbers(marker)[0])
