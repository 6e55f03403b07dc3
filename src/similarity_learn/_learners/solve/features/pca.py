"""PCA: a basis in which the total scatter S_e (Chen et al., Eq. 21) is diagonal and of full rank.

The *inputs* are what the learned map acts on: a row's features, or its kernel values.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from similarity_learn._learners.solve.data.moments import Moments, moments_of
from similarity_learn._shared.arrays import EPS, Array, Matrix, descending_eigh, project
from similarity_learn._shared.memory import blocks
from similarity_learn._shared.rows import Rows


class NoVarianceError(ValueError):
    """All rows are the same point, so there is no principal axis."""

    def __str__(self) -> str:
        return (
            "The rows do not differ, so there is nothing to learn. Check X for constant "
            "features. With a kernel, subtract any large offset, and suit gamma to the scale of X."
        )


@dataclass(frozen=True)
class Basis:
    """Principal axes, by descending variance."""

    mean: Array  # (n_inputs,); zero without centring
    # (n_inputs, rank); with ``expand_axes``, (n_rows, rank) coefficients of the training rows
    axes: Array
    S_e: Array  # (rank,): the diagonal of the total scatter
    mean_eigenvalue: float  # of S_e, before any truncation; ``reg`` is a multiple of it
    weight: float  # the total weight of the rows
    # Turns coefficients of the training rows into directions over the inputs. With many features,
    # this avoids storing the axes in full.
    expand_axes: Callable[[Array], Array] | None = None
    # Returns the inner products of new rows with the training rows. It is set if those are few.
    products: Callable[[Matrix], Array] | None = None
    n_constant: int = 0  # inputs that never vary, such as most columns of hashed words
    indefinite: bool = False  # the kernel had negative eigenvalues, which were dropped
    outside_scatter: float = 0.0  # S_e along the directions that are outside the basis

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.S_e)

    def directions(self, W: Array) -> Array:
        """Convert directions W (rank, d) in the basis to directions over the inputs.

        The result has the shape (n_inputs, d).
        """
        combined = self.axes @ W
        return combined if self.expand_axes is None else self.expand_axes(combined)

    def project(self, inputs: Rows) -> Array:
        """Return the coordinates (n, rank) of rows of inputs."""
        if (products := self.products) is not None:
            return inputs.mapped(lambda X: products(X) @ self.axes, self.rank).collect()
        result = np.empty((len(inputs), self.rank))
        parts = [slice(None)]
        if self.expand_axes is not None:  # expand only a few axes at a time
            parts = blocks(self.rank, 8 * inputs.n_features, 32)
        for part in parts:
            axes = self.axes
            if self.expand_axes is not None:
                axes = self.expand_axes(axes[:, part])
            for block in inputs.blocks(at_least=256):
                result[block, part] = project(inputs.read(block), self.mean, axes)
        return result

    def variance(self, W: Array) -> float:
        """Return the mean squared norm of the training rows under W (rank, d)."""
        return float(self.S_e @ (W**2).sum(axis=1) / self.weight)

    def truncated(self, limit: float | None) -> Basis:
        """Keep the leading axes: an int is their number, a float their share of the variance."""
        if limit is None:
            return self
        if not isinstance(limit, int | np.integer):
            shares = np.cumsum(self.S_e) / self.S_e.sum()
            limit = int(np.searchsorted(shares, limit * (1 - 1e-12))) + 1
        return replace(self, axes=self.axes[:, :limit], S_e=self.S_e[:limit])


def _checked_basis(mean: Array, axes: Array, S_e: Array, weight: float) -> Basis:
    """Build the basis, or raise NoVarianceError if it has no axis."""
    if len(S_e) == 0:
        raise NoVarianceError
    return Basis(mean, axes, S_e, float(S_e.mean()), weight)


def basis_from_moments(moments: Moments, center: bool, projection: Array | None = None) -> Basis:
    """Find the principal axes of inputs @ projection, from the inputs' scatter matrix.

    ``projection`` is a matrix (n_inputs, k), or a vector (n_inputs,) that scales the columns. It is
    multiplied into the axes, so the basis acts on the inputs themselves.
    """
    mean = moments.mean if center else np.zeros_like(moments.mean)
    scatter = moments.scatter_about(mean)
    if projection is None or projection.ndim == 1:
        factors = np.ones(len(mean)) if projection is None else projection
        used = np.flatnonzero(factors * scatter.diagonal() > 0)  # many pixels and words never vary
        if len(used) == 0:
            raise NoVarianceError
        factors = factors[used, None]
        S_e, vectors = descending_eigh(scatter[np.ix_(used, used)] * factors.T * factors)
        axes = np.zeros((len(mean), len(used)))
        axes[used] = vectors * factors
    else:
        S_e, axes = descending_eigh(projection.T @ scatter @ projection)
        axes = projection @ axes
    # Drop the axes whose variance is only rounding error. That error is estimated for each axis
    # from the features that it uses, so that features in small units are kept.
    rounding = 4 * moments.resolution * np.sqrt(len(mean)) * np.diag(scatter)
    rounding += moments.weight * (4 * EPS * mean) ** 2
    noise = np.einsum("i,ij,ij->j", rounding, axes, axes)
    keep = noise + 4 * EPS * len(S_e) * S_e[:1].sum() < S_e
    return _checked_basis(mean, axes.compress(keep, axis=1), S_e[keep], moments.weight)


def basis_from_gram(
    gram: Array, sample_weight: Array, center: bool, resolution: float = EPS
) -> tuple[Basis, Array]:
    """Run kernel PCA on the rows' inner products (n, n).

    Returns the basis, which acts on a row's inner products with the n rows, and the coordinates (n,
    rank) of those n rows. ``resolution`` is the relative precision of ``gram``.
    """
    weight = float(sample_weight.sum())
    root = np.sqrt(sample_weight)
    mean = sample_weight @ gram / weight if center else np.zeros(len(gram))
    centered = gram - mean
    centered -= (mean - mean @ sample_weight / weight)[:, None]
    if (sample_weight != 1).any():
        centered *= root
        centered *= root[:, None]
    noise = rounding_noise(gram, resolution) * sample_weight.mean()
    S_e, vectors, indefinite = positive_eigenpairs(centered, noise)
    axes = vectors * (root[:, None] / np.sqrt(S_e))
    if center:  # rounding leaves a little of the mean in the axes of low variance
        axes -= np.outer(sample_weight / weight, axes.sum(axis=0))
    coordinates = vectors * (np.sqrt(S_e) / root[:, None])
    return replace(_checked_basis(mean, axes, S_e, weight), indefinite=indefinite), coordinates


def basis_within(span: Array, gram_span: Array, sample_weight: Array) -> tuple[Basis, Array]:
    """Run PCA within a subspace, and return the basis and the rows' coordinates (n, rank).

    Each column of ``span`` (n, k) holds the coefficients of one combination of the centred rows.
    ``gram_span`` (n, k) is the Gram matrix of those rows times ``span``.
    """
    eigenvalues, rotation, _ = positive_eigenpairs(span.T @ gram_span, 0.0)
    moments = moments_of(Rows(gram_span), np.zeros(len(gram_span), int), sample_weight)
    basis = basis_from_moments(moments, center=False, projection=rotation / np.sqrt(eigenvalues))
    return replace(basis, axes=span @ basis.axes), gram_span @ basis.axes


def positive_eigenpairs(gram: Array, noise: float) -> tuple[Array, Array, bool]:
    """Return the eigenvalues of a symmetric matrix that exceed ``noise``, and their vectors.

    The third result says whether the matrix is indefinite: whether it has a negative eigenvalue
    that rounding cannot explain.
    """
    values, vectors = descending_eigh(gram)
    noise += 4 * EPS * len(values) * np.abs(values).max()
    rank = int((values > noise).sum())
    indefinite = bool(values[-1] < -10 * noise - 1e-7 * values[0])
    return values[:rank], vectors[:, :rank], indefinite


def rounding_noise(gram: Array, resolution: float) -> float:
    """Return a bound on the eigenvalues that rounding errors in a Gram matrix can cause."""
    size = len(gram)
    return float(max(gram.max(), -gram.min()) * 4 * (EPS * size + resolution * np.sqrt(size)))
