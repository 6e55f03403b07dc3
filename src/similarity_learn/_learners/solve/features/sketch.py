"""A sketch of a kernel's feature space, without a full eigendecomposition.

A blend needs two things of that space: the discriminant, which lies in the span of a few ridge
regressions on the classes, and the leading principal axes. Within those, PCA is exact.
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
from similarity_learn._learners.solve.supervision.base import close_gaps
from similarity_learn._shared.arrays import EPS, Array, indicator, reciprocal
from similarity_learn._shared.sampling import shuffle

# The discriminants at these ridges, mixed, come close to that at any ridge of the search.
SKETCH_REGS = (0.5, 0.02)
# Added to the landmarks' kernel, relative to its norm, so that it has a Cholesky factor
JITTER = 1e-10
MIN_LENGTH = 1e-5  # of what a direction adds to the others; less is mostly rounding


def sketch_from_gram(gram: Array, data: Dataset, n_axes: int, seed: int) -> tuple[Basis, Array]:
    """Do as ``basis_from_gram``, for the rows' own positive definite kernel (n, n)."""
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
        members = indicator(close_gaps(data.strata), np.ones(len(w)), data.n_strata)
        targets = (members.T.toarray() - members @ shares)[:, 1:]  # they add up to zero
    root = np.sqrt(w)[:, None]
    weighted = centered if (w == 1).all() else root * centered * root.T
    span = root * _span(weighted, root * targets, mean_eigenvalue, n_axes, seed)
    span -= np.outer(shares, span.sum(axis=0))
    basis, coordinates = basis_within(span, centered @ span, w)
    return replace(basis, mean=mean, mean_eigenvalue=mean_eigenvalue), coordinates


def sketch_from_moments(
    moments: Moments, gram: Array, has_classes: bool, n_axes: int, seed: int
) -> Basis:
    """Do as ``basis_from_moments``, for kernel values whitened by the landmarks' own (m, m)."""
    jitter = JITTER * np.abs(gram).sum(axis=1).max()
    factor = cholesky(gram + jitter * np.eye(len(gram)), lower=True, check_finite=False)

    def whiten(columns: Array, trans: str = "N") -> Array:
        return np.asarray(solve_triangular(factor, columns, trans, lower=True, check_finite=False))

    scatter = whiten(whiten(moments.scatter).T)
    mean_eigenvalue = float(scatter.trace()) / len(gram)
    if not mean_eigenvalue > moments.weight * jitter / len(gram):
        raise NoVarianceError
    gaps = (moments.class_means - moments.mean)[: None if has_classes else 0]
    span = _span(scatter, whiten(gaps.T), mean_eigenvalue, n_axes, seed)
    lengths, rotation, _ = positive_eigenpairs(span.T @ span, MIN_LENGTH**2)
    span = span @ (rotation / np.sqrt(lengths))
    basis = basis_from_moments(moments, center=True, premap=whiten(span, "T"))
    return replace(basis, mean_eigenvalue=mean_eigenvalue)


def _span(A: Array, targets: Array, mean_eigenvalue: float, n_axes: int, seed: int) -> Array:
    """Return unit columns that span (A + ridge)⁻¹ targets, and A's leading eigenvectors."""
    parts = []
    for reg in SKETCH_REGS if targets.size else ():
        shifted = A.copy()
        shifted.flat[:: len(A) + 1] += reg * mean_eigenvalue
        factor = cho_factor(shifted.T, lower=True, overwrite_a=True, check_finite=False)
        parts.append(cho_solve(factor, targets, check_finite=False))
    if n_axes or not parts:
        # A's own columns lean toward its leading eigenvectors, and one product more so.
        columns = shuffle(len(A), seed)[: max(n_axes, 2)]
        block = A[columns].T
        lengths, rotation, _ = positive_eigenpairs(block.T @ block, 0.0)
        parts.append(A @ (block @ (rotation / np.sqrt(lengths))))
    span = np.hstack(parts)
    return np.asarray(span * reciprocal(np.linalg.norm(span, axis=0)))
