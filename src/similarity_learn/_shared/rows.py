"""A lazy view of rows, so that memory maps and kernel values are only ever read in blocks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from similarity_learn._shared.arrays import Array, Matrix, is_sparse, scale_columns, stack
from similarity_learn._shared.memory import MIB, blocks, working_bytes

CACHE_BYTES = 256 * MIB
SINGLE_PRECISION_ENTRIES = 4_000_000  # larger matrices are searched in float32, twice as fast


@dataclass(frozen=True)
class Rows:
    """The rows ``index`` of ``source``, passed through ``steps`` when they are read."""

    source: Matrix
    index: Array | None = None
    steps: tuple[Callable[[Matrix], Matrix], ...] = ()
    n_mapped: int | None = None  # set once a step makes dense rows of this many columns

    def __len__(self) -> int:
        return int(self.source.shape[0] if self.index is None else len(self.index))

    @property
    def n_features(self) -> int:
        """How many columns ``read`` returns."""
        return int(self.source.shape[1] if self.n_mapped is None else self.n_mapped)

    @property
    def positions(self) -> Array:
        """Each row's index in ``source``, (n,)."""
        return np.arange(len(self)) if self.index is None else self.index

    @property
    def row_bytes(self) -> float:
        """The memory that reading one row takes."""
        n_rows, n_columns = self.source.shape
        stored = 2 * self.source.nnz / max(n_rows, 1) if is_sparse(self.source) else n_columns
        return 8 * float(max(stored, self.n_mapped or 0))

    def raw(self, which: slice | Array = slice(None)) -> Matrix:
        """Return rows as stored. The result may be a view: do not write to it."""
        return self.source[which if self.index is None else self.index[which]]

    def read(self, which: slice | Array = slice(None), dtype: DTypeLike = np.float64) -> Matrix:
        """Return rows as floats, after the steps. The result may be a view: do not write to it."""
        block = self.raw(which).astype(dtype, copy=False)
        for step in self.steps:
            block = step(block)
        return block

    def blocks(self, at_least: int = 1) -> list[slice]:
        """Return slices of rows, each small enough to read at once."""
        return blocks(len(self), self.row_bytes, at_least)

    def take(self, which: Array) -> Rows:
        """Select rows by number, without reading them."""
        return replace(self, index=which if self.index is None else self.index[which])

    def find_in(self, other: Rows) -> Array:
        """Return each row's index in ``other``, a view of the same source, or else -1; (n,)."""
        order = np.argsort(other.positions)
        places = np.searchsorted(other.positions, self.positions, sorter=order)
        found = order[np.minimum(places, len(order) - 1)]
        return np.where(other.positions[found] == self.positions, found, -1)

    def mapped(self, step: Callable[[Matrix], Matrix], n_features: int) -> Rows:
        """Add a step that makes dense rows of ``n_features`` columns."""
        return replace(self, steps=(*self.steps, step), n_mapped=n_features)

    def scaled(self, factors: Array | None) -> Rows:
        """Add a step that multiplies each column by its factor."""
        if factors is None:
            return self
        return replace(self, steps=(*self.steps, lambda block: scale_columns(block, factors)))

    def collect(self, dtype: DTypeLike = np.float64) -> Array:
        """Read dense rows, block by block, into one array (n, n_features)."""
        result = np.empty((len(self), self.n_features), dtype)
        for block in self.blocks(at_least=256):
            result[block] = self.read(block)
        return result

    def compact(self) -> Matrix:
        """Read all rows into a new matrix for searching. A large dense one is float32."""
        if is_sparse(self.read(slice(1))):
            return stack([self.read(block) for block in self.blocks()])
        is_large = len(self) * self.n_features > SINGLE_PRECISION_ENTRIES
        return self.collect(np.float32 if is_large else np.float64)

    def cached(self) -> Rows:
        """Apply the steps once and keep the result, if it is small, for repeated reading."""
        small = 8 * len(self) * self.n_features <= min(CACHE_BYTES, working_bytes())
        return Rows(self.collect()) if small and self.steps else self
