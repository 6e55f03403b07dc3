"""The paper's two solvers, which maximise wᵀNw / wᵀ diag(denominator) w.

Both substitute u = √denominator * w, which leaves a symmetric eigenproblem. Directions
whose ratios tie are ordered by descending variance, the limit of a vanishing ridge.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from .arrays import Array, descending_eigh
from .scatters import Symmetric

TIE = 1e-9  # relative gap below which two ratios count as equal
NULL = 1e-13  # share of the largest ratio below which one counts as zero
STEPS_PER_FACTORISATION = 24


def ratio_trace(numerator: Symmetric, denominator: Array, count: int) -> tuple[Array, Array]:
    """Return the leading generalised eigenvalues and eigenvectors (Eq. 43), with wᵀDw = 1."""
    scale = denominator**-0.5
    whitened = numerator.scaled(scale)
    values, vectors = whitened.eigenpairs()
    zero = NULL * np.abs(values).max()
    if whitened.factor is not None and (values > zero).sum() < count:
        values, vectors = descending_eigh(whitened.full())
    gaps = -np.diff(values) > TIE * np.abs(values[1:]) + zero
    for start, stop in pairwise([0, *(np.flatnonzero(gaps) + 1), len(values)]):
        if start < count and stop - start > 1:
            vectors[:, start:stop] = _by_variance(vectors[:, start:stop], scale)
    return values[:count], scale[:, None] * vectors[:, :count]


def orthogonal(numerator: Symmetric, denominator: Array, count: int) -> tuple[Array, Array]:
    """Return Algorithm 1's ratios and unit directions, each best among those ⟂ the earlier.

    "w ⟂ w_k" becomes "u ⟂ w_k / √denominator", so each step projects out one more direction.
    """
    scale = denominator**-0.5
    whitened = numerator.scaled(scale)
    banned = _Constraints(scale, count)
    values, vectors = whitened.eigenpairs()
    zero = NULL * np.abs(values).max()
    steps = _full_rank_steps if whitened.factor is None else _low_rank_steps
    ratios: list[float] = []
    while True:
        for ratio in steps(values, vectors, banned, zero):
            ratios.append(ratio)
            if len(ratios) == count:
                return np.array(ratios), banned.directions.T
        rest = banned.complement()
        values, vectors = descending_eigh(whitened.rotated(rest).full())
        vectors, steps = rest @ vectors, _full_rank_steps


def _by_variance(tied: Array, scale: Array) -> Array:
    """Rotate tied whitened vectors so that their directions are orthogonal, widest first."""
    if tied.shape[1] == 1:
        return tied
    directions = scale[:, None] * tied
    return np.asarray(tied @ np.linalg.eigh(directions.T @ directions)[1])


class _Constraints:
    """The directions found so far, and an orthonormal basis of what they rule out for u."""

    def __init__(self, scale: Array, capacity: int) -> None:
        self.scale, self.count = scale, 0
        self.directions = np.zeros((capacity, len(scale)))
        self._normals = np.zeros((capacity, len(scale)))

    def add(self, u: Array) -> Array:
        """Record the direction of a whitened vector, and return its new unit normal."""
        w = self.directions[self.count] = _unit_rest(self.scale * u, self.directions[: self.count])
        normal = self._normals[self.count] = _unit_rest(self.scale * w, self._normals[: self.count])
        self.count += 1
        return normal

    def complement(self) -> Array:
        return np.linalg.qr(self._normals[: self.count].T, mode="complete")[0][:, self.count :]


def _unit_rest(vector: Array, known: Array) -> Array:
    """Return the unit part of a vector that is orthogonal to the orthonormal rows ``known``."""
    rest = vector - (known @ vector) @ known
    if 4 * (rest @ rest) < vector @ vector:  # cancellation: project once more
        rest -= (known @ rest) @ known
    return np.asarray(rest / np.sqrt(rest @ rest))


def _leading(values: Array, zero: float) -> int:
    """Count the descending values that tie with the first."""
    return int((values >= values[0] - TIE * abs(values[0]) - zero).sum())


def _low_rank_steps(
    values: Array, vectors: Array, banned: _Constraints, zero: float
) -> Iterator[float]:
    """Step through span @ core @ span.T, which keeps its size, while a ratio is positive."""
    span, core = vectors.copy(), np.diag(values)
    while True:
        values, vectors = descending_eigh(core)
        if values[0] <= 10 * zero:
            return
        for u in _by_variance(span @ vectors[:, : _leading(values, zero)], banned.scale).T:
            normal = banned.add(u)
            yield float(values[0])
            # Turn the span, in the plane that it shares with the normal, until it is ⟂ the normal.
            inside = normal @ span
            outside = normal - span @ inside
            outside -= span @ (outside @ span)
            cosine, sine = np.linalg.norm(inside), np.linalg.norm(outside)
            if sine < 1e-6:  # no room is left to turn in
                return
            inside /= cosine
            span += np.outer((sine - 1) * (span @ inside) - cosine / sine * outside, inside)
            shrink = np.eye(len(core)) - (1 - sine) * np.outer(inside, inside)
            core = shrink @ core @ shrink


def _full_rank_steps(
    values: Array, vectors: Array, banned: _Constraints, zero: float
) -> Iterator[float]:
    """Take several steps from one eigendecomposition of the problem as it stands."""
    normals = np.empty((len(values), 0))
    while normals.shape[1] < min(STEPS_PER_FACTORISATION, len(values)):
        ratio, tied = _constrained_top(values, normals, zero)
        added = []
        for u in _by_variance(vectors @ tied, banned.scale).T:
            added.append(banned.add(u) @ vectors)
            yield ratio
        normals = np.column_stack([normals, *added])


def _constrained_top(values: Array, normals: Array, zero: float) -> tuple[float, Array]:
    """Maximise uᵀ diag(values) u over unit u ⟂ the k normals; return the top eigenspace.

    By interlacing the maximum λ is at least values[k]. Below that, a maximiser's entries lie in
    the span of normals / (λ - values). Rayleigh-Ritz on the leading coordinates and that span
    gives a better λ, which rises to the maximum quadratically.
    """
    size, k = normals.shape
    floor = values[k] - 1e-6 * abs(values[k]) - 10 * zero
    head = min(max(k + 8, int((values >= floor).sum())), size)
    tail, ratio = np.empty((size - head, 0)), -np.inf
    for _ in range(50):
        constraints = np.vstack([normals[:head], tail.T @ normals[head:]])
        free = np.linalg.qr(constraints, mode="complete")[0][:, k:]
        top, bottom = free[:head], free[head:]
        reduced = (top.T * values[:head]) @ top
        reduced += bottom.T @ ((tail.T * values[head:]) @ tail) @ bottom
        ritz, mixtures = descending_eigh(reduced)
        gain, ratio = ritz[0] - ratio, float(ritz[0])
        if head == size or k == 0 or gain <= 1e-10 * (ratio - values[head]) + zero / 100:
            break
        tail = np.linalg.qr(normals[head:] / (ratio - values[head:, None]))[0]
    tied = mixtures[:, : _leading(ritz, zero)]
    return ratio, np.vstack([top @ tied, tail @ (bottom @ tied)])


def signs(components: Array) -> Array:
    """Return the factors that make each row's largest entry positive: LAPACK picks no sign."""
    sizes = np.abs(components)
    largest = (sizes >= sizes.max(axis=1, keepdims=True) * (1 - 1e-7)).argmax(axis=1)
    return np.where(components[np.arange(len(components)), largest] < 0, -1.0, 1.0)


SOLVERS = {"orthogonal": orthogonal, "ratio_trace": ratio_trace}
