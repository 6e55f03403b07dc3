"""Saving and loading models without pickle: model ↔ ``schema`` ↔ ``values`` ↔ ``container``."""

import os
from pathlib import Path
from typing import Any

from .._sklearn import BaseEstimator
from .._utils.arrays import Array
from . import container, schema, values


def save(model: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write a model to a file that later releases can open and that holds no code.

    The file appears whole or not at all. A subclass, or a parameter that is a callable or a
    foreign object such as a splitter, is refused with a ``TypeError``.

    Parameters
    ----------
    model : estimator
        One of this library's learners or classifiers.
    path : path-like
    """
    if type(model) not in schema.MODEL_NAMES:
        raise TypeError(
            f"Cannot save {type(model).__name__}: the format holds only "
            f"{', '.join(schema.MODELS)}, and no code of a subclass or a pipeline. Save the steps "
            "one by one, or use joblib."
        )
    arrays: list[Array] = []
    content = values.encode(schema.to_stored(model), arrays, "the model")
    container.write(Path(path).expanduser().resolve(), schema.FORMAT, content, arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that ``save`` wrote. It holds data only, and none of it is run.

    Parameters
    ----------
    path : path-like

    Returns
    -------
    estimator
        Of the class that was saved.

    Raises
    ------
    ValueError
        If the file is foreign, truncated, altered, or of a newer format.
    """
    try:
        version, content, arrays = container.read(Path(path).expanduser(), schema.FORMAT)
        record = values.decode({"model": content["model"]}, arrays)
        return schema.from_stored(record, version)
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {error}.") from error
    except (TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(
            f"Cannot load {path}: it does not follow the format ({error!r})."
        ) from error
