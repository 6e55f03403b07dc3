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
    """All rows are one point."""

    def __str__(self) -> str:
        return (
            "The rows do not differ, so there is nothing to learn. Check X for constant "
            "features. With a kernel, subtract any large offset, and suit gamma to the scale of X."
        )


@dataclass(frozen=True)
class Basis:
    """Principal axes, by descending variance."""

    mean: Array  # (n_inputs,); zero without centring
    axes: Array  # (n_inputs, rank), or what ``lift`` turns into that
    S_e: Array  # (rank,): the diagonal of the total scatter
    mean_eigenvalue: float  # of S_e, before any cap: the unit of ``reg``
    weight: float  # of all rows
    lift: Callable[[Array], Array] | None = None  # spares storing the axes of wide data
    # From new rows to their inner products with the rows that ``axes`` combines, if they are few
    products: Callable[[Matrix], Array] | None = None
    n_empty: int = 0  # inputs that never vary, as most columns of hashed words
    indefinite: bool = False  # a kernel's negative part was dropped

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.S_e)

    def directions(self, W: Array) -> Array:
        """Express directions in the basis, W (rank, d), over the inputs: (n_inputs, d)."""
        combined = self.axes @ W
        return combined if self.lift is None else self.lift(combined)

    def project(self, inputs: Rows) -> Array:
        """Return the coordinates (n, rank) of rows of inputs."""
        if (products := self.products) is not None:
            return inputs.mapped(lambda X: products(X) @ self.axes, self.rank).collect()
        result = np.empty((len(inputs), self.rank))
        parts = [slice(None)] if self.lift is None else blocks(self.rank, 8 * inputs.n_features, 32)
        for part in parts:
            axes = self.axes if self.lift is None else self.lift(self.axes[:, part])
            for block in inputs.blocks(at_least=256):
                result[block, part] = project(inputs.read(block), self.mean, axes)
        return result

    def variance(self, W: Array) -> float:
        """Return the mean squared norm of the training rows under W (rank, d)."""
        return float(self.S_e @ (W**2).sum(axis=1) / self.weight)

    def capped(self, limit: float | None) -> Basis:
        """Keep a number of leading axes, or those that hold a share of the variance."""
        if limit is None:
            return self
        if not isinstance(limit, int | np.integer):
            shares = np.cumsum(self.S_e) / self.S_e.sum()
            limit = int(np.searchsorted(shares, limit * (1 - 1e-12))) + 1
        return replace(self, axes=self.axes[:, :limit], S_e=self.S_e[:limit])


def _basis(mean: Array, axes: Array, S_e: Array, weight: float) -> Basis:
    """Build the basis, unless it is empty."""
    if len(S_e) == 0:
        raise NoVarianceError
    return Basis(mean, axes, S_e, float(S_e.mean()), weight)


def basis_from_moments(moments: Moments, center: bool, premap: Array | None = None) -> Basis:
    """Find the principal axes of inputs @ premap, from the scatter (n_inputs, n_inputs).

    ``premap`` is (n_inputs, k); or (n_inputs,), to scale the columns. It becomes part of the axes.
    """
    mean = moments.mean if center else np.zeros_like(moments.mean)
    scatter = moments.scatter_about(mean)
    if premap is None or premap.ndim == 1:
        factors = np.ones(len(mean)) if premap is None else premap
        used = np.flatnonzero(factors * scatter.diagonal() > 0)  # many pixels and words never vary
        if len(used) == 0:
            raise NoVarianceError
        factors = factors[used, None]
        S_e, vectors = descending_eigh(scatter[np.ix_(used, used)] * factors.T * factors)
        axes = np.zeros((len(mean), len(used)))
        axes[used] = vectors * factors
    else:
        S_e, axes = descending_eigh(premap.T @ scatter @ premap)
        axes = premap @ axes
    # Rounding scales with the features that an axis uses, so small features are not cut.
    rounding = 4 * moments.resolution * np.sqrt(len(mean)) * np.diag(scatter)
    rounding += moments.weight * (4 * EPS * mean) ** 2
    noise = np.einsum("i,ij,ij->j", rounding, axes, axes)
    keep = noise + 4 * EPS * len(S_e) * S_e[:1].sum() < S_e
    return _basis(mean, axes.compress(keep, axis=1), S_e[keep], moments.weight)


def basis_from_gram(
    gram: Array, sample_weight: Array, center: bool, resolution: float = EPS
) -> tuple[Basis, Array]:
    """Find the principal axes from the rows' inner products (n, n): kernel PCA.

    The basis acts on a row's inner products with the n rows. With it come those rows' own
    coordinates, (n, rank).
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
    if center:  # rounding leaks a little of the mean into the faint axes
        axes -= np.outer(sample_weight / weight, axes.sum(axis=0))
    coordinates = vectors * (np.sqrt(S_e) / root[:, None])
    return replace(_basis(mean, axes, S_e, weight), indefinite=indefinite), coordinates


def basis_within(span: Array, images: Array, sample_weight: Array) -> tuple[Basis, Array]:
    """Find the principal axes among combinations of the centred rows, ``span`` (n, k).

    ``images`` is their Gram matrix times ``span``. The coordinates (n, rank) are returned too.
    """
    lengths, rotation, _ = positive_eigenpairs(span.T @ images, 0.0)
    moments = moments_of(Rows(images), np.zeros(len(images), int), sample_weight)
    basis = basis_from_moments(moments, center=False, premap=rotation / np.sqrt(lengths))
    return replace(basis, axes=span @ basis.axes), images @ basis.axes


def positive_eigenpairs(gram: Array, noise: float) -> tuple[Array, Array, bool]:
    """Return the eigenpairs of (n, n) above the noise, and whether any lie well below zero."""
    values, vectors = descending_eigh(gram)
    noise += 4 * EPS * len(values) * np.abs(values).max()
    rank = int((values > noise).sum())
    return values[:rank], vectors[:, :rank], bool(values[-1] < -10 * noise - 1e-7 * values[0])


def rounding_noise(gram: Array, resolution: float) -> float:
    """Bound the eigenvalues that rounding the entries of a Gram matrix can make."""
    size = len(gram)
    return float(max(gram.max(), -gram.min()) * 4 * (EPS * size + resolution * np.sqrt(size)))
