"""The *unseen* directions: those in which no training row varies (the null space of S_e).

With fewer rows than features, most directions are unseen. They do not matter when a new row is
compared with training rows. When new rows are compared with each other, most of their variance lies
there. So a blend can keep these directions, with the weight that its whitened and identity metrics
would give them.
"""

import numpy as np
from scipy.linalg.lapack import dormqr

from similarity_learn._learners.solve.features.space import Space
from similarity_learn._shared.arrays import Array, dense, reciprocal
from similarity_learn._shared.rows import Rows

# With more features the unseen directions are dropped. At this limit the output has 4,096 columns,
# and the components take 134 MB.
MAX_FEATURES = 4096


def unseen_axes(space: Space) -> Array:
    """Return the unseen directions in terms of the input features, (n_features, n_unseen)."""
    scale, axes = _scaled_axes(space)
    used = scale > 0
    unseen = np.zeros((len(scale), used.sum() - space.basis.rank))
    if unseen.size:
        # They are the last columns of Q in a complete QR. Forming only those halves the cost.
        reflectors, factors = np.linalg.qr(axes[used], mode="raw")
        last = np.eye(used.sum(), unseen.shape[1], -space.basis.rank, order="F")
        unseen[used] = dormqr("L", "N", reflectors.T, factors, last, lwork=128 * len(last))[0]
    return np.asarray(unseen * scale[:, None])


def unseen_part(space: Space, X: Rows, coordinates: Array) -> Array:
    """Return the part of the scaled rows that lies outside the basis, (n, n_features).

    ``coordinates`` (n, rank) are those of the same rows in the basis. If the basis has full rank,
    the result has no columns.
    """
    if space.basis.rank == X.n_features:
        return np.empty((len(X), 0))
    scale, axes = _scaled_axes(space)
    return np.asarray((dense(X.read()) - space.basis.mean) * scale - coordinates @ axes.T)


def unseen_share(space: Space) -> float:
    """Estimate the share of a new row's variance that lies outside the training rows' span."""
    basis = space.basis
    if len(space.data) > 2 * basis.rank:
        return 0.0
    # A row's squared distance from the span of all the others is 1 / (the inverse Gram matrix)_ii.
    inverse_diagonal = np.square(space.coordinates() / basis.S_e).sum(axis=1)
    return float(np.median(reciprocal(inverse_diagonal)) / (basis.S_e.sum() / basis.weight))


def _scaled_axes(space: Space) -> tuple[Array, Array]:
    """Return the feature scale, and the basis as orthonormal axes of the scaled features."""
    basis = space.basis
    scale = np.ones(len(basis.mean)) if space.feature_scale is None else space.feature_scale
    return scale, basis.directions(np.eye(basis.rank)) * reciprocal(scale)[:, None]
