"""An inverted index that proposes a few candidates for each record, in linear time.

A record looks up its rarest n-grams until it has met a fixed number of other records, and keeps
those with which it shares the most. So nobody has to write blocking rules.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from similarity_learn._shared.arrays import Array, Sparse, rows_of, scale_rows
from similarity_learn._shared.reporting import track

BUDGET = 2000  # entries of the index that one record may look at
MAX_POSTINGS = 300  # a common n-gram lists only so many records
BLOCK_ROWS = 1000


@dataclass(frozen=True)
class Index:
    """For each n-gram, the records that have it."""

    postings: Sparse  # (n_terms, n_records)
    sources: Array

    @classmethod
    def of(cls, rows: Sparse, sources: Array, is_listed: Array) -> Self:
        """Index the TF-IDF rows of some records."""
        postings = sparse.csr_array(scale_rows(rows, is_listed.astype(rows.dtype)).T)
        return cls(_largest_in_each_row(postings, MAX_POSTINGS), sources)

    def candidates(self, rows: Sparse, sources: Array, count: int) -> Array:
        """Return pairs of a query and a record of another source, ``count`` or fewer for each."""
        lengths = np.diff(self.postings.indptr)
        found = [np.empty((0, 2), np.intp)]
        for start in track(range(0, rows.shape[0], BLOCK_ROWS), "candidates"):
            block = slice(start, start + BLOCK_ROWS)
            scores = _within_budget(rows[block], lengths) @ self.postings
            scores.data *= sources[block][rows_of(scores)] != self.sources[scores.indices]
            scores.eliminate_zeros()
            best = _largest_in_each_row(scores, count)
            found.append(np.c_[start + rows_of(best), best.indices])
        return np.concatenate(found)


def _within_budget(rows: Sparse, lengths: Array) -> Sparse:
    """Keep each row's rarest terms, while their postings fit the budget."""
    of_entry = rows_of(rows)
    order = np.lexsort((-rows.data, of_entry))
    spent = np.r_[0, np.cumsum(lengths[rows.indices[order]])]
    kept = order[spent[1:] - spent[rows.indptr[of_entry]] <= BUDGET]
    return sparse.csr_array((rows.data[kept], (of_entry[kept], rows.indices[kept])), rows.shape)


def _largest_in_each_row(matrix: Sparse, count: int) -> Sparse:
    """Keep at most ``count`` entries of each row. The matrix is overwritten."""
    for row in np.flatnonzero(np.diff(matrix.indptr) > count):
        values = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        values[np.argpartition(values, -count)[:-count]] = 0
    matrix.eliminate_zeros()
    return matrix
