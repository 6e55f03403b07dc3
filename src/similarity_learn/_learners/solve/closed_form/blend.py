"""The blend: a weighted sum of three metrics, each of unit mean squared norm. It is in no paper.

With C = S_w + ridge * I, the *whitened* metric is C⁻¹, the *discriminant* metric is
C⁻¹ - (C + S_b)⁻¹, and the third is the *identity*. The discriminant metric weights each
generalised eigenvector of (S_b, C) by λ / (1 + λ); its *flat* form weights them equally.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from similarity_learn._learners.solve.closed_form.scatter import Scatters, Symmetric
from similarity_learn._learners.solve.features.pca import Basis
from similarity_learn._shared.arrays import Array, descending_eigh, reciprocal

# The least ridge, relative to the mean variance: a class without scatter has no whitening.
RIDGE_FLOOR = 1e-9
MAX_KEPT_ENTRIES = 100_000


class Blend(NamedTuple):
    """The user's ``blend`` parameter."""

    discriminant: float = 1.0
    whitened: float = 0.0
    identity: float = 0.0
    n_neighbors: int | None = None  # whiten along the edges to this many rows of the same class
    flat: bool = False
    offset: float = 0.0  # from the origin, in units of the output's root mean square norm

    @property
    def weights(self) -> tuple[float, float, float, float]:
        """Those of the flat and the plain discriminant, the whitened metric and the identity."""
        flat = self.discriminant * self.flat
        return flat, self.discriminant - flat, self.whitened, self.identity

    @property
    def full_rank(self) -> bool:
        """Whether it keeps more than the directions that part the classes."""
        return self.whitened > 0 or self.identity > 0

    @property
    def needs_rows(self) -> bool:
        """Whether it takes more than moments: neighbours, or the skew that directs an offset."""
        return self.n_neighbors is not None or self.offset > 0


@dataclass(frozen=True)
class BlendTerms:
    """Four matrices, along a factorisation's axes, whose sums are all the blends at one ridge.

    They are V Vᵀ, V diag(shares) Vᵀ, diag(whitening)² and the identity.
    """

    V: Array  # (rank, n_separating): the generalised eigenvectors that part the classes
    shares: Array  # (n_separating,): their λ / (1 + λ)
    whitening: Array  # (rank,)
    units: Array  # (4, 4): blend.weights @ units are the coefficients of the four matrices
    ridge: float

    def n_columns(self, blend: Blend) -> int:
        """Return a blend's width. The discriminant alone gains a column for an offset."""
        rank = len(self.V)
        n_separating = len(self.shares)
        if blend.full_rank:
            return rank
        return min(n_separating + bool(blend.offset and n_separating), rank)

    def mixture(self, blend: Blend) -> Array:
        """Return the coefficients of the four matrices, the offset and the unseen directions."""
        coefficients = np.array(blend.weights) @ self.units
        unseen = coefficients[2] / self.ridge + coefficients[3]  # these have no scatter
        return np.array([*coefficients, blend.offset**2 * sum(blend.weights), unseen])


@dataclass(frozen=True)
class BlendFactorization:
    """Axes along which every ridge is a change of scale, so that all ridges share the work."""

    basis: Basis
    axes: Array | None  # (rank, rank): the eigenvectors of S_w; None if the basis itself serves
    spectrum: Array  # (rank,): of S_w along the axes, or of S_e if there are none
    S_b: Symmetric  # along the axes
    S_e: Array  # along the axes; just its diagonal if there are none
    _terms: dict[float, BlendTerms] = field(default_factory=dict)

    @classmethod
    def of(cls, basis: Basis, scatters: Scatters, S_w: Array | None = None) -> BlendFactorization:
        """Factorise the scatters, with ``S_w`` in place of their own if it is given."""
        if S_w is None and scatters.add_up_to_total:
            return cls(basis, None, basis.S_e, scatters.S_b, basis.S_e)
        spectrum, axes = descending_eigh(scatters.S_w if S_w is None else S_w)
        root = axes * np.sqrt(basis.S_e)[:, None]
        return cls(basis, axes, np.maximum(spectrum, 0), scatters.S_b.rotated(axes), root.T @ root)

    def terms(self, reg: float) -> BlendTerms:
        """Return the terms at one ridge. Those of low rank are kept for the next call."""
        terms = self._terms.get(reg) or self._solve_terms(reg)
        if terms.V.size <= MAX_KEPT_ENTRIES:
            self._terms[reg] = terms
        return terms

    def _solve_terms(self, reg: float) -> BlendTerms:
        """Solve the generalised eigenproblem at one ridge, and find each metric's unit."""
        ridge = max(reg, RIDGE_FLOOR) * self.basis.mean_eigenvalue
        whitening = (self.spectrum + ridge) ** -0.5
        values, V = self.S_b.scaled(whitening).eigenpairs()
        separates = values > 1e-10 * max(values[0], 1e-4)
        values = values[separates]
        V = V[:, separates] * whitening[:, None]
        if self.axes is None:
            # C is S_e + ridge less the low-rank S_b, so by Woodbury's identity
            # C⁻¹ is the diagonal (S_e + ridge)⁻¹ plus the discriminant metric.
            shares = values
            V = V / np.sqrt(np.maximum(1 - values, 1e-14))
            spreads = self.S_e @ V**2
            whitened = self.S_e @ whitening**2 + spreads @ shares
        else:
            shares = values / (1 + values)
            spreads = np.einsum("ij,ij->j", V, self.S_e @ V)
            whitened = np.diag(self.S_e) @ whitening**2
        norms = np.array([spreads.sum(), spreads @ shares, whitened, self.basis.S_e.sum()])
        units = np.diag(reciprocal(norms / self.basis.weight))
        units[2, 1] = units[2, 2] if self.axes is None else 0
        return BlendTerms(V, shares, whitening, units, ridge)

    def solve(self, terms: BlendTerms, blend: Blend) -> tuple[Array, Array]:
        """Return the variances (d,) and directions W (rank, d) of the blend's output.

        They are its principal axes, so leading columns approximate the whole best.
        """
        flat, plain, whitened, identity = terms.mixture(blend)[:4]
        W = terms.V * np.sqrt(flat + plain * terms.shares)
        if blend.full_rank:
            M = W @ W.T
            M[np.diag_indices_from(M)] += whitened * terms.whitening**2 + identity
            W = np.linalg.cholesky(M)
            del M
        W = W if self.axes is None else self.axes @ W
        variances, rotation = principal_axes(self.basis, W)
        return variances, W @ rotation


def principal_axes(basis: Basis, W: Array) -> tuple[Array, Array]:
    """Return the variances (d,) of the outputs of W @ rotation, and that decorrelating rotation."""
    covariance = W * np.sqrt(basis.S_e / basis.weight)[:, None]
    covariance = covariance.T @ covariance
    variances, rotation = descending_eigh(covariance)
    return np.maximum(variances, 0), rotation
