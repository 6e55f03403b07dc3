"""A fitted model's output: (inputs - mean) @ components.T."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from similarity_learn._shared.arrays import Array, Matrix, is_sparse, project
from similarity_learn._shared.memory import blocks, require_memory
from similarity_learn._shared.reporting import track
from similarity_learn._shared.rows import Rows

# For sparse rows the mapped mean is subtracted after the product. If it is this many times larger
# than the output, that would lose too many digits, and a slower method is used.
MAX_CANCELLATION = 1e6


@dataclass(frozen=True, eq=False)
class LinearOutput:
    """The learned linear map.

    It computes in double precision, so that duplicate rows get equal outputs in float32 too.
    """

    components: Array  # (n_components, n_inputs)
    mean: Array  # (n_inputs,)
    zero_radius: float = 0.0  # an output smaller than this is rounding error, and is set to zero

    def __call__(self, inputs: Rows, dtype: DTypeLike) -> Array:
        """Map rows of inputs in blocks, to (n, n_components)."""
        shape = (len(inputs), len(self.components))
        cure = "Transform the rows in batches, or lower n_components."
        n_values = shape[0] * shape[1] * np.dtype(dtype).itemsize / 8
        require_memory(n_values, f"An output of {shape}", cure)
        result = np.empty(shape, dtype)
        parts = blocks(len(inputs), max(inputs.row_bytes, 8 * shape[1]), at_least=512)
        with np.errstate(over="ignore", invalid="ignore"):
            for block in track(parts, "transform"):
                result[block] = self._transform_block(inputs.read(block))
                largest = np.abs(result[block]).max(axis=1)
                if not np.isfinite(largest).all():
                    raise ValueError(
                        f"The output overflows {result.dtype}. Rescale X as in training."
                    )
                result[block][largest < self.zero_radius] = 0
        return result

    def _transform_block(self, X: Matrix) -> Array:
        """Map one block of rows. For sparse rows, only the columns that occur in it are read."""
        if not is_sparse(X):
            return np.asarray((X - self.mean) @ self.components.T)
        used, columns = np.unique(X.indices, return_inverse=True)
        compact = type(X)((X.data, columns, X.indptr), shape=(X.shape[0], len(used)))
        output = compact @ self.components.T[used] - self._mapped_mean
        if np.abs(self._mapped_mean).max() > MAX_CANCELLATION * np.abs(output).max():
            return project(X, self.mean, self.components.T)
        return np.asarray(output)

    @cached_property
    def _mapped_mean(self) -> Array:
        return np.asarray(self.components @ self.mean)
