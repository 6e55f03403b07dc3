"""Kernel ridge regression as a Gaussian process, whose likelihood learns each column's scale.

The kernel is k = (1 + m r) e⁻ʳ with r = ‖s ∘ (x - z)‖. Each record is a *site*: a target t seen
through noise. With A = K + diag(noise) and α = A⁻¹ t, the prediction is k(x) α, and record i left
out is predicted as tᵢ - αᵢ / (A⁻¹)ᵢᵢ. The equations' numbers are those of Rasmussen and Williams,
"Gaussian Processes for KernelModel Learning" (2006).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.linalg import get_lapack_funcs
from scipy.special import log_ndtr, ndtri

from similarity_learn._shared.arrays import Array
from similarity_learn._tables.records import Records

LEAST_NOISE = 1e-4  # of the kernel's amplitude, which keeps A positive definite
MOST_NOISE = 1e8  # a record this faint says nothing, and more would overflow
DAMPING = 0.7  # of each update of the sites, which all move at once
LEAST_PRECISION = 1e-4  # of a site


class Solved(NamedTuple):
    """One system A α = t."""

    inverse: Array  # (n, n): A⁻¹
    alpha: Array  # (n, n_outputs)
    targets: Array  # (n, n_outputs)
    noise: Array  # (n,)

    @classmethod
    def of(cls, K: Array, noise: Array, targets: Array) -> Self:
        """Invert by Cholesky's factor, in the precision of K."""
        noise = np.minimum(noise, MOST_NOISE)
        A = K.copy()
        A[np.diag_indices_from(A)] += noise
        factorize, invert = get_lapack_funcs(("potrf", "potri"), (A,))
        factor, failed = factorize(A.T, lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("The kernel is not positive definite in this precision.")
        triangle = invert(factor, lower=True, overwrite_c=True)[0].T
        inverse = triangle + triangle.T
        inverse[np.diag_indices_from(A)] /= 2
        return cls(inverse, inverse @ targets.astype(A.dtype), targets, noise)

    def cavity(self, left_out: Array) -> tuple[Array, Array]:
        """Return the means (n, n_outputs) and variances (n,), each without a share of its site."""
        diagonal = self.inverse.diagonal().astype(np.float64)
        means = self.targets - self.alpha / diagonal[:, None]  # Eq. 5.12
        variances = np.maximum(1 / diagonal - self.noise, 1e-6)
        kept = (1 - left_out) / self.noise
        precisions = 1 / variances + kept
        return means + (kept / precisions)[:, None] * (self.targets - means), 1 / precisions

    def held_out(self, records: Records) -> Array:
        """Return each record's prediction from the others, or from the other groups."""
        if records.groups is None:
            return self.cavity(records.left_out)[0]
        means = self.cavity(np.ones(len(records)))[0]
        for group in np.flatnonzero(np.bincount(records.groups) > 1):
            rows = np.flatnonzero(records.groups == group)
            residuals = np.linalg.solve(self.inverse[np.ix_(rows, rows)], self.alpha[rows])
            means[rows] = self.targets[rows] - residuals
        return means


class Likelihood(Protocol):
    """How outcomes arise from the process. ``level`` is its noise, over the kernel's amplitude."""

    n_settling: int  # solves that fresh sites take to settle

    @property
    def offset(self) -> Array:
        """What the predictions are relative to, (n_outputs,)."""

    def solve(self, K: Array, level: float) -> list[Solved]:
        """Solve for all outputs."""

    def sensitivity(self, solved: list[Solved], level: float) -> tuple[Array, float]:
        """Return the log likelihood's slopes along K, (n, n), and along the log of the level."""

    def updated(self, solved: list[Solved], level: float) -> Self:
        """Return it with its sites moved nearer to their fixed point."""


@dataclass(frozen=True)
class Gaussian:
    """Squared loss. All outputs share one system, and the amplitude is profiled out."""

    records: Records
    n_settling = 1

    @property
    def offset(self) -> Array:
        return self.records.mean

    def solve(self, K: Array, level: float) -> list[Solved]:
        noise = (level + LEAST_NOISE) / self.records.counts
        return [Solved.of(K, noise, self.records.Y - self.offset)]

    def sensitivity(self, solved: list[Solved], level: float) -> tuple[Array, float]:
        ((inverse, alpha, targets, noise),) = solved
        amplitude = max(float(np.vdot(alpha, targets)) / len(alpha), 1e-20)
        W = (alpha / (2 * amplitude)) @ alpha.T  # Eq. 5.9
        W -= inverse / 2
        return W, float(W.diagonal() @ noise)

    def updated(self, solved: list[Solved], level: float) -> Self:
        return self


@dataclass(frozen=True)
class Probit:
    """Each class against the rest, by expectation propagation (section 3.6).

    Squared loss spends the kernel on keeping a class's inside flat. This spends it on the borders.
    """

    records: Records
    precisions: Array  # (n, n_systems), of the sites. Two classes need only one system.
    shifts: Array  # their precisions times their targets
    n_settling = 4

    @classmethod
    def of(cls, records: Records) -> Self:
        """Start from the sites of a process that knows only the classes' sizes."""
        shape = len(records), 1 if records.Y.shape[1] == 2 else records.Y.shape[1]
        blank = cls(records, np.zeros(shape), np.zeros(shape))
        return cls(records, *blank._matched(np.zeros(shape), np.full(shape, 0.5)))

    @property
    def offset(self) -> Array:
        total = self.records.counts.sum()
        return np.asarray(ndtri((total * self.records.mean + 1) / (total + 2)))

    def _matched(self, means: Array, variances: Array) -> tuple[Array, Array]:
        """Return the sites that give cavities the moments of the true likelihood (Eq. 3.58)."""
        outputs = slice(means.shape[1])
        signs = 2 * self.records.Y[:, outputs] - 1
        spread = np.sqrt(1 + variances)
        z = signs * (means + self.offset[outputs]) / spread
        ratio = np.exp(-(z**2) / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi)
        new_means = means + signs * variances * ratio / spread
        new_variances = variances * (1 - variances * ratio * (z + ratio) / spread**2)
        precisions = np.maximum(1 / new_variances - 1 / variances, LEAST_PRECISION)
        return precisions, new_means * (precisions + 1 / variances) - means / variances

    def solve(self, K: Array, level: float) -> list[Solved]:
        noise = level / (self.precisions * self.records.counts[:, None]) + LEAST_NOISE
        targets = self.shifts / self.precisions
        return [Solved.of(K, noise[:, j], targets[:, [j]]) for j in range(noise.shape[1])]

    def sensitivity(self, solved: list[Solved], level: float) -> tuple[Array, float]:
        alpha = np.hstack([system.alpha for system in solved])
        W = (alpha * level) @ alpha.T  # Eq. 5.27; the amplitude is 1 / level
        slope = 0.0
        for inverse, a, targets, noise in solved:
            W -= inverse
            # Minus the slope along the amplitude, which is the sum of W ∘ K
            slope += len(a) - level * np.vdot(a, targets - noise[:, None] * a)
            slope -= inverse.diagonal() @ noise
        W /= 2
        return W, slope / 2

    def updated(self, solved: list[Solved], level: float) -> Self:
        one_row = 1 / np.maximum(self.records.counts, 1)
        means, variances = zip(*(system.cavity(one_row) for system in solved), strict=True)
        precisions, shifts = self._matched(np.hstack(means), np.column_stack(variances) / level)
        return replace(
            self,
            precisions=self.precisions + DAMPING * (precisions - self.precisions),
            shifts=self.shifts + DAMPING * (shifts - self.shifts),
        )


def for_all_outputs(columns: list[Array], n_outputs: int) -> Array:
    """Join the systems' results. Where one served two classes, the second is its mirror."""
    joined = np.hstack(columns).astype(np.float64)
    return joined if joined.shape[1] == n_outputs else np.hstack([joined, -joined])
