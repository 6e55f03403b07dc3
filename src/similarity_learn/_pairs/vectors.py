"""Pairs that are given as vectors, in shape (n_pairs, 2, n_features)."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from similarity_learn._shared.arrays import Array
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.sampling import lexicographic_ranks


def check_vector_pairs(X: ArrayLike) -> Array:
    """Return pairs of vectors, (n_pairs, 2, n_features)."""
    checked: Array = check_array(X, allow_nd=True, input_name="X")
    if checked.ndim != 3 or checked.shape[1] != 2:
        raise ValueError(
            f"Pairs of vectors must have shape (n_pairs, 2, n_features); got {checked.shape}. "
            "For pairs of row numbers, give the rows as PairVerifier(rows=...)."
        )
    return checked


def distinct_rows(vector_pairs: ArrayLike) -> tuple[Array, Array]:
    """Turn pairs of vectors into their distinct rows, and pairs of row numbers."""
    X = check_vector_pairs(vector_pairs)
    X = X.reshape(-1, X.shape[2])
    ranks = lexicographic_ranks(Rows(X))
    _, first, numbers = np.unique(ranks, return_index=True, return_inverse=True)
    return X[first], numbers.reshape(-1, 2)
