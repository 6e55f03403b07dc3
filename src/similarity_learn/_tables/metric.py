"""The distance r between encoded rows, and the kernel k = (1 + m r) e⁻ʳ.

r² is a sum over the features. A number adds s² (x - z)², and a code adds s² if x and z differ.
"""

from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import row_norms

from similarity_learn._shared.arrays import Array, squared_distances

MAX_DISTANCE = 30.0  # keeps e⁻ʳ clear of slow, subnormal numbers
GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples spread evenly between two whole numbers


class Metric(NamedTuple):
    """Each feature's scale s, and whether it is a code."""

    scale: Array
    is_code: Array

    def numbers(self, X: Array) -> Array:
        """Return the scaled features, with zeros for the codes."""
        return np.asarray(X * (self.scale * ~self.is_code))

    def squares(self, A: Array, B: Array, dtype: type = np.float64) -> Array:
        """Return r² between the rows of A and of B."""
        center = B.mean(axis=0)
        right: Array = self.numbers(B - center).astype(dtype)
        left: Array = right if A is B else self.numbers(A - center).astype(dtype)
        norms = row_norms(left, squared=True), row_norms(right, squared=True)
        squares = squared_distances(left @ right.T, *norms)
        return self.add_codes(squares, A[:, self.is_code], B[:, self.is_code])

    def add_codes(self, squares: Array, left: Array, right: Array) -> Array:
        """Add the codes' part to r², in place. ``left`` and ``right`` hold only the codes."""
        for j, scale in enumerate(self.scale[self.is_code]):
            squares += (left[:, j, None] != right[:, j]) * squares.dtype.type(scale**2)
        return squares

    def variances(self, X: Array) -> Array:
        """Return half of each feature's mean part in r². Two codes nearly always differ."""
        return np.asarray(np.where(self.is_code, 0.5, X.var(axis=0)) * self.scale**2)

    def coordinates(self, X: Array) -> Array:
        """Return points whose Euclidean distance is about r, with each code at a random place."""
        points = self.numbers(X)
        places = np.abs(X[:, self.is_code]) % 2**20 * GOLDEN_RATIO % 1
        points[:, self.is_code] = places * np.sqrt(6) * self.scale[self.is_code]
        return points


def kernel_of(squares: Array, smoothness: float) -> Array:
    """Turn r² into the kernel's values. The array is overwritten."""
    r = np.minimum(np.sqrt(squares, out=squares), MAX_DISTANCE, out=squares)
    decay = np.exp(-r)
    r *= smoothness
    r += 1
    return np.asarray(np.multiply(r, decay, out=r))
