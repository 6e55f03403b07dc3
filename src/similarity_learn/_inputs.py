"""Checks of the data that users pass, and its conversion into the core's ``Dataset``."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.validation import validate_data

from ._core.arrays import Array, Matrix
from ._core.dataset import UNKNOWN, Links
from ._core.rows import Rows


def check_rows(X: Any, estimator: Any = None, *, reset: bool = False) -> Matrix:
    """Return X as an array or a canonical CSR array, without converting or copying its numbers."""
    if getattr(X, "ndim", 2) == 3 and X.shape[1] == 2:
        raise ValueError(
            f"X has shape {X.shape}, not rows. For pairs of vectors, use PairVerifier."
        )
    if estimator is not None:  # the names only: scikit-learn reports bad values before the width
        validate_data(estimator, _named(X), reset=reset, skip_check_array=True, ensure_2d=False)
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


def _named(X: Any) -> Any:
    """Return X, or a stand-in that shows its column names to a scikit-learn that misses them."""
    names, probe = getattr(X, "columns", None), BaseEstimator()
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
    """Return a search's best model, and a pipeline without its final classifier."""
    model = getattr(model, "best_estimator_", model)
    return (
        model[:-1] if isinstance(model, Pipeline) and not hasattr(model[-1], "transform") else model
    )


def output_dtype(*arrays: Matrix) -> type:
    return np.float32 if all(X.dtype == np.float32 for X in arrays) else np.float64


def encode_labels(y: Any, n_rows: int, unknown_label: Any = None) -> tuple[Array, Array]:
    """Return the sorted labels, and each row's code among them, or UNKNOWN."""
    if isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1:
        y = np.array(y, dtype=object)  # NumPy would turn the numbers into strings
    y = column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows and y has {len(y)} "
            "labels. Give one label per row."
        )
    missing = missing_labels(y)
    unknown = np.zeros(n_rows, bool)
    if unknown_label is not None and missing_labels(np.array([unknown_label], dtype=object))[0]:
        unknown = missing
    elif unknown_label is not None:
        unknown[~missing] = y[~missing] == unknown_label
    if (missing & ~unknown).any():
        raise ValueError(
            "Input y contains NaN or missing labels. Drop those rows or, for a learner, "
            "declare them with unknown_label=float('nan')."
        )
    try:
        labels, known_codes = _unique(y[~unknown] if unknown.any() else y)
    except TypeError as error:
        raise TypeError(
            "y mixes labels that cannot be sorted, such as strings and numbers. Use one type."
        ) from error
    values = np.array(labels.tolist()) if labels.dtype == object else labels
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise ValueError("Input y contains infinity. Give each row a class label.")
    if values.dtype.kind in "fc" and (values != np.round(values)).any():
        raise ValueError(
            "Unknown label type: continuous. y must hold class labels; bin a continuous target "
            "first, for example with KBinsDiscretizer."
        )
    codes = np.full(n_rows, UNKNOWN)
    codes[~unknown] = known_codes
    return labels, codes


def _unique(y: Array) -> tuple[Array, Array]:
    labels = np.unique(y)  # with return_inverse, this takes several times the memory
    return labels, np.searchsorted(labels, y)


def missing_labels(y: Array) -> Array:
    if y.dtype == object:  # None, NaN, or pandas' NA, whose comparisons are not booleans
        same = (label is not None and label == label for label in y)
        return np.array([not (isinstance(s, bool | np.bool_) and s) for s in same], dtype=bool)
    return np.isnan(y) if y.dtype.kind == "f" else np.zeros(len(y), bool)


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


def weigh_classes(class_weight: Any, labels: Array, codes: Array, weights: Array) -> Array:
    """Multiply the rows' weights by their classes' weights."""
    if class_weight is None:
        return weights
    if isinstance(class_weight, Mapping):
        factors = [class_weight.get(label, 1.0) for label in labels.tolist()]
        per_class = check_weights(factors or None, len(labels), "class_weight")
    elif isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes + 1, weights, len(labels) + 1)[1:]
        per_class = (
            totals.sum() / max(int(np.count_nonzero(totals)), 1) / np.where(totals, totals, 1)
        )
    else:
        raise ValueError(f"class_weight must be None, 'balanced' or a dict; got {class_weight!r}.")
    return np.asarray(weights * np.r_[per_class, 1.0][codes])


