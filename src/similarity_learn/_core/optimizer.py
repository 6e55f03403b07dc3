"""Maximises the information energy over a linear map of fixed features, by L-BFGS in rounds.

Each round finds the neighbours anew and maximises the mean energy of all the neighbourhoods
found so far. Using only the latest ones oscillates: a row that escapes its three impostors
lands among three others. Early neighbourhoods fade from the mean, so a long run can let two
classes meet again; the result is therefore the round that is best by its own neighbours.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import get_blas_funcs
from scipy.optimize import minimize

from .arrays import Array, Matrix
from .basis import Basis
from .dataset import Dataset
from .energy import FEW_COLUMNS, GlobalField, edge_energy
from .neighborhoods import Neighbors, training_field
from .progress import counting

ITERATIONS_PER_ROUND = 10
PATIENCE = 100  # iterations without a clearly better round, where rounds only trade neighbours
# The mean is thinned to this many edges, or to this many rounds' edges if that is more.
REMEMBERED_EDGES = 2_000_000
REMEMBERED_ROUNDS = 4

Energy = Callable[[Array], tuple[float, Array]]


@dataclass(frozen=True)
class Objective:
    """energy / its range - tether * |L - start|² * variance of the features / (width * rows)."""

    neighbors: Neighbors
    mu: float
    width: float
    tether: float


class Schedule(NamedTuple):
    max_iter: int
    tol: float  # the least gain that counts
    seed: int


class Outcome(NamedTuple):
    vectors: Array  # rank x d
    history: Array  # the objective after each iteration
    converged: bool
    inert: bool  # the energy had no slope at all


def _product(A: Array, B: Array) -> Array:
    """Return A @ B from SciPy's BLAS, as L-BFGS uses: two thread pools stall each other."""
    gemm, gemv = get_blas_funcs(("gemm", "gemv"), (A,))
    by_rows, B = A.flags.c_contiguous, B.astype(A.dtype)
    stored = A.T if by_rows else A  # BLAS reads by columns
    if B.shape[1] <= FEW_COLUMNS:  # gemm would spend its time repacking A
        return np.column_stack([gemv(1, stored, column, trans=by_rows) for column in B.T])
    return np.asarray(gemm(1, B.T, stored, trans_b=not by_rows).T)


class _Memory:
    """The mean energy of the neighbourhoods seen so far, each scaled to a range of one."""

    def __init__(self, data: Dataset, objective: Objective, seed: int) -> None:
        self.data, self.objective, self.seed, self.rounds = data, objective, seed, 0
        self.total = sparse.csr_array((len(data), len(data)))

    def observe(self, Y: Array) -> tuple[Energy, Energy]:
        """Find the neighbours in Y. Return their own energy, and the mean so far."""
        weights, mu, width = self.data.weights, self.objective.mu, self.objective.width
        seed = (self.seed + self.rounds) % 2**32
        field = training_field(Y, self.data, self.objective.neighbors, seed)
        shares = weights / (field.magnitude(weights, mu) or 1)
        if isinstance(field, GlobalField):
            energy = partial(field.energy, weights=shares, mu=mu, width=width)
            return energy, energy
        ends = np.minimum(field.source, field.target), np.maximum(field.source, field.target)
        coefficients = shares[field.source] * field.coefficients(mu)
        latest = sparse.csr_array((coefficients, ends), shape=self.total.shape)
        self.total, self.rounds = self.total + latest, self.rounds + 1
        thin(self.total, max(REMEMBERED_EDGES, REMEMBERED_ROUNDS * latest.nnz), seed)
        return _energy_of(latest, width), _energy_of(self.total / self.rounds, width)


def thin(edges: Matrix, size: int, seed: int) -> None:
    """Drop edges at random to leave about ``size``. The rest grow, so sums stay unbiased."""
    if edges.nnz <= size:
        return
    strengths = np.abs(edges.data)
    floor = strengths.sum() / size
    kept = floor * np.random.default_rng(seed).random(edges.nnz) < strengths
    edges.data = kept * np.copysign(np.maximum(strengths, floor), edges.data)
    edges.eliminate_zeros()


def _energy_of(coefficients: Matrix, width: float) -> Energy:
    edges = coefficients.tocoo()
    source, target = edges.row.astype(np.intp), edges.col.astype(np.intp)
    return partial(edge_energy, source=source, target=target, coefficients=edges.data, width=width)


@dataclass(frozen=True)
class Loss:
    """Minus the objective, as a function of a flat, preconditioned departure from the start."""

    scores: Array
    start: Array  # the embedding of the rows
    damping: Array  # rank x 1: slows the axes of large variance, so that all move alike
    unit: float
    tether: float

    def departure(self, x: Array) -> Array:
        return np.asarray(self.unit * self.damping * x.reshape(len(self.damping), -1))

    def embedding(self, x: Array) -> Array:
        return np.asarray(self.start + _product(self.scores, self.departure(x)))

    def __call__(self, x: Array, energy: Energy) -> tuple[float, Array]:
        value, forces = energy(self.embedding(x))
        stretch = self.departure(x) / self.unit
        slope = 2 * self.tether * stretch - self.unit * _product(self.scores.T, forces)
        return self.tether * float(np.square(stretch).sum()) - value, (self.damping * slope).ravel()


def _descend(
    loss: Callable[[Array], tuple[float, Array]], x: Array, steps: int, record: Callable[..., None]
) -> tuple[Array, float]:
    options = {"maxiter": steps, "maxcor": 5, "ftol": 0, "gtol": 1e-12}
    result = minimize(loss, x, jac=True, method="L-BFGS-B", callback=record, options=options)
    return result.x, result.fun


def maximise(
    scores: Array, basis: Basis, data: Dataset, start: Array, resume: Array,
    objective: Objective, schedule: Schedule,
) -> Outcome:  # fmt: skip
    """Improve on ``resume``, tethered to ``start``. Stop when rounds no longer gain."""
    max_iter, tol, seed = schedule
    damping = (1 + basis.variances[:, None] / basis.mean_variance) ** -0.5
    unit = np.sqrt(objective.width * len(data) * basis.weight / basis.variances.sum())
    loss = Loss(scores, _product(scores, start), damping, unit, objective.tether)
    memory, x = _Memory(data, objective, seed), ((resume - start) / (unit * damping)).ravel()
    if max_iter == 0:
        return Outcome(resume, np.empty(0), converged=True, inert=False)
    energy = memory.observe(loss.embedding(x))[1]
    inert = bool(np.abs(loss(x, energy)[1]).max() < 1e-12)
    history: list[float] = []
    best, least, gained_at, converged = x, np.inf, 0, inert
    with counting("iterations", max_iter) as advance:

        def record(intermediate_result: dict[str, float]) -> None:
            history.append(-intermediate_result["fun"])
            advance()

        while len(history) < max_iter and not converged:
            done, before = len(history), loss(x, energy)[0]
            steps = min(ITERATIONS_PER_ROUND, max_iter - done)
            x, after = _descend(partial(loss, energy=energy), x, steps, record)
            # A round that max_iter cut short has not shown that little is left to gain.
            whole = steps == ITERATIONS_PER_ROUND or len(history) - done < steps
            converged = len(history) == done or (whole and before - after <= tol)
            latest, energy = memory.observe(loss.embedding(x))
            value = loss(x, latest)[0]
            if value < least - tol:
                gained_at = len(history)
            if value < least:
                best, least = x, value
            converged = converged or len(history) - gained_at >= PATIENCE
    history = history or [-loss(x, energy)[0]]  # finding nothing to gain is an iteration
    return Outcome(start + loss.departure(best), np.array(history), converged, inert)
