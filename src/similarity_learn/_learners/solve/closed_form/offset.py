"""The blend's offset, which moves the output away from the origin without an intercept.

A centred cosine cannot separate classes that lie at the centre or along one ray. With a constant h
appended to the output, the cosine moves toward the Euclidean distance as h grows. Here the constant
is added to the last column, which varies least. That needs no intercept, because ``mean_`` is moved
to the point that maps to zero. With very few features no column can be spared, so the constant gets
one of its own, and the inputs get a column of ones.
"""

import numpy as np

from similarity_learn._learners.solve.features.pca import Basis
from similarity_learn._learners.solve.features.space import Space
from similarity_learn._shared.arrays import Array

# The standard deviation of a column that is added only to carry the offset, relative to that of the
# whole output. A smaller one would move ``mean_`` so far that float32 loses digits.
OFFSET_COLUMN_SIZE = 0.01
SAMPLE_ROWS = 3000  # the skew of the last column is measured on this many rows


def with_offset_column(basis: Basis, W: Array, variances: Array) -> tuple[Array, Array]:
    """Append a column of low variance to W (rank, d), to carry the offset. It needs d < rank.

    Its output is uncorrelated with the others. Returns W (rank, d + 1) and the variances (d + 1,).
    """
    d = W.shape[1]
    deviations = np.sqrt(basis.S_e[: d + 1] / basis.weight)
    # The covariances between the leading principal components, whitened, and the outputs
    covariances = W[: d + 1] * deviations[:, None]
    variance = min(OFFSET_COLUMN_SIZE**2 * variances.sum(), variances[-1])
    column = np.zeros(basis.rank)
    uncorrelated = np.linalg.qr(covariances, "complete")[0][:, -1]
    column[: d + 1] = uncorrelated / deviations * np.sqrt(variance)
    return np.column_stack([W, column]), np.r_[variances, variance]


def offset_of(space: Space, W: Array, variances: Array, size: float) -> Array:
    """Return the vector (d,) that is added to the output.

    Only its last entry is not zero. Its length is ``size`` times the output's root mean square
    norm.
    """
    offset = np.zeros(W.shape[1])
    if size:
        # The sign makes the longer tail point away from the origin, so that fewer rows are near it.
        sample = space.sample(SAMPLE_ROWS)
        last = sample.embed(W[:, -1:])[:, 0]
        skew = sample.data.sample_weight @ last**3
        offset[-1] = np.copysign(size * np.sqrt(variances.sum()), skew)
    return offset
