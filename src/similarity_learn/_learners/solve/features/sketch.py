"""A *sketch*: an approximate basis of a kernel's feature space, without a full eigendecomposition.

A blend needs only two parts of that space. One is the discriminant, which lies in the span of a few
ridge regressions on the classes. The other is the leading principal axes. The sketch is the exact
PCA within the subspace that these span.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular

from similarity_learn._learners.solve.data.dataset import Dataset
from similarity_learn._learners.solve.data.moments import Moments
from similarity_learn._learners.solve.features.pca import (
    Basis,
    NoVarianceError,
    basis_from_moments,
    basis_within,
    positive_eigenpairs,
    rounding_noise,
)
from similarity_learn._learners.solve.supervision.base import renumber_strata
from similarity_learn._shared.arrays import EPS, Array, indicator, reciprocal
from similarity_learn._shared.sampling import shuffle

# The discriminant at any ridge of the search is close to a combination of those at these two.
SKETCH_REGS = (0.5, 0.02)
# Added to the landmarks' kernel, relative to its norm, so that it has a Cholesky factor
JITTER = 1e-10
# A direction is dropped if its part outside the span of the others is shorter than this, because
# that part is mostly rounding error.
MIN_LENGTH = 1e-5


def sketch_from_gram(gram: Array, data: Dataset, n_axes: int, seed: int) -> tuple[Basis, Array]:
    """Approximate ``basis_from_gram``, for a positive definite kernel matrix (n, n)."""
    w = data.sample_weight
    shares = w / w.sum()
    mean = shares @ gram
    centered = gram - mean
    centered -= (mean - mean @ shares)[:, None]
    mean_eigenvalue = float(w @ centered.diagonal()) / (len(gram) - 1)
    if not mean_eigenvalue > rounding_noise(gram, EPS):
        raise NoVarianceError
    targets = np.empty((len(w), 0))
    if data.supervision.judges_all_pairs:
        members = indicator(renumber_strata(data.strata), np.ones(len(w)), data.n_strata)
        # The centred class indicators sum to zero, so the first one is redundant.
        targets = (members.T.toarray() - members @ shares)[:, 1:]
    root = np.sqrt(w)[:, None]
    weighted = centered if (w == 1).all() else root * centered * root.T
    span = root * _spanning_vectors(weighted, root * targets, mean_eigenvalue, n_axes, seed)
    span -= np.outer(shares, span.sum(axis=0))
    basis, coordinates = basis_within(span, centered @ span, w)
    return replace(basis, mean=mean, mean_eigenvalue=mean_eigenvalue), coordinates


def sketch_from_moments(
    moments: Moments, gram: Array, has_classes: bool, n_axes: int, seed: int
) -> Basis:
    """Approximate ``basis_from_moments``, for the moments of the rows' kernel values.

    Those values are whitened by ``gram`` (m, m), the kernel among the landmarks.
    """
    jitter = JITTER * np.abs(gram).sum(axis=1).max()
    factor = cholesky(gram + jitter * np.eye(len(gram)), lower=True, check_finite=False)

    def whiten(columns: Array, trans: str = "N") -> Array:
        return np.asarray(solve_triangular(factor, columns, trans, lower=True, check_finite=False))

    scatter = whiten(whiten(moments.scatter).T)
    mean_eigenvalue = float(scatter.trace()) / len(gram)
    if not mean_eigenvalue > moments.weight * jitter / len(gram):
        raise NoVarianceError
    class_means = moments.class_means if has_classes else moments.class_means[:0]
    centered_means = class_means - moments.mean
    span = _spanning_vectors(scatter, whiten(centered_means.T), mean_eigenvalue, n_axes, seed)
    eigenvalues, rotation, _ = positive_eigenpairs(span.T @ span, MIN_LENGTH**2)
    span = span @ (rotation / np.sqrt(eigenvalues))
    basis = basis_from_moments(moments, center=True, projection=whiten(span, "T"))
    return replace(basis, mean_eigenvalue=mean_eigenvalue)


def _spanning_vectors(
    A: Array, targets: Array, mean_eigenvalue: float, n_axes: int, seed: int
) -> Array:
    """Return unit columns that span (A + ridge)⁻¹ targets and about A's leading eigenvectors."""
    parts = []
    for reg in SKETCH_REGS if targets.size else ():
        shifted = A.copy()
        shifted.flat[:: len(A) + 1] += reg * mean_eigenvalue
        factor = cho_factor(shifted.T, lower=True, overwrite_a=True, check_finite=False)
        parts.append(cho_solve(factor, targets, check_finite=False))
    if n_axes or not parts:
        # Random columns of A lie near its leading eigenvectors. One power iteration gets nearer.
        columns = shuffle(len(A), seed)[: max(n_axes, 2)]
        block = A[columns].T
        eigenvalues, rotation, _ = positive_eigenpairs(block.T @ block, 0.0)
        parts.append(A @ (block @ (rotation / np.sqrt(eigenvalues))))
    span = np.hstack(parts)
    return np.asarray(span * reciprocal(np.linalg.norm(span, axis=0)))
