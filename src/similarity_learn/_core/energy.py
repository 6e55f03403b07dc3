"""The information energy of an embedding (Liu et al., Eqs. 4 to 9), and its gradient.

Each row i has similar and dissimilar neighbours j, and the energy is

    Σ_i Σ_j c_ij exp(-|y_i - y_j|² / width) / N²,

where c_ij is (1 - μ) α_i for a similar neighbour and -μ (1 - α_i) for a dissimilar one, times
the weights of both rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from .arrays import Array, Matrix, squared_distances
from .memory import blocks

# Up to this many columns, working column by column beats gathering whole rows.
FEW_COLUMNS = 3


def potential(squared: Array, width: float) -> Array:
    """Return G for squared distances."""
    with np.errstate(over="ignore", under="ignore"):
        return np.asarray(np.exp(squared / -width))


def class_alpha(own: Array, other_squares: Array, total: Array | float) -> Array:
    """Eq. 7, from the weight of a neighbourhood's own class, Σ others², and all of it."""
    return np.asarray((1 - own / total) ** 2 + other_squares / total**2)


def edge_squares(Y: Array, Z: Array, source: Array, target: Array) -> Array:
    """Return |Y[source] - Z[target]|²."""
    squared = np.empty(len(source), Y.dtype)
    for block in blocks(len(source), 16 * Y.itemsize * Y.shape[1]):  # tiles that stay in the cache
        gaps = Y.take(source[block], axis=0)
        gaps -= Z.take(target[block], axis=0)
        squared[block] = row_norms(gaps, squared=True)
    return squared


def edge_energy(
    Y: Array, source: Array, target: Array, coefficients: Array, width: float
) -> tuple[float, Array]:
    """Return Σ c G(y_source - y_target), and its gradient with respect to Y."""
    if Y.shape[1] <= FEW_COLUMNS:
        return _narrow_edge_energy(Y, source, target, coefficients, width)
    terms = coefficients * potential(edge_squares(Y, Y, source, target), width)
    springs = sparse.coo_array((terms, (source, target)), shape=(len(Y),) * 2)
    degrees = np.bincount(source, terms, len(Y)) + np.bincount(target, terms, len(Y))
    return float(terms.sum()), (springs @ Y + springs.T @ Y - degrees[:, None] * Y) * (2 / width)


def _narrow_edge_energy(
    Y: Array, source: Array, target: Array, coefficients: Array, width: float
) -> tuple[float, Array]:
    columns, n = np.ascontiguousarray(Y.T), len(Y)
    total, gradient = 0.0, np.zeros_like(columns)
    for block in blocks(len(source), 512, at_least=4 * n):  # tiles that stay in the cache
        i, j = source[block], target[block]
        gaps = [column.take(i) - column.take(j) for column in columns]
        terms = coefficients[block] * potential(reduce(np.add, map(np.square, gaps)), width)
        total += float(terms.sum())
        for slope, gap in zip(gradient, gaps, strict=True):
            gap *= terms
            slope += np.bincount(j, gap, n) - np.bincount(i, gap, n)
    return total, gradient.T * (2 / width)


@dataclass(frozen=True)
class LocalField:
    """A few neighbours for each query, as edge arrays into a gallery."""

    source: Array
    target: Array
    similar: Array
    strength: Array  # the neighbour's weight, times that of a judged pair
    alpha: Array  # of each query

    def coefficients(self, mu: float) -> Array:
        alpha = self.alpha[self.source]
        return np.where(self.similar, (1 - mu) * alpha, -mu * (1 - alpha)) * self.strength

    def magnitude(self, weights: Array, mu: float) -> float:
        """Return Σ |c_ij|, the range of the energy."""
        return float(weights[self.source] @ np.abs(self.coefficients(mu)))

    def potentials(
        self, Y: Array, Z: Array, width: float
    ) -> Iterator[tuple[slice, Matrix, Matrix]]:
        """Yield queries, and their weighted G to the similar and the dissimilar gallery rows."""
        terms = self.strength * potential(edge_squares(Y, Z, self.source, self.target), width)
        similar, dissimilar = (
            sparse.csr_array((terms * kind, (self.source, self.target)), shape=(len(Y), len(Z)))
            for kind in (self.similar, ~self.similar)
        )
        yield slice(None), similar, dissimilar


