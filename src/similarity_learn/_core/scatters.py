"""The scatter matrices of a pair of graphs, in the coordinates of a PCA basis."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from .arrays import Array, descending_eigh
from .basis import Basis
from .graphs import Graph, degrees
from .moments import Moments
from .rows import Rows


@dataclass(frozen=True)
class Symmetric:
    """The matrix factor @ core @ factor.T, or just ``core`` if there is no factor."""

    core: Array
    factor: Array | None = None

    def full(self) -> Array:
        return self.core if self.factor is None else self.factor @ self.core @ self.factor.T

    def scaled(self, scale: Array) -> Symmetric:
        """Return diag(scale) @ self @ diag(scale)."""
        if self.factor is None:
            return Symmetric(self.core * scale * scale[:, None])
        return Symmetric(self.core, self.factor * scale[:, None])

    def rotated(self, axes: Array) -> Symmetric:
        """Return axes.T @ self @ axes."""
        if self.factor is None:
            return Symmetric(axes.T @ self.core @ axes)
        return Symmetric(self.core, axes.T @ self.factor)

    def eigenpairs(self) -> tuple[Array, Array]:
        """Return descending eigenpairs; with a factor, only those within its span."""
        if self.factor is None:
            return descending_eigh(self.core)
        span, triangle = np.linalg.qr(self.factor)
        values, vectors = descending_eigh(triangle @ self.core @ triangle.T)
        return values, span @ vectors


class Scatters(Protocol):
    @property
    def numerator(self) -> Symmetric:
        """S_δ + S_e, which unlike S_δ (Eq. 18) has low rank for the global binary graph."""

    @property
    def within(self) -> Array:
        """The scatter along the intrinsic graph: for classes, the within-class scatter."""

    @property
    def between(self) -> Symmetric:
        """What the penalty graph adds to ``within``: for classes, the between-class scatter."""

    @property
    def complementary(self) -> bool:
        """Whether within + between is S_e."""


def _outer_sum(vectors: Array, shared: float = 0.0) -> Symmetric:
    """Return Σ v vᵀ + shared * (Σ v)(Σ v)ᵀ over the rows, as a factor only if that is smaller."""
    count, rank = vectors.shape
    if count < rank:
        return Symmetric(np.eye(count) + shared, vectors.T)
    total = vectors.sum(axis=0)
    return Symmetric(vectors.T @ vectors + shared * np.outer(total, total))


@dataclass(frozen=True)
class ClassScatters:
    """The global binary graph, from class sums alone."""

    variances: Array
    class_weights: Array
    class_means: Array
    unlabeled: Array | None  # the share of S_e that comes from rows without edges
    complementary: bool

    @classmethod
    def from_moments(cls, moments: Moments, basis: Basis, center: bool) -> ClassScatters:
        rest = None
        if moments.unlabeled is not None:
            rest = basis.axes.T @ moments.unlabeled.scatter_about(basis.mean) @ basis.axes
        means = (moments.class_means - basis.mean) @ basis.axes
        return cls(basis.variances, moments.class_weights, means, rest, center and rest is None)

    @cached_property
    def numerator(self) -> Symmetric:
        # 2 Σ s_c s_cᵀ - s sᵀ, for the class sums s_c and their total s
        sums = _outer_sum(np.sqrt(2) * self.class_weights[:, None] * self.class_means, -0.5)
        return sums if self.unlabeled is None else Symmetric(sums.full() + self.unlabeled)

    @property
    def within(self) -> Array:
        means = np.sqrt(self.class_weights)[:, None] * self.class_means
        within = np.diag(self.variances) - means.T @ means
        return np.asarray(within if self.unlabeled is None else within - self.unlabeled)

    @cached_property
    def between(self) -> Symmetric:
        gaps = self.class_means - np.average(self.class_means, axis=0, weights=self.class_weights)
        return _outer_sum(np.sqrt(self.class_weights)[:, None] * gaps)


@dataclass(frozen=True)
class Features:
    """Dense, centred rows, and the axes that take their scatters into the basis."""

    rows: Rows
    axes: Array | None  # None if the rows are coordinates already

    def form(self, graph: Graph, scale: Array, diagonal: Array) -> Array:
        """Return Fᵀ (diag(scale) Δ diag(scale) + diag(diagonal)) F in the basis."""
        total = np.zeros((self.rows.width,) * 2)
        pending = diagonal != 0
        for which, product in graph.multiply(self.rows, scale):
            F = self.rows.read(which)
            total += F.T @ (scale[which, None] * product + diagonal[which, None] * F)
            pending[which] = False
        isolated = self.rows.take(np.flatnonzero(pending))
        for block in isolated.blocks(at_least=isolated.width):
            F = isolated.read(block)
            total += F.T @ (diagonal[pending][block, None] * F)
        total = total if self.axes is None else self.axes.T @ total @ self.axes
        return np.asarray((total + total.T) / 2)

    def laplacian(self, graph: Graph, scale: Array) -> Array:
        """Return Σ over edges of δ_ij scale_i scale_j (f_i - f_j)(f_i - f_j)ᵀ."""
        return -self.form(graph, scale, -scale * degrees(graph, scale))

    def within(self, graph: Graph, weights: Array) -> Array:
        """Divide each edge by the size of its neighbourhoods, so that cliques give S_w."""
        return self.laplacian(graph, weights / np.sqrt(weights + degrees(graph, weights)))


@dataclass(frozen=True)
class GraphScatters:
    """Any two graphs. For the global binary graph these equal ``ClassScatters``."""

    features: Features
    intrinsic: Graph
    penalty: Graph
    weights: Array
    complementary: bool = False

    @cached_property
    def numerator(self) -> Symmetric:
        w = self.weights
        pull = self.features.form(self.intrinsic, w, w**2)
        return Symmetric(pull - self.features.form(self.penalty, w, 0 * w))

    @cached_property
    def within(self) -> Array:
        return self.features.within(self.intrinsic, self.weights)

    @cached_property
    def between(self) -> Symmetric:
        # The penalty edges stand for every pair that is not intrinsic. All pairs together
        # give the total scatter, and what exceeds ``within`` separates the rows.
        near, far = degrees(self.intrinsic, self.weights), degrees(self.penalty, self.weights)
        w = self.weights * (near + far > 0)
        if not far.any():
            total = self.features.form(self.penalty, w, self.weights)
            return Symmetric(total - self.within)
        others = max(w.sum() ** 2 - w @ (w + near), w @ far)
        total = self.features.laplacian(self.intrinsic, w)
        total += others / (w @ far) * self.features.laplacian(self.penalty, w)
        return Symmetric(total / w.sum() - self.within)
