"""A lazy view of rows, so that memory maps and kernel values are only ever read in blocks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from .arrays import Array, Matrix, scale_columns
from .memory import MIB, blocks, working_bytes

CACHE_BYTES = 256 * MIB


@dataclass(frozen=True)
class Rows:
    """The rows ``index`` of ``source``, passed through ``steps`` when they are read."""

    source: Matrix
    index: Array | None = None
    steps: tuple[Callable[[Matrix], Matrix], ...] = ()
    dense_width: int | None = None  # set once a step makes dense rows of this width

    def __len__(self) -> int:
        return int(self.source.shape[0] if self.index is None else len(self.index))

    @property
    def width(self) -> int:
        return int(self.source.shape[1] if self.dense_width is None else self.dense_width)

    @property
    def positions(self) -> Array:
        """Each row's number in the source."""
        return np.arange(len(self)) if self.index is None else self.index

    @property
    def row_bytes(self) -> float:
        """The memory that reading one row takes."""
        n, width = self.source.shape
        stored = 2 * self.source.nnz / max(n, 1) if sparse.issparse(self.source) else width
        return 8 * float(max(stored, self.dense_width or 0))

    def raw(self, which: slice | Array = slice(None)) -> Matrix:
        """Return rows as stored. The result may be a view: do not write to it."""
        return self.source[which if self.index is None else self.index[which]]

    def read(self, which: slice | Array = slice(None), dtype: Any = np.float64) -> Matrix:
        """Return rows as floats, after the steps. The result may be a view: do not write to it."""
        block = self.raw(which).astype(dtype, copy=False)
        for step in self.steps:
            block = step(block)
        return block

    def blocks(self, at_least: int = 1) -> list[slice]:
        return blocks(len(self), self.row_bytes, at_least)

    def take(self, which: Array) -> Rows:
        return replace(self, index=which if self.index is None else self.index[which])

    def mapped(self, step: Callable[[Matrix], Array], width: int) -> Rows:
        """Add a step that makes dense rows of the given width."""
        return replace(self, steps=(*self.steps, step), dense_width=width)

    def scaled(self, factors: Array | None) -> Rows:
        """Add a step that multiplies each column by its factor."""
        if factors is None:
            return self
        return replace(self, steps=(*self.steps, lambda block: scale_columns(block, factors)))

    def collect(self, dtype: Any = np.float64) -> Array:
        """Read dense rows, block by block, into one array."""
        result = np.empty((len(self), self.width), dtype)
        for block in self.blocks(at_least=256):
            result[block] = self.read(block)
        return result

    def cached(self) -> Rows:
        """Compute dense rows once if they are small, for work that reads them many times."""
        small = 8 * len(self) * self.width <= min(CACHE_BYTES, working_bytes())
        return Rows(self.collect()) if small and self.steps else self
