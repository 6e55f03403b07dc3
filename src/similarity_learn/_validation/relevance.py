"""Checks of relevance judgements."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._typing import MatrixLike
from .._utils.arrays import Array, Sparse, is_sparse

SEVERAL = "For several documents, give each query a dict of gains: dict.fromkeys(numbers, 1)."


def check_relevance(relevance: MatrixLike, n_queries: int, n_documents: int) -> Sparse:
    """Return the gains (n_queries, n_documents), from a matrix, or a dict or number per query."""
    if is_sparse(relevance) or _n_dimensions(relevance) == 2:
        gains = check_array(relevance, accept_sparse="csr", dtype=np.float64, input_name="y")
    elif is_mappings(relevance):
        gains = _from_mappings(np.asarray(relevance), n_documents)
    else:
        gains = _from_numbers(np.asarray(relevance, dtype=object), n_queries, n_documents)
    if gains.shape != (n_queries, n_documents):
        raise ValueError(
            f"The relevance matrix has shape {gains.shape}. It needs a row for each query and a "
            f"column for each document, ({n_queries}, {n_documents}); or pass a flat list with "
            f"one document number for each query. {SEVERAL}"
        )
    gains = sparse.csr_array(gains, copy=True)
    gains.sum_duplicates()
    gains.eliminate_zeros()
    if (gains.data < 0).any():
        raise ValueError(
            "The relevance matrix has negative gains. Give 0 to a document that is not relevant, "
            "and more to one that is."
        )
    return gains


def _n_dimensions(relevance: MatrixLike) -> int:
    """Return NumPy's count, or 1 for lists of unequal length."""
    return getattr(relevance, "ndim", None) or np.asarray(relevance, dtype=object).ndim


def is_mappings(relevance: object) -> bool:
    """Whether judgements come as one dict for each query."""
    items = np.asarray(relevance, dtype=object).ravel()
    return len(items) > 0 and all(isinstance(item, Mapping) for item in items)


def _from_mappings(judged: Array, n_documents: int) -> Sparse:
    """Read a dict from document numbers to gains for each query."""
    numbers = np.array([number for gains in judged for number in gains] or [0])
    if numbers.dtype.kind not in "iu":
        raise ValueError("A query's dict must map row numbers of documents to gains. Convert ids.")
    _require_in_range(numbers, n_documents)
    starts = np.cumsum([0, *map(len, judged)])
    values = np.array([gain for gains in judged for gain in gains.values()], dtype=np.float64)
    gains = sparse.csr_array((values, numbers[: len(values)], starts), (len(judged), n_documents))
    return check_array(gains, accept_sparse="csr", input_name="y")


def _require_in_range(numbers: Array, n_documents: int) -> None:
    """Refuse a number that names no document."""
    if numbers.min() < 0 or numbers.max() >= n_documents:
        culprit = numbers.min() if numbers.min() < 0 else numbers.max()
        raise ValueError(
            f"Document number {culprit} is out of range for {n_documents} documents. Count them "
            "from 0; for a query without an answer, pass an empty dict or an empty row."
        )


def _from_numbers(numbers: Array, n_queries: int, n_documents: int) -> Sparse:
    """Give each query's one document a gain of 1."""
    if numbers.dtype == object and all(np.isscalar(number) for number in numbers.ravel()):
        numbers = np.array(numbers.tolist())
    is_whole = numbers.dtype.kind in "iuf" and (numbers == np.round(numbers)).all()
    if numbers.shape != (n_queries,) or not is_whole:
        raise ValueError(
            f"The relevance must be a matrix of gains, or one whole document number for each of "
            f"the {n_queries} queries; got {numbers.dtype} of shape {numbers.shape}. {SEVERAL}"
        )
    _require_in_range(numbers, n_documents)
    places = (np.arange(n_queries), numbers.astype(np.intp))
    return sparse.csr_array((np.ones(n_queries), places), shape=(n_queries, n_documents))