@dataclass(frozen=True)
class GlobalField:
    """Every gallery row is a neighbour, a query itself included: Theorem 3's mutual information."""

    classes: Array  # of the queries; a row without a class has no neighbours and is none
    gallery_classes: Array
    gallery_weights: Array

    @property
    def _shares(self) -> Array:
        totals = np.bincount(self.gallery_classes + 1, self.gallery_weights, self.classes.max() + 2)
        totals[0] = 0
        return np.asarray(totals / totals.sum())

    @property
    def alpha(self) -> Array:
        """Eq. 17, which is not clipped."""
        shares = self._shares
        own = shares[self.classes + 1]
        return np.where(self.classes >= 0, class_alpha(own, shares @ shares - own**2, 1.0), 0)

    def magnitude(self, weights: Array, mu: float) -> float:
        own, alpha = self._shares[self.classes + 1], self.alpha
        per_row = (1 - mu) * alpha * own + mu * np.abs(1 - alpha) * (1 - own)
        return float(weights @ per_row * weights.sum())

    def energy(self, Y: Array, weights: Array, mu: float, width: float) -> tuple[float, Array]:
        total, gradient, alpha = 0.0, np.zeros_like(Y), self.alpha
        pull, push = weights * (1 - mu) * alpha, weights * mu * (1 - alpha)
        for block, terms, dissimilar in self.potentials(Y, Y, width):
            terms *= pull[block, None]
            terms -= push[block, None] * dissimilar
            total += float(terms.sum())
            gradient[block] += terms @ Y - terms.sum(axis=1)[:, None] * Y[block]
            gradient += terms.T @ Y[block] - terms.sum(axis=0)[:, None] * Y
        return total, gradient * (2 / width)

    def potentials(
        self, Y: Array, Z: Array, width: float
    ) -> Iterator[tuple[slice, Matrix, Matrix]]:
        """Yield queries, and their weighted G to the similar and the dissimilar gallery rows."""
        norms = row_norms(Z, squared=True)
        weights = self.gallery_weights * (self.gallery_classes >= 0)
        for block in blocks(len(Y), 128 * len(Z), at_least=32):
            squared = squared_distances(Y[block] @ Z.T, row_norms(Y[block], squared=True), norms)
            terms = potential(np.minimum(squared, 200 * width), width) * weights
            terms[self.classes[block] < 0] = 0
            similar = terms * (self.classes[block, None] == self.gallery_classes)
            yield block, similar, terms - similar


Field = LocalField | GlobalField


def row_energies(field: Field, Y: Array, total_weight: float, width: float) -> Array:
    """Return each row's similar and dissimilar energy (Eqs. 4 and 5) as two columns."""
    energies = np.empty((len(Y), 2))
    for block, *terms in field.potentials(Y, Y, width):
        energies[block] = np.column_stack([kind.sum(axis=1) for kind in terms])
    return energies / total_weight


def row_forces(
    field: Field, Y: Array, Z: Array, total_weight: float, mu: float, width: float
) -> tuple[Array, Array]:
    """Return the gradients of (1 - μ) α E_c and -μ (1 - α) E_p for each row of Y, with Z fixed."""
    forces, alpha = np.empty((2, *Y.shape)), field.alpha[:, None]
    for block, *terms in field.potentials(Y, Z, width):
        for force, kind in zip(forces, terms, strict=True):
            force[block] = kind @ Z - kind.sum(axis=1)[:, None] * Y[block]
    forces *= 2 / (width * total_weight)
    return (1 - mu) * alpha * forces[0], -mu * (1 - alpha) * forces[1]
