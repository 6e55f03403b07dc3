"""TF-IDF of character n-grams, and the inner products of listed pairs of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer

from similarity_learn._shared.arrays import Array, Sparse, reciprocal, rows_of

N_HASHES = 2**30  # so many that two n-grams hardly ever collide
# Frequencies count this many other rows too, so that a tiny table's shared values are still rare.
PRIOR_ROWS = 100
BLOCK_VALUES = 2**22  # of the rows that are multiplied at once


def ngrams(texts: Sequence[str] | Array, length: int) -> Sparse:
    """Mark each text's n-grams, (n, N_HASHES). A space stands before and after the text."""
    hashing = HashingVectorizer(
        analyzer="char",
        ngram_range=(length, length),
        preprocessor=lambda text: f" {text} ".ljust(length, "$") if text else "",
        n_features=N_HASHES,
        binary=True,
        norm=None,
        alternate_sign=False,
        dtype=np.float32,
    )
    places = {"": 0}
    rows = np.array([places.setdefault(text, len(places)) for text in texts], np.intp)
    return sparse.csr_array(hashing.transform(places))[rows]


def rarity(counts: Array, n_rows: int) -> Array:
    """Return the inverse document frequency of what occurs in so many rows."""
    return np.asarray(np.log((n_rows + PRIOR_ROWS) / np.maximum(counts, 1)), np.float32)


@dataclass(frozen=True)
class Vocabulary:
    """The n-grams of a table, and how rare each is."""

    hashes: Array  # ascending
    idf: Array  # with one more entry, for an n-gram that the table lacks

    @classmethod
    def fit(cls, marks: Sparse) -> Self:
        """Count the rows that have each n-gram."""
        hashes, counts = np.unique(marks.indices, return_counts=True)
        return cls(hashes, rarity(np.r_[counts, 1], marks.shape[0]))

    def weighted(self, marks: Sparse) -> Sparse:
        """Return rows of unit length. An unknown n-gram counts only in that length."""
        n_texts, n_known = marks.shape[0], len(self.hashes)
        columns = np.searchsorted(self.hashes, marks.indices).astype(np.int32)
        is_known = np.r_[self.hashes, -1][columns] == marks.indices
        weights = marks.data * self.idf[np.where(is_known, columns, n_known)]
        rows = rows_of(marks)
        weights *= reciprocal(np.sqrt(np.bincount(rows, weights**2, n_texts)))[rows]
        entries = weights[is_known], (rows[is_known], columns[is_known])
        return sparse.csr_array(entries, shape=(n_texts, max(n_known, 1)))


def products(left: Sparse, right: Sparse, pairs: Array) -> Array:
    """Return the inner product of each pair's row of ``left`` and its row of ``right``."""
    found = np.zeros(len(pairs), np.float32)
    size = max(BLOCK_VALUES * right.shape[0] // max(right.nnz, 1), 1)
    for start in range(0, len(pairs), size):
        first, second = pairs[start : start + size].T
        found[start : start + size] = (left[first] * right[second]).sum(axis=1)
    return found
