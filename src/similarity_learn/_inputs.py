"""Checks of the rows and the weights that users pass."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import validate_data

from ._core.arrays import Array, Matrix
from ._core.optional import require
from ._core.rows import Rows


def check_rows(X: Any, estimator: Any = None, *, reset: bool = False) -> Matrix:
    """Return X as an array or a canonical CSR array, without converting or copying its numbers."""
    if getattr(X, "ndim", 2) == 3 and X.shape[1] == 2:
        raise ValueError(
            f"X has shape {X.shape}, not rows. For pairs of vectors, use PairVerifier."
        )
    if estimator is not None:  # the names only: scikit-learn reports bad values before the width
        check_names(X, estimator, reset)
    X = check_array(
        X, accept_sparse="csr", ensure_all_finite=False, estimator=estimator, input_name="X"
    )
    if X.dtype.kind not in "biuf":
        X = check_array(X, accept_sparse="csr", dtype=np.float64)
    if sparse.issparse(X):
        X = sparse.csr_array(X)
        if not X.has_canonical_format or not X.data.all():
            X = X.astype(np.result_type(X.dtype, np.float32))
            X.sum_duplicates()
            X.eliminate_zeros()
    if X.dtype.kind == "f":
        _check_finite(Rows(X.data[:, None] if sparse.issparse(X) else X))
    if estimator is not None and reset:
        estimator.n_features_in_ = X.shape[1]
    elif estimator is not None and X.shape[1] != estimator.n_features_in_:
        raise ValueError(
            f"X has {X.shape[1]} features, but {type(estimator).__name__} is expecting "
            f"{estimator.n_features_in_} features as input. Pass the columns that fit saw."
        )
    return X


def check_names(X: Any, estimator: Any, reset: bool) -> None:
    """Record the names of X's columns, or compare them with those on record."""
    validate_data(estimator, _named(X), reset=reset, skip_check_array=True, ensure_2d=False)


def is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__") and type(X).__module__.startswith("dask")


def _named(X: Any) -> Any:
    """Return X, or a stand-in that shows its column names to a scikit-learn that misses them."""
    names, probe = getattr(X, "columns", None), BaseEstimator()
    if names is not None and is_dask(X):
        return require("pandas", "dask").DataFrame(columns=names)
    if isinstance(names, list):
        validate_data(probe, X, skip_check_array=True, ensure_2d=False)
        # Older releases read names by the interchange protocol, which newer polars dropped.
        if not hasattr(probe, "feature_names_in_"):
            return SimpleNamespace(
                __dataframe__=lambda: SimpleNamespace(column_names=lambda: names)
            )
    return X


def _check_finite(rows: Rows) -> None:
    dtype = np.result_type(rows.source.dtype, np.float32)
    ones = np.ones(rows.width, dtype)
    for block in rows.blocks():
        with np.errstate(all="ignore"):
            # A product finds a bad value at the speed of memory; scikit-learn then names it.
            if not np.isfinite(rows.read(block, dtype) @ ones).all():
                assert_all_finite(rows.raw(block), input_name="X")


def transforming_part(model: Any) -> Any:
    """Return a search's best model, a verifier's learner, or a pipeline less its classifier."""
    model = getattr(model, "best_estimator_", model)
    model = getattr(model, "learner_", model)
    return (
        model[:-1] if isinstance(model, Pipeline) and not hasattr(model[-1], "transform") else model
    )


def output_dtype(*arrays: Matrix) -> type:
    return np.float32 if all(X.dtype == np.float32 for X in arrays) else np.float64


def check_weights(weights: Any, count: int, name: str = "sample_weight") -> Array:
    if weights is None:
        return np.ones(count)
    if np.isscalar(weights):
        weights = np.full(count, weights)
    checked: Array = check_array(weights, ensure_2d=False, dtype=np.float64, input_name=name)
    if checked.shape != (count,):
        raise ValueError(f"{name} has shape {checked.shape}; give {count} weights, one for each.")
    if (checked < 0).any():
        raise ValueError(f"Negative values in {name}. Use weights of zero or more.")
    return checked
