"""Checks of the rows and the weights that users pass."""

from types import SimpleNamespace

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import validate_data

from .._typing import MatrixLike
from .._utils.arrays import Array, Matrix, is_sparse
from .._utils.optional import require
from .._utils.rows import Rows


def check_rows(X: MatrixLike, estimator: BaseEstimator = None, *, reset: bool = False) -> Matrix:
    """Return X as an array or a canonical CSR array, without converting or copying its numbers."""
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) == 3 and shape[1] == 2:
        raise ValueError(f"X has shape {shape}, not rows. For pairs of vectors, use PairVerifier.")
    if estimator is not None:  # the names only: scikit-learn reports bad values before the width
        check_names(X, estimator, reset)
    rows = check_array(
        X, accept_sparse="csr", ensure_all_finite=False, estimator=estimator, input_name="X"
    )
    if rows.dtype.kind not in "biuf":
        rows = check_array(rows, accept_sparse="csr", dtype=np.float64)
    if is_sparse(rows):
        rows = sparse.csr_array(rows)
        if not rows.has_canonical_format or not rows.data.all():
            rows = rows.astype(np.result_type(rows.dtype, np.float32))
            rows.sum_duplicates()
            rows.eliminate_zeros()
    if rows.dtype.kind == "f":
        _check_finite(Rows(rows.data[:, None] if is_sparse(rows) else rows))
    if estimator is not None and reset:
        estimator.n_features_in_ = rows.shape[1]
    elif estimator is not None and rows.shape[1] != estimator.n_features_in_:
        raise ValueError(
            f"X has {rows.shape[1]} features, but {type(estimator).__name__} is expecting "
            f"{estimator.n_features_in_} features as input. Pass the columns that fit saw."
        )
    return rows


def check_names(X: object, estimator: BaseEstimator, reset: bool) -> None:
    """Record the names of X's columns, or compare them with those on record."""
    validate_data(estimator, _named(X), reset=reset, skip_check_array=True, ensure_2d=False)


def is_dask(X: object) -> bool:
    """Whether X is a Dask collection. Dask need not be installed."""
    return hasattr(X, "__dask_graph__") and type(X).__module__.startswith("dask")


def _named(X: object) -> object:
    """Return X, or a stand-in that shows its column names to a scikit-learn that misses them."""
    names = getattr(X, "columns", None)
    if names is not None and is_dask(X):
        return require("pandas", "dask").DataFrame(columns=names)
    if isinstance(names, list):
        blank = BaseEstimator()
        validate_data(blank, X, skip_check_array=True, ensure_2d=False)
        # Older releases read names by the interchange protocol, which newer polars dropped.
        if not hasattr(blank, "feature_names_in_"):
            return SimpleNamespace(
                __dataframe__=lambda: SimpleNamespace(column_names=lambda: names)
            )
    return X


def _check_finite(rows: Rows) -> None:
    """Refuse NaN and infinity, reading the rows in blocks."""
    dtype = np.result_type(rows.source.dtype, np.float32)
    ones = np.ones(rows.n_features, dtype)
    for block in rows.blocks():
        with np.errstate(all="ignore"):
            # A product finds a bad value at the speed of memory; scikit-learn then names it.
            if not np.isfinite(rows.read(block, dtype) @ ones).all():
                assert_all_finite(rows.raw(block), input_name="X")


def output_dtype(*arrays: Matrix) -> type:
    """Return float32 if every array has it, and float64 otherwise."""
    return np.float32 if all(X.dtype == np.float32 for X in arrays) else np.float64


def check_weights(weights: ArrayLike | None, count: int, name: str = "sample_weight") -> Array:
    """Return ``count`` weights that are finite and not negative; ones for None."""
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
