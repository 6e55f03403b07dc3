"""Summaries and lazy transforms of Dask collections. Dask is imported only when one is met."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.utils.validation import validate_data

from ._core.arrays import Array, Matrix
from ._core.optional import require
from ._core.stream import Batch, Summarizer, Summary
from ._inputs import check_rows, is_dask, output_dtype
from ._labels import label_array
from ._supervision import supervise

FAN_IN = 4


def as_array(X: Any, estimator: Any, reset: bool) -> Any:
    """Check the columns of a Dask array or data frame, and return an array of whole rows."""
    if hasattr(X, "columns"):
        columns = require("pandas", "dask").DataFrame(
            np.zeros((1, len(X.columns))), columns=X.columns
        )
        X = _values(X)
    else:
        X = _values(X)
        if X.ndim != 2:
            raise ValueError(f"Expected a 2D array, got {X.ndim}D. Reshape X to rows and features.")
        X = _sized(X) if np.isnan(X.shape[1]) else X
        columns = np.zeros((1, X.shape[1]))
    validate_data(estimator, columns, reset=reset, skip_check_array=True)
    return X if X.numblocks[1] == 1 else _sized(X).rechunk({1: -1})


def _values(collection: Any) -> Any:
    if not hasattr(collection, "to_dask_array"):
        return collection
    with warnings.catch_warnings():  # each block is checked and converted when it is read
        warnings.filterwarnings("ignore", "Dask currently has limited support")
        return collection.to_dask_array()


def _sized(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def row_blocks(X: Any, y: Any, sample_weight: Any) -> list[tuple[Any, Any, Any]]:
    """Cut y and the weights where X is cut; unknown chunk sizes cost one more pass."""
    X = _sized(X)
    columns = [list(X.to_delayed().ravel())]
    for name, values in (("y", y), ("sample_weight", sample_weight)):
        if values is None:
            columns.append([None] * len(columns[0]))
            continue
        if is_dask(values):
            values = _sized(_values(values))
        elif name == "y":
            values = label_array(values)
        else:
            values = np.full(len(X), values) if np.isscalar(values) else np.asarray(values)
        if values.shape != X.shape[:1]:
            raise ValueError(
                f"X has {X.shape[0]} rows and {name} has shape {values.shape}. Give one per row."
            )
        if isinstance(values, np.ndarray):
            columns.append(np.split(values, np.cumsum(X.chunks[0])[:-1]))
        else:
            columns.append(list(values.rechunk(X.chunks[:1]).to_delayed()))
    return [
        block for block, size in zip(zip(*columns, strict=True), X.chunks[0], strict=True) if size
    ]


def summarize(
    blocks: list[tuple[Any, Any, Any]], summarizer: Summarizer, **labelling: Any
) -> Summary:
    """Reduce the blocks' summaries in a tree; only the root comes to the client."""
    delayed = require("dask", "dask").delayed
    shared = delayed(summarizer, traverse=False)
    level = [delayed(_summarize_block)(shared, *block, labelling) for block in blocks]
    while len(level) > 1:
        groups = [level[start : start + FAN_IN] for start in range(0, len(level), FAN_IN)]
        level = [delayed(Summarizer.merge)(shared, *group) for group in groups]
    summary: Summary = level[0].compute() if level else Summary()
    return summary


def _summarize_block(
    summarizer: Summarizer, X: Any, y: Any, sample_weight: Any, labelling: dict[str, Any]
) -> Summary:
    data, labels = supervise(check_rows(X), y, sample_weight=sample_weight, **labelling)
    return summarizer.of(Batch.of(data, labels))


def require_plain_output(estimator: Any) -> None:
    """Refuse ``set_output``, whose data frames would gather every row on the client."""
    own = vars(estimator).get("_sklearn_output_config", {})
    if (container := own.get("transform", get_config()["transform_output"])) != "default":
        raise ValueError(
            f"Dask input gives a lazy array, but the output is set to {container!r}. Call "
            "set_output(transform='default'), and the result's to_dask_dataframe() for a frame."
        )


def transform(X: Any, embed: Callable[[Matrix], Array], width: int) -> Any:
    """Return a Dask array that embeds each block when it is computed."""
    shared, dtype = require("dask", "dask").delayed(embed, traverse=False), output_dtype(X)
    chunks = (X.chunks[0], (width,))
    meta: Array = np.empty((0, 0), dtype)
    return X.map_blocks(_transform_block, shared, width, chunks=chunks, dtype=dtype, meta=meta)


def _transform_block(X: Any, embed: Callable[[Matrix], Array], width: int) -> Array:
    return embed(check_rows(X)) if X.shape[0] else np.empty((0, width), output_dtype(X))
