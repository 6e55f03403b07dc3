"""Saving and loading models without pickle."""

import math
import os
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.frozen import FrozenEstimator

from . import _container
from ._classifier import GeneralizedCorrelationClassifier
from ._core.arrays import Array
from ._core.kernels import Kernel
from ._core.moments import Moments
from ._core.optimizer import Objective
from ._core.stream import Batch, Summary
from ._csml import CSML
from ._iem import IEMMetricLearner
from ._kernel_csml import KernelCSML
from ._verifier import PairVerifier

# The names here, and the records' fields, are the stored format. To change one in the code,
# raise the format's number and translate older files in _decode_model.
_COMMON = ("n_features_in_", "feature_names_in_", "_sklearn_output_config")
_MAP = (*_COMMON, "components_", "mean_", "n_components_", "chosen_params_", "search_results_")
_KERNEL = ("_kernel", "gamma_", "scale_", "landmarks_", "landmark_indices_", "_asked_landmarks")
_CORRELATION = ("eigenvalues_", "_zero_radius", "_summary")
_ENERGY = ("width_", "alpha_", "energies_", "objective_history_", "n_iter_")
_FORCES = ("_start", "_objective", "_labels", "_gallery")
STATE: dict[type, tuple[str, ...]] = {
    CSML: (*_MAP, *_CORRELATION),
    KernelCSML: (*_MAP, *_KERNEL, *_CORRELATION),
    IEMMetricLearner: (*_MAP, *_KERNEL, *_ENERGY, *_FORCES),
    GeneralizedCorrelationClassifier: (*_COMMON, "classes_", "_codes", "_factor", "_gallery"),
    PairVerifier: ("learner_", "threshold_", "classes_"),
}
MODELS = {model.__name__: model for model in STATE}
RECORDS: dict[str, Any] = {r.__name__: r for r in (Batch, Kernel, Moments, Objective, Summary)}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model to a file that later releases can open and that holds no code.

    The file appears whole or not at all. A subclass, or a parameter that is a callable or a
    foreign object such as a splitter, is refused with a ``TypeError``.

    Parameters
    ----------
    model : estimator
        One of this library's learners or classifiers.
    path : path-like
    """
    if type(model) not in STATE:
        raise TypeError(
            f"Cannot save {type(model).__name__}: the format holds only {', '.join(MODELS)}, and "
            "no code of a subclass or a pipeline. Save the steps one by one, or use joblib."
        )
    arrays: list[Array] = []
    _container.write(Path(path).expanduser().resolve(), _encode(model, arrays, "the model"), arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that ``save`` wrote. It holds data only, and none of it is run.

    Parameters
    ----------
    path : path-like

    Returns
    -------
    estimator

    Raises
    ------
    ValueError
        If the file is foreign, truncated, altered, or of a newer format.
    """
    try:
        content, arrays = _container.read(Path(path).expanduser())
        return _decode_model(content["model"], arrays)
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {error}.") from error
    except (TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(
            f"Cannot load {path}: it does not follow the format ({error!r})."
        ) from error


def _encode(value: Any, arrays: list[Array], name: str) -> Any:
    """Return JSON for a value: itself if it is plain, else an object with one key, its kind."""

    def each(values: Any) -> list[Any]:
        return [_encode(item, arrays, name) for item in values]

    def named(values: dict[str, Any]) -> dict[str, Any]:
        return {key: _encode(item, arrays, key) for key, item in values.items()}

    value = value.item() if isinstance(value, np.generic) else value
    kind = type(value)
    if kind is float and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or kind in (bool, int, float, str):
        return value
    if kind in (list, tuple):
        return {kind.__name__: each(value)}
    if kind is dict:
        return {"dict": [each(item) for item in value.items()]}
    if kind in STATE:
        state = {key: vars(value)[key] for key in STATE[kind] if key in vars(value)}
        return {"model": [kind.__name__, named(value.get_params(deep=False)), named(state)]}
    if kind is FrozenEstimator and type(value.estimator) in STATE:
        return {"frozen": _encode(value.estimator, arrays, name)}
    if kind in RECORDS.values():
        return {"record": [kind.__name__, named(vars(value))]}
    if sparse.issparse(value):
        X = sparse.csr_array(value)
        return {"csr": each([X.data, X.indices, X.indptr, X.shape[1]])}
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.kind in "OT" and array.ndim == 1:
            return {"objects": each(array)}
        array = array.astype(np.float64) if array.dtype == object else array  # nullable frames
        if _container.DTYPES.fullmatch(array.dtype.str.replace(">", "<")):
            arrays.append(array)
            return {"array": len(arrays) - 1}
    if name in ("labels", "_labels", "classes_"):
        raise TypeError(
            f"Cannot save class labels of the type {kind.__name__}. Convert y to strings or "
            "numbers and fit again, or save with joblib."
        )
    what = "a callable" if callable(value) else f"a {kind.__name__}"
    raise TypeError(
        f"Cannot save {name}: it holds {what}, and the format stores no code or foreign objects. "
        "Use a plain value, such as a name, a number or None, or save with joblib."
    )


def _decode(node: Any, arrays: list[Array]) -> Any:
    if not isinstance(node, dict):
        return node
    ((kind, body),) = node.items()
    if kind == "float":
        return float(body)
    if kind == "array":
        return arrays[body]
    if kind == "model":
        return _decode_model(body, arrays)
    if kind == "frozen":
        return FrozenEstimator(_decode_model(body["model"], arrays))
    if kind == "record":
        record = RECORDS[body[0]]
        return record(**{f.name: _decode(body[1][f.name], arrays) for f in fields(record)})
    if kind == "dict":
        return {_decode(key, arrays): _decode(value, arrays) for key, value in body}
    items = [_decode(item, arrays) for item in body]
    if kind == "csr":
        X = sparse.csr_array(tuple(items[:3]), shape=(len(items[2]) - 1, items[3]))
        X.check_format(full_check=True)
        return X
    if kind == "objects":
        return np.fromiter(items, dtype=object, count=len(items))
    return {"list": list, "tuple": tuple}[kind](items)


def _decode_model(body: Any, arrays: list[Array]) -> Any:
    name, params, state = body
    if name not in MODELS or not set(state) <= set(STATE[MODELS[name]]):
        raise ValueError(f"it names a class or an attribute that this library lacks, in {name!r}")
    model = MODELS[name](**{key: _decode(value, arrays) for key, value in params.items()})
    vars(model).update({key: _decode(value, arrays) for key, value in state.items()})
    solved = "components_" in state
    if solved and model.components_.shape != (model.n_components_, len(model.mean_)):
        raise ValueError("the shapes of its components and its mean disagree")
    return model
