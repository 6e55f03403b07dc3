"""Rows to which a few can be added without copying the many."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from similarity_learn._shared.arrays import Array, Matrix, dense, inner, is_sparse, stack

RECENT_SHARE = 0.05  # of the settled rows, at which the recent ones join them


@dataclass(frozen=True)
class GrowingRows:
    """The settled rows, followed by the recent ones. Neither array is ever written to."""

    settled: Matrix
    recent: Matrix

    @classmethod
    def of(cls, rows: Matrix) -> Self:
        """Keep the rows, without a copy."""
        return cls(rows, rows[:0].copy())

    def extended(self, rows: Matrix) -> Self:
        """Add rows at the end."""
        rows = sparse.csr_array(rows) if is_sparse(self.settled) else dense(rows)
        recent = stack([self.recent, rows.astype(self.settled.dtype)])
        if recent.shape[0] > RECENT_SHARE * self.settled.shape[0]:
            return self.of(stack([self.settled, recent]))
        return type(self)(self.settled, recent)

    def take(self, which: Array) -> Matrix:
        """Return a copy of some rows, whose numbers ascend."""
        n_settled = self.settled.shape[0]
        settled, recent = np.split(which, [np.searchsorted(which, n_settled)])
        return stack([self.settled[settled], self.recent[recent - n_settled]])

    def products(self, queries: Matrix) -> Array:
        """Return the inner product of each query with each row, in the rows' precision."""
        queries = queries.astype(self.settled.dtype, copy=False)
        return np.hstack([inner(queries, part) for part in self._parts()])

    @cached_property
    def norms(self) -> Array:
        """The rows' squared lengths."""
        return np.concatenate([row_norms(part, squared=True) for part in self._parts()])

    def _parts(self) -> list[Matrix]:
        return [part for part in (self.settled, self.recent) if part.shape[0]]
