"""Checks of continuous targets."""

from collections.abc import Hashable
from datetime import datetime

import numpy as np

from .._supervision.targets import ContinuousTargets
from .._utils.arrays import Array, dense
from .._utils.values import missing


def check_numbers(values: object, name: str) -> Array:
    """Return floats (n, n_columns), with NaN where a value is missing. Times count as numbers."""
    array = dense(values)
    if array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(f"{name} has shape {array.shape}. Give it one or two dimensions.")
    is_missing = missing(array.ravel()).reshape(array.shape)
    if isinstance(values, np.ma.MaskedArray):
        is_missing |= np.ma.getmaskarray(values)
    present = array[~is_missing]
    is_text = array.dtype == object and any(isinstance(value, str) for value in present)
    numbers = np.full(array.shape, np.nan)
    try:
        if is_text or array.dtype.kind in "USTc":
            raise TypeError(f"it holds {type(present[0]).__name__}")
        if array.dtype == object:
            present = np.array([v.timestamp() if isinstance(v, datetime) else v for v in present])
        numbers[~is_missing] = present.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must hold real numbers ({error}). Convert it first; ordered categories can "
            "become 0, 1, 2 and so on."
        ) from error
    return numbers.reshape(len(array), -1)


def check_targets(y: object, sample_weight: Array, unknown_label: Hashable) -> ContinuousTargets:
    """Check one target or several. A row is unknown if any of its targets is ``unknown_label``."""
    values = check_numbers(y, "A continuous target y")
    if len(values) != len(sample_weight):
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {len(sample_weight)} rows and y has "
            f"{len(values)}. Give each row its target."
        )
    is_unknown = np.zeros(len(values), bool)
    if unknown_label is not None:
        marker = check_numbers([unknown_label], "With a continuous target, unknown_label")
        is_unknown = np.any(np.isnan(values) if np.isnan(marker) else values == marker, axis=1)
    if not np.isfinite(values[~is_unknown]).all():
        raise ValueError(
            "Input y contains NaN, infinity or missing targets. Drop those rows, or declare "
            "missing targets with unknown_label=float('nan')."
        )
    return ContinuousTargets.of_values(values, ~is_unknown, sample_weight)
