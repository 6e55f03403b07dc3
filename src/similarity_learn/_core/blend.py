"""The blend: a weighted sum of three metrics, each of unit mean squared norm.

With C = within + ridge * I, the *whitened* metric is C⁻¹, the *discriminant* metric is
C⁻¹ - (C + between)⁻¹, and the third is the *identity*. The discriminant metric weights each
generalised eigenvector of (between, C) by λ / (1 + λ); its *flat* form weights them equally.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .arrays import Array, descending_eigh, reciprocal
from .basis import Basis
from .scatters import Scatters, Symmetric

# The least ridge, relative to the mean variance: a class without scatter has no whitening.
RIDGE_FLOOR = 1e-9


class Blend(NamedTuple):
    discriminant: float = 1.0
    whitened: float = 0.0
    identity: float = 0.0
    n_neighbors: int | None = None  # whiten along the edges to this many rows of the same class
    flat: bool = False

    @property
    def weights(self) -> tuple[float, float, float, float]:
        """Those of the flat and the plain discriminant, the whitened metric and the identity."""
        flat = self.discriminant * self.flat
        return flat, self.discriminant - flat, self.whitened, self.identity

    @property
    def full_rank(self) -> bool:
        return self.whitened > 0 or self.identity > 0


@dataclass(frozen=True)
class Terms:
    """Four matrices, in a frame, whose sums are all the blends at one ridge.

    They are V Vᵀ, V diag(shares) Vᵀ, diag(diagonal)² and the identity.
    """

    vectors: Array  # V: the generalised eigenvectors that separate
    shares: Array  # their λ / (1 + λ)
    diagonal: Array
    units: Array  # blend.weights @ units are the coefficients of the four matrices


@dataclass(frozen=True)
class Frame:
    """Axes in which every ridge is a change of scale, so that all share one factorisation."""

    basis: Basis
    axes: Array | None  # None for the basis itself
    spectrum: Array  # of ``within`` along the axes, or of S_e if there are none
    between: Symmetric
    total: Array  # S_e along the axes; just its diagonal if there are none

    @classmethod
    def of(cls, basis: Basis, scatters: Scatters, local: Array | None = None) -> Frame:
        """Factorise the scatters, with ``local`` in place of their own ``within`` if given."""
        if local is None and scatters.complementary:
            return cls(basis, None, basis.variances, scatters.between, basis.variances)
        spectrum, axes = descending_eigh(scatters.within if local is None else local)
        spread = axes * np.sqrt(basis.variances)[:, None]
        between = scatters.between.rotated(axes)
        return cls(basis, axes, np.maximum(spectrum, 0), between, spread.T @ spread)

    def terms(self, reg: float) -> Terms:
        ridge = max(reg, RIDGE_FLOOR) * self.basis.mean_variance
        diagonal = (self.spectrum + ridge) ** -0.5
        values, vectors = self.between.scaled(diagonal).eigenpairs()
        keep = values > 1e-10 * max(values[0], 1e-4)
        values, vectors = values[keep], vectors[:, keep] * diagonal[:, None]
        if self.axes is None:
            # C is S_e + ridge less the low-rank ``between``, so by Woodbury's identity
            # C⁻¹ is the diagonal (S_e + ridge)⁻¹ plus the discriminant metric.
            shares, vectors = values, vectors / np.sqrt(np.maximum(1 - values, 1e-14))
            spreads = self.total @ vectors**2
            whitened = self.total @ diagonal**2 + spreads @ shares
        else:
            shares = values / (1 + values)
            spreads = np.einsum("ij,ij->j", vectors, self.total @ vectors)
            whitened = np.diag(self.total) @ diagonal**2
        norms = np.array([spreads.sum(), spreads @ shares, whitened, self.basis.variances.sum()])
        units = np.diag(reciprocal(norms / self.basis.weight))
        units[2, 1] = units[2, 2] if self.axes is None else 0
        return Terms(vectors, shares, diagonal, units)

    def solve(self, terms: Terms, blend: Blend) -> tuple[Array, Array]:
        """Return the variances and directions of the blend's output, along its principal axes.

        Leading columns are therefore the best narrow approximation of the whole.
        """
        flat, plain, diagonal, identity = np.array(blend.weights) @ terms.units
        factor = terms.vectors * np.sqrt(flat + plain * terms.shares)
        if blend.full_rank:
            metric = factor @ factor.T
            metric[np.diag_indices_from(metric)] += diagonal * terms.diagonal**2 + identity
            factor = np.linalg.cholesky(metric)
            del metric
        if self.axes is not None:
            factor = self.axes @ factor
        spread = factor * np.sqrt(self.basis.variances / self.basis.weight)[:, None]
        spread = spread.T @ spread
        variances, rotation = descending_eigh(spread)
        return np.maximum(variances, 0), factor @ rotation
