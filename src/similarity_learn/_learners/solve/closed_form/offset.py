"""The blend's offset: moving the output away from the origin, without an intercept.

A centred cosine cannot part classes that lie at the centre or along one ray. With a constant h
appended to the output, the cosine moves toward the Euclidean distance as h grows. Here the
constant is added to the last column, which varies least. A linear map can do that by itself:
``mean_`` moves to the point that maps to zero.
"""

import numpy as np

from similarity_learn._learners.solve.features.pca import Basis
from similarity_learn._learners.solve.features.space import Space
from similarity_learn._shared.arrays import Array

# The size of a column that is added only to carry the offset, relative to the whole output. A
# fainter one would move ``mean_`` so far that float32 loses digits.
FAINTNESS = 0.01
SAMPLE_ROWS = 3000  # on which the last column's skew is measured


def with_faint_column(basis: Basis, W: Array, variances: Array) -> tuple[Array, Array]:
    """Append to W (rank, d) a faint column that is uncorrelated with the others; d < rank."""
    d = W.shape[1]
    spreads = np.sqrt(basis.S_e[: d + 1] / basis.weight)
    covariances = W[: d + 1] * spreads[:, None]  # of the outputs and the leading axes, whitened
    variance = min(FAINTNESS**2 * variances.sum(), variances[-1])
    faint = np.zeros(basis.rank)
    faint[: d + 1] = np.linalg.qr(covariances, "complete")[0][:, -1] / spreads * np.sqrt(variance)
    return np.column_stack([W, faint]), np.r_[variances, variance]


def offset_of(space: Space, W: Array, variances: Array, size: float) -> Array:
    """Return what is added to the output, (d,): ``size`` times its root mean square norm."""
    offset = np.zeros(W.shape[1])
    if size:
        # The column's longer tail points outward, so that fewer rows come near the origin.
        sample = space.sample(SAMPLE_ROWS)
        last = sample.embed(W[:, -1:])[:, 0]
        skew = sample.data.sample_weight @ last**3
        offset[-1] = np.copysign(size * np.sqrt(variances.sum()), skew)
    return offset
