"""A matrix to which rows can be appended without copying all the earlier ones each time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from similarity_learn._shared.arrays import Array, Matrix, dense, inner, is_sparse, stack

MAX_RECENT = 0.05  # as a share of the older rows; then the two parts are joined


@dataclass(frozen=True)
class GrowingRows:
    """The older rows, followed by the recent ones. Neither array is ever written to."""

    older: Matrix
    recent: Matrix

    @classmethod
    def of(cls, rows: Matrix) -> Self:
        """Keep the rows, without a copy."""
        return cls(rows, rows[:0].copy())

    def extended(self, rows: Matrix) -> Self:
        """Add rows at the end."""
        rows = sparse.csr_array(rows) if is_sparse(self.older) else dense(rows)
        recent = stack([self.recent, rows.astype(self.older.dtype)])
        if recent.shape[0] > MAX_RECENT * self.older.shape[0]:
            return self.of(stack([self.older, recent]))
        return type(self)(self.older, recent)

    def take(self, which: Array) -> Matrix:
        """Return a copy of some rows, whose numbers ascend."""
        n_older = self.older.shape[0]
        older, recent = np.split(which, [np.searchsorted(which, n_older)])
        return stack([self.older[older], self.recent[recent - n_older]])

    def products(self, queries: Matrix) -> Array:
        """Return the inner product of each query with each row, in the rows' precision."""
        queries = queries.astype(self.older.dtype, copy=False)
        return np.hstack([inner(queries, part) for part in self._parts()])

    @cached_property
    def squared_lengths(self) -> Array:
        """The rows' squared lengths."""
        return np.concatenate([row_norms(part, squared=True) for part in self._parts()])

    def _parts(self) -> list[Matrix]:
        return [part for part in (self.older, self.recent) if part.shape[0]]
