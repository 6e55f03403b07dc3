"""The directions in which no training row varies. With fewer rows than features, that is most.

Against a gallery of training rows they do not matter. Where new rows meet new rows they hold most
of what there is to compare, so a blend can keep them as its whitened and identity metrics would.
"""

import numpy as np
from scipy.linalg.lapack import dormqr

from similarity_learn._learners.solve.features.space import Space
from similarity_learn._shared.arrays import Array, dense, reciprocal
from similarity_learn._shared.rows import Rows

MAX_FEATURES = 4096  # the output then has as many columns, and the map takes 134 MB


def unseen_axes(space: Space) -> Array:
    """Return the unseen directions over the inputs, (n_features, n_unseen)."""
    scale, axes = _scaled_axes(space)
    used = scale > 0
    unseen = np.zeros((len(scale), used.sum() - space.basis.rank))
    if unseen.size:  # the last columns of a complete QR, at half the cost of all
        reflectors, factors = np.linalg.qr(axes[used], mode="raw")
        last = np.eye(used.sum(), unseen.shape[1], -space.basis.rank, order="F")
        unseen[used] = dormqr("L", "N", reflectors.T, factors, last, lwork=128 * len(last))[0]
    return np.asarray(unseen * scale[:, None])


def unseen_part(space: Space, X: Rows, coordinates: Array) -> Array:
    """Return what their coordinates (n, rank) leave out of the scaled rows, (n, n_features)."""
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
    """Return the features' factors, and the basis as orthonormal axes of the scaled features."""
    basis = space.basis
    scale = np.ones(len(basis.mean)) if space.feature_scale is None else space.feature_scale
    return scale, basis.directions(np.eye(basis.rank)) * reciprocal(scale)[:, None]
