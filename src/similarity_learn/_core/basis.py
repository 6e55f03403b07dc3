"""The PCA core: a basis in which the total scatter S_e is diagonal and has full rank."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .arrays import EPS, Array, descending_eigh, project
from .memory import blocks
from .moments import Moments
from .rows import Rows


@dataclass(frozen=True)
class Basis:
    """Principal axes, by descending variance."""

    mean: Array  # zero without centring
    axes: Array  # inputs x rank, or what ``lift`` turns into that
    variances: Array  # the eigenvalues of S_e
    mean_variance: float  # their mean before any cap: the unit of ``reg``
    weight: float  # of all rows
    lift: Callable[[Array], Array] | None = None  # spares storing the axes of wide data
    indefinite: bool = False  # a kernel's negative part was dropped

    @property
    def rank(self) -> int:
        return len(self.variances)

    def directions(self, vectors: Array) -> Array:
        """Express columns of coordinates as directions over the inputs."""
        combined = self.axes @ vectors
        return combined if self.lift is None else self.lift(combined)

    def coordinates(self, inputs: Rows) -> Array:
        """Project rows of inputs on the axes."""
        result = np.empty((len(inputs), self.rank))
        parts = [slice(None)] if self.lift is None else blocks(self.rank, 8 * inputs.width, 32)
        for part in parts:
            axes = self.axes if self.lift is None else self.lift(self.axes[:, part])
            for block in inputs.blocks(at_least=256):
                result[block, part] = project(inputs.read(block), self.mean, axes)
        return result

    def capped(self, limit: float | None) -> Basis:
        """Keep a number of leading axes, or those that hold a share of the variance."""
        if limit is None:
            return self
        if not isinstance(limit, int | np.integer):
            shares = np.cumsum(self.variances) / self.variances.sum()
            limit = int(np.searchsorted(shares, limit * (1 - 1e-12))) + 1
        return replace(self, axes=self.axes[:, :limit], variances=self.variances[:limit])


class NoVarianceError(ValueError):
    """All rows are one point."""


def _basis(mean: Array, axes: Array, variances: Array, weight: float) -> Basis:
    if len(variances) == 0:
        raise NoVarianceError(
            "The rows do not differ, so there is nothing to learn. Check X for constant "
            "features. With a kernel, subtract any large offset, and suit gamma to the scale of X."
        )
    return Basis(mean, axes, variances, float(variances.mean()), weight)


def basis_from_moments(moments: Moments, center: bool, frame: Array | None = None) -> Basis:
    """Find the principal axes of inputs @ frame. A vector as ``frame`` scales the columns."""
    mean = moments.mean if center else np.zeros_like(moments.mean)
    scatter = moments.scatter_about(mean)
    if frame is None:
        variances, axes = descending_eigh(scatter)
    elif frame.ndim == 1:
        variances, axes = descending_eigh(scatter * frame * frame[:, None])
        axes *= frame[:, None]
    else:
        variances, axes = descending_eigh(frame.T @ scatter @ frame)
        axes = frame @ axes
    # Rounding scales with the features that an axis uses, so small features are not cut.
    rounding = 4 * moments.resolution * np.sqrt(len(mean)) * np.diag(scatter)
    rounding += moments.weight * (4 * EPS * mean) ** 2
    noise = np.einsum("i,ij,ij->j", rounding, axes, axes)
    keep = variances > noise + 4 * EPS * len(variances) * variances[:1].sum()
    return _basis(mean, axes.compress(keep, axis=1), variances[keep], moments.weight)


def kernel_spectrum(gram: Array, noise: float) -> tuple[Array, Array, bool]:
    """Return the eigenpairs above the noise, and whether any lie well below zero."""
    values, vectors = descending_eigh(gram)
    noise += 4 * EPS * len(values) * np.abs(values).max()
    rank = int((values > noise).sum())
    return values[:rank], vectors[:, :rank], bool(values[-1] < -10 * noise - 1e-7 * values[0])


def entry_noise(gram: Array, resolution: float) -> float:
    """Bound the eigenvalues that rounding the entries of a Gram matrix can make."""
    size = len(gram)
    return float(max(gram.max(), -gram.min()) * 4 * (EPS * size + resolution * np.sqrt(size)))


def basis_from_gram(
    gram: Array, weights: Array, center: bool, resolution: float = EPS
) -> tuple[Basis, Array]:
    """Return the basis over a row's inner products with the training rows, and their scores."""
    weight, root = float(weights.sum()), np.sqrt(weights)
    mean = weights @ gram / weight if center else np.zeros(len(gram))
    centered = gram - mean
    centered -= (mean - mean @ weights / weight)[:, None]
    if (weights != 1).any():
        centered *= root
        centered *= root[:, None]
    noise = entry_noise(gram, resolution) * weights.mean()
    variances, vectors, indefinite = kernel_spectrum(centered, noise)
    axes = vectors * (root[:, None] / np.sqrt(variances))
    if center:  # rounding leaks a little of the mean into the faint axes
        axes -= np.outer(weights / weight, axes.sum(axis=0))
    scores = vectors * (np.sqrt(variances) / root[:, None])
    return replace(_basis(mean, axes, variances, weight), indefinite=indefinite), scores
