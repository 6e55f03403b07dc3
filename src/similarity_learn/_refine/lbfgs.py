"""The refinement loop: L-BFGS on a linear map W, in rounds, tethered to its start.

It knows no loss. With F the rows' coordinates (n, rank), it minimises

    loss(F W) + tether * ‖W - start‖² * (variance of F) / (loss.width * n)

A loss may rest on neighbours, which change as the rows move. So it is asked anew every few
iterations, and the result is the round that is best by its own neighbours, not the last.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.linalg import get_blas_funcs
from scipy.optimize import minimize

from .._closed_form.problem import Solution
from .._data.dataset import Dataset
from .._features.space import Space
from .._utils.arrays import FEW_COLUMNS, Array
from .._utils.reporting import counting

ITERATIONS_PER_ROUND = 10  # finding neighbours costs about as much as these
PATIENCE = 100  # iterations without a clearly better round, where rounds only trade neighbours
CORRECTIONS = 5  # that L-BFGS remembers; a round is too short to use more
FLAT_SLOPE = 1e-12
SINGLE_PRECISION_ENTRIES = 2_000_000  # of F; beyond, its products are most of the time

# From an embedding Y (n, d) to a value and its gradient (n, d)
Objective = Callable[[Array], tuple[float, Array]]
# From the embedding at the start of a round to two objectives: one by its own neighbours, which
# judges it, and the one to descend next
Rounds = Callable[[Array], tuple[Objective, Objective]]


class Loss(Hashable, Protocol):
    """What the loop needs to know of a loss. It is hashable, so that the search can try several."""

    @property
    def tether(self) -> float:
        """The weight of the penalty on leaving the start."""

    def width_for(self, space: Space, start: Array) -> float:
        """Return the squared distance in the embedding over which the loss changes."""

    def rounds(self, data: Dataset, width: float, seed: int) -> Rounds:
        """Begin one run on the given rows."""

    def as_params(self) -> dict[str, object]:
        """Return the searched settings as a learner's parameters."""


class StopRule(NamedTuple):
    """When the loop ends."""

    max_iter: int
    tol: float  # the least gain that counts


@dataclass(frozen=True, kw_only=True)
class RefinedSolution(Solution):
    """A solution, with the record of its refinement."""

    start: Array  # the W that the loop was given
    loss: Loss
    width: float
    embedding: Array  # (n, d), of the training rows
    history: Array  # (n_iter,): what is minimised, after each iteration
    converged: bool
    is_flat: bool  # the loss had no slope at all


def refine(space: Space, solution: Solution, loss: Loss, stop: StopRule) -> RefinedSolution:
    """Improve a solution by gradient steps on a loss of the embedded training rows."""
    anchor = solution.W if solution.anchor is None else solution.anchor
    width = loss.width_for(space, anchor)
    large = len(space.data) * space.basis.rank > SINGLE_PRECISION_ENTRIES
    F = space.coordinates(np.float32 if large else np.float64)
    W = solution.W
    history: list[float] = []
    converged = True
    is_flat = False
    if stop.max_iter > 0:
        tethered = TetheredMap.of(space, F, anchor, width, loss.tether)
        rounds = loss.rounds(space.data, width, space.fixed.seed)
        x, history, converged, is_flat = descend(tethered, tethered.pack(W - anchor), rounds, stop)
        W = anchor + tethered.unpack(x)
    return RefinedSolution(
        W=W,
        eigenvalues=solution.eigenvalues,
        candidate=solution.candidate,
        anchor=anchor,
        start=solution.W,
        loss=loss,
        width=width,
        embedding=(F @ W.astype(F.dtype)).astype(np.float64),
        history=np.array(history),
        converged=converged,
        is_flat=is_flat,
    )


