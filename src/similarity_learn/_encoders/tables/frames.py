"""Checks of raw tables: frames of pandas, polars or pyarrow, and plain arrays."""

from collections import Counter

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array

from similarity_learn._encoders.tables.columns import Column
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.checks.inputs import (
    check_names,
    check_width,
    column_names,
    refuse_lazy,
)
from similarity_learn._shared.types import MatrixLike
from similarity_learn._shared.values import as_arrow, declared_order, masked_as_none


def check_table(X: MatrixLike, estimator: BaseEstimator, reset: bool) -> list[Column]:
    """Return the columns of X. With ``reset``, record their names; otherwise compare them."""
    refuse_lazy(X)
    _refuse_other_forms(X)
    names = column_names(X)
    if names is not None and (
        duplicates := [n for n, count in Counter(names).items() if count > 1]
    ):
        raise ValueError(f"X has two columns named {duplicates[0]!r}. Drop or rename one.")
    _check_names(X, names, estimator, reset)
    if names is None:
        array = _as_array(X)
        table = [Column.of(f"x{j}", values, None, False) for j, values in enumerate(array.T)]
    else:
        # Only to refuse an empty frame with scikit-learn's message.
        check_array(np.empty(np.shape(X), bool), input_name="X")
        table = [_column(str(name), X[name]) for name in names]  # type: ignore[index, call-overload]
    check_width(len(table), estimator, reset)
    _check_other_names(names, estimator, reset)
    return table


def _refuse_other_forms(X: object) -> None:
    """Name the cure for what is nearly a table."""
    first = X[0] if isinstance(X, list | tuple) and X else None
    if isinstance(first, dict):
        raise TypeError("X is a list of dicts. Make it a frame, for example pandas.DataFrame(X).")
    if column_names(first) is not None:
        raise TypeError(
            "X is a list of frames. Concatenate them. To link them, tell RecordMatcher.fit where "
            "each row came from, as sources."
        )
    if hasattr(X, "to_frame") and np.ndim(X) == 1:  # type: ignore[arg-type]
        raise ValueError(
            "X is a Series, but a frame is expected. Reshape your data: frame.iloc[[i]] is one "
            "row, and frame[[name]] one column."
        )


def _check_names(
    X: object, names: list[object] | None, estimator: BaseEstimator, reset: bool
) -> None:
    """Check the column names, and add what scikit-learn's error omits: which column has moved."""
    try:
        check_names(X, estimator, reset)
    except ValueError as error:
        pairs = zip(names or [], getattr(estimator, "feature_names_in_", []), strict=False)
        moved = ""
        for new, old in pairs:
            if new != old:
                moved = f"Column {new!r} stands where {old!r} stood. "
                break
        raise ValueError(f"{error}{moved}Pass X[model.feature_names_in_].") from None


def _check_other_names(names: list[object] | None, estimator: BaseEstimator, reset: bool) -> None:
    """Record or compare names that are no strings, such as years, which scikit-learn ignores."""
    texts = None if names is None else list(map(str, names))
    if reset:
        estimator._other_names = None if hasattr(estimator, "feature_names_in_") else texts
    expected = getattr(estimator, "_other_names", None)
    for new, old in zip(texts or [], expected or [], strict=False):
        if new != old:
            raise ValueError(
                f"Column {new} stands where {old} stood. Pass the columns of fit, in their order."
            )


def _as_array(X: MatrixLike) -> Array:
    """Return a two-dimensional array in which no number has turned into text."""
    if isinstance(X, np.ma.MaskedArray | list | tuple):
        X = masked_as_none(X)
    array: Array = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    return array.astype(object) if array.dtype.kind == "T" else array


def _column(name: str, series: object) -> Column:
    """Read one column of a frame."""
    source = as_arrow(series)
    dtype = str(getattr(source, "dtype", getattr(source, "type", ""))).lower()
    values: Array
    # NumPy's own conversion would misread the missing values of a category, or fail.
    if dtype == "category":
        levels: Array = np.fromiter([*series.cat.categories, None], object)  # type: ignore[attr-defined]
        values = levels[np.asarray(series.cat.codes)]  # type: ignore[attr-defined]
    elif dtype.startswith("dictionary"):
        values = np.fromiter(source.to_pylist(), object)  # type: ignore[attr-defined]
    elif dtype.endswith("int128"):
        values = np.array(series.to_list(), dtype=np.float64)  # type: ignore[attr-defined]
    else:
        values = np.asarray(series)
        if "int64" in dtype and values.dtype.kind == "f" and (np.abs(values) > 2**53).any():
            listed = source.to_pylist() if hasattr(source, "to_pylist") else series.to_list()  # type: ignore[attr-defined]
            values = np.fromiter(listed, object)
    is_category = dtype.startswith(("categor", "dictionary"))
    return Column.of(name, values, declared_order(series), is_category)


def index_of(X: object, n_rows: int) -> Array:
    """Return a copy of the index of a pandas frame, or else the row numbers."""
    return np.array(X.index) if hasattr(X, "iloc") and hasattr(X, "index") else np.arange(n_rows)