def require_known_keys(class_weight: Any, labels: Array) -> None:
    """Refuse weights that look misspelt: some match no class, and some class has none."""
    if isinstance(class_weight, Mapping):
        keys, present = set(class_weight), set(labels.tolist())
        if keys - present and present - keys:
            raise ValueError(
                f"class_weight names {(keys - present).pop()!r}, which is not a label in y. "
                f"Use labels such as {labels.tolist()[0]!r}."
            )


def check_pair_indices(pairs: Any, n_rows: int) -> Array:
    checked = np.asarray(pairs)
    if checked.ndim != 2 or checked.shape[1] != 2 or len(checked) == 0:
        raise ValueError(
            f"pairs must have shape (n_pairs, 2) and hold row numbers; got shape {checked.shape}. "
            "One pair is [[0, 1]]; pairs of vectors go to PairVerifier."
        )
    if checked.dtype.kind not in "iuf" or (checked != np.round(checked)).any():
        raise ValueError("pairs must hold whole row numbers, counted from 0. Convert ids first.")
    if checked.min() < 0 or checked.max() >= n_rows:
        culprit = checked.min() if checked.min() < 0 else checked.max()
        raise ValueError(
            f"A pair's index {culprit} is out of range for {n_rows} rows. Row numbers start at 0 "
            "and do not survive cross-validation, which slices X under them: to cross-validate "
            "over pairs, use PairVerifier."
        )
    return checked.astype(np.intp, copy=False)


def check_pair_labels(labels: Any, n_pairs: int) -> Array:
    """Return whether each pair is similar."""
    checked = column_or_1d(labels, warn=True)
    if len(checked) != n_pairs:
        raise ValueError(f"There are {n_pairs} pairs and {len(checked)} labels; give one for each.")
    values = set(checked.tolist())
    if not (values <= {0, 1} or values <= {-1, 1}):
        raise ValueError(
            "Pair labels must be booleans, 0 and 1, or -1 and 1, with True or 1 for similar; "
            f"got {sorted(map(str, values))[:5]}."
        )
    return np.asarray(checked == 1, dtype=bool)


def links_from_pairs(pairs: Any, labels: Any, weights: Any, n_rows: int) -> Links:
    """Make one edge of each pair. Its listings, repeated or contradictory, share it equally."""
    pairs = np.sort(check_pair_indices(pairs, n_rows), axis=1)
    same = np.ones(len(pairs), bool) if labels is None else check_pair_labels(labels, len(pairs))
    weights = check_weights(weights, len(pairs), "pair_weight")
    keep = (weights > 0) & (pairs[:, 0] != pairs[:, 1])
    pairs, same, weights = pairs[keep], same[keep], weights[keep]
    keys = pairs[:, 0].astype(np.int64) * n_rows + pairs[:, 1]
    _, edge, listings = np.unique(keys, return_inverse=True, return_counts=True)
    weights = weights / listings[edge] / (weights.mean() if len(weights) else 1)
    halves = (
        sparse.csr_array((weights[kind], tuple(pairs[kind].T)), shape=(n_rows, n_rows))
        for kind in (same, ~same)
    )
    return Links(*(half + half.T for half in halves))


def links_from_graphs(graphs: Any, n_rows: int) -> Links:
    """Symmetrise two given graphs, and drop their diagonals."""
    if not isinstance(graphs, tuple | list) or len(graphs) != 2:
        raise ValueError("graphs must be a pair (intrinsic, penalty); the second may be None.")
    checked = []
    for graph in graphs:
        matrix = sparse.csr_array((n_rows, n_rows)) if graph is None else graph
        matrix = check_array(matrix, accept_sparse="csr", dtype=np.float64, input_name="graphs")
        if matrix.shape != (n_rows, n_rows) or matrix.min() < 0:
            raise ValueError(
                f"Each graph must have shape ({n_rows}, {n_rows}), a row and a column for each "
                f"row of X, and no negative weight; got shape {matrix.shape}."
            )
        matrix = sparse.csr_array(matrix, copy=True)
        upper = sparse.triu(matrix.maximum(matrix.T), k=1, format="csr")
        checked.append(upper + upper.T)
    weights = np.concatenate([graph.data for graph in checked])
    return Links(*(graph / (weights.mean() if len(weights) else 1) for graph in checked))