@dataclass(frozen=True)
class TetheredMap:
    """The map as L-BFGS sees it: a flat, preconditioned departure x from the anchor."""

    F: Array  # (n, rank)
    anchored: Array  # (n, d): the embedding at the anchor
    damping: Array  # (rank, 1): slows the axes of large variance, so that all move alike
    unit: float  # the length of a departure whose penalty is ``tether``
    tether: float

    @classmethod
    def of(cls, space: Space, F: Array, anchor: Array, width: float, tether: float) -> Self:
        """Precondition by the space's variances."""
        basis = space.basis
        damping = (1 + basis.S_e[:, None] / basis.mean_eigenvalue) ** -0.5
        unit = np.sqrt(width * len(F) * basis.weight / basis.S_e.sum())
        return cls(F, _product(F, anchor), damping, unit, tether)

    def pack(self, departure: Array) -> Array:
        """Turn W - anchor, (rank, d), into x."""
        return np.asarray(departure / (self.unit * self.damping)).ravel()

    def unpack(self, x: Array) -> Array:
        """Turn x into W - anchor."""
        return np.asarray(self.unit * self.damping * x.reshape(len(self.damping), -1))

    def embed(self, x: Array) -> Array:
        """Return the embedding (n, d)."""
        return np.asarray(self.anchored + _product(self.F, self.unpack(x)))

    def evaluate(self, x: Array, objective: Objective) -> tuple[float, Array]:
        """Return the objective plus the tether, and the gradient with respect to x."""
        value, gradient = objective(self.embed(x))
        stretch = self.unpack(x) / self.unit
        slope = 2 * self.tether * stretch + self.unit * _product(self.F.T, gradient)
        return self.tether * float(np.square(stretch).sum()) + value, (self.damping * slope).ravel()


def descend(
    tethered: TetheredMap, x: Array, rounds: Rounds, stop: StopRule
) -> tuple[Array, list[float], bool, bool]:
    """Run rounds from x. Return the best x, the history, and whether it converged, or was flat."""
    objective = rounds(tethered.embed(x))[1]
    is_flat = bool(np.abs(tethered.evaluate(x, objective)[1]).max() < FLAT_SLOPE)
    converged = is_flat
    history: list[float] = []
    best_x = x
    best_value = np.inf
    last_gain = 0  # the iteration after which a round was last clearly better
    with counting("iterations", stop.max_iter) as advance:

        def record(intermediate_result: dict[str, float]) -> None:
            history.append(intermediate_result["fun"])
            advance()

        while len(history) < stop.max_iter and not converged:
            done = len(history)
            allowed = min(ITERATIONS_PER_ROUND, stop.max_iter - done)
            function = partial(tethered.evaluate, objective=objective)
            before = function(x)[0]
            options = {"maxiter": allowed, "maxcor": CORRECTIONS, "ftol": 0, "gtol": FLAT_SLOPE}
            end = minimize(
                function, x, jac=True, method="L-BFGS-B", callback=record, options=options
            )
            x = end.x
            taken = len(history) - done
            # A round that max_iter cut short has not shown that little is left to gain.
            was_whole = allowed == ITERATIONS_PER_ROUND or taken < allowed
            converged = taken == 0 or (was_whole and before - end.fun <= stop.tol)

            judge, objective = rounds(tethered.embed(x))
            value = tethered.evaluate(x, judge)[0]
            if value < best_value - stop.tol:
                last_gain = len(history)
            if value < best_value:
                best_x = x
                best_value = value
            converged = converged or len(history) - last_gain >= PATIENCE
    # Finding that there is nothing to gain counts as an iteration.
    history = history or [tethered.evaluate(x, objective)[0]]
    return best_x, history, converged, is_flat


def _product(A: Array, B: Array) -> Array:
    """Return A @ B from SciPy's BLAS, as L-BFGS uses: two thread pools stall each other."""
    gemm, gemv = get_blas_funcs(("gemm", "gemv"), (A,))
    by_rows = A.flags.c_contiguous
    B = B.astype(A.dtype)
    stored = A.T if by_rows else A  # BLAS reads by columns
    if B.shape[1] <= FEW_COLUMNS:  # gemm would spend its time repacking A
        return np.column_stack([gemv(1, stored, column, trans=by_rows) for column in B.T])
    return np.asarray(gemm(1, B.T, stored, trans_b=not by_rows).T)
