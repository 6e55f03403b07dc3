"""The refinement loop: L-BFGS on a linear map, in rounds, tethered to its start.

It knows no loss. With F the rows' features (n, k) and Y the embedding at the start, it minimises

    loss(Y + F Δ) + tether * ‖Δ / unit‖²

A loss may rest on neighbours, which change as the rows move. So it is asked anew every few
iterations, and the result is the round that is best by its own neighbours, not the last.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import get_blas_funcs
from scipy.optimize import minimize

from similarity_learn._learners.solve.closed_form.problem import Problem, Solution
from similarity_learn._learners.solve.supervision.losses import Objective
from similarity_learn._shared.arrays import FEW_COLUMNS, Array
from similarity_learn._shared.reporting import counting

ITERATIONS_PER_ROUND = 10  # finding neighbours costs about as much as these
PATIENCE = 100  # iterations without a clearly better round, where rounds only trade neighbours
CORRECTIONS = 5  # that L-BFGS remembers; a round is too short to use more
FLAT_SLOPE = 1e-12

# From the embedding at the start of a round to two objectives: one by its own neighbours, which
# judges it, and the one to descend next
Rounds = Callable[[Array], tuple[Objective, Objective]]


class Loss(Hashable, Protocol):
    """A way to refine a closed form through this loop. The search can validate several."""

    def refine(self, problem: Problem, solution: Solution) -> Solution:
        """Improve a solution by gradient steps on the embedded training rows."""

    def as_params(self) -> dict[str, object]:
        """Return the searched settings as a learner's parameters."""


class StopRule(NamedTuple):
    """When the loop ends."""

    max_iter: int
    tol: float  # the least gain that counts
    max_evaluations: int = 15_000  # of the loss in one round; this is SciPy's default


class Descent(NamedTuple):
    """What the loop found."""

    departure: Array  # Δ, (k, d)
    history: Array  # (n_iter,): what is minimised, after each iteration
    converged: bool
    is_flat: bool  # the loss had no slope at all


@dataclass(frozen=True)
class TetheredMap:
    """The map as L-BFGS sees it: Δ as a flat, preconditioned vector x."""

    F: Array  # (n, k)
    Y: Array  # (n, d): the embedding at Δ = 0
    tether: float
    unit: float = 1.0
    damping: Array | float = 1.0  # (k, 1): slows some features, so that all move alike

    def pack(self, departure: Array) -> Array:
        """Turn Δ (k, d) into x."""
        return np.asarray(departure / (self.unit * self.damping)).ravel()

    def unpack(self, x: Array) -> Array:
        """Turn x into Δ."""
        return np.asarray(self.unit * self.damping * x.reshape(self.F.shape[1], -1))

    def embed(self, x: Array) -> Array:
        """Return the embedding (n, d)."""
        return np.asarray(self.Y + product(self.F, self.unpack(x)))

    def evaluate(self, x: Array, objective: Objective) -> tuple[float, Array]:
        """Return the objective plus the tether, and the gradient with respect to x."""
        value, gradient = objective(self.embed(x))
        stretch = self.unpack(x) / self.unit
        slope = 2 * self.tether * stretch + self.unit * product(self.F.T, gradient)
        return self.tether * float(np.square(stretch).sum()) + value, (self.damping * slope).ravel()


def descend(tethered: TetheredMap, departure: Array, rounds: Rounds, stop: StopRule) -> Descent:
    """Run rounds from the given Δ (k, d), until they no longer gain."""
    if stop.max_iter == 0:
        return Descent(departure, np.empty(0), converged=True, is_flat=False)
    x = tethered.pack(departure)
    objective = rounds(tethered.embed(x))[1]
    # A round starts where the last was judged, so an unchanged objective is not evaluated twice.
    evaluate = _remembering(tethered.evaluate)
    is_flat = bool(np.abs(evaluate(x, objective)[1]).max() < FLAT_SLOPE)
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
            function = partial(evaluate, objective=objective)
            before = function(x)[0]
            options = {"maxiter": allowed, "maxcor": CORRECTIONS, "ftol": 0, "gtol": FLAT_SLOPE}
            options |= {"maxfun": stop.max_evaluations, "maxls": min(stop.max_evaluations // 2, 20)}
            end = minimize(
                function, x, jac=True, method="L-BFGS-B", callback=record, options=options
            )
            x = end.x
            taken = len(history) - done
            # A round that max_iter cut short has not shown that little is left to gain.
            was_whole = allowed == ITERATIONS_PER_ROUND or taken < allowed
            converged = taken == 0 or (was_whole and before - end.fun <= stop.tol)

            judge, objective = rounds(tethered.embed(x))
            value = evaluate(x, judge)[0]
            if value < best_value - stop.tol:
                last_gain = len(history)
            if value < best_value:
                best_x = x
                best_value = value
            converged = converged or len(history) - last_gain >= PATIENCE
    # Finding that there is nothing to gain counts as an iteration.
    history = history or [evaluate(x, objective)[0]]
    return Descent(tethered.unpack(best_x), np.array(history), converged, is_flat)


def _remembering(
    evaluate: Callable[[Array, Objective], tuple[float, Array]],
) -> Callable[..., tuple[float, Array]]:
    """Return ``evaluate``, with a memory of its last call."""
    last: list[tuple[Array, Objective, tuple[float, Array]]] = []

    def remembered(x: Array, objective: Objective) -> tuple[float, Array]:
        if not (last and last[0][1] is objective and np.array_equal(last[0][0], x)):
            last[:] = [(x.copy(), objective, evaluate(x, objective))]
        return last[0][2]

    return remembered


def product(A: Array, B: Array) -> Array:
    """Return A @ B from SciPy's BLAS, as L-BFGS uses: two thread pools stall each other."""
    gemm, gemv = get_blas_funcs(("gemm", "gemv"), (A,))
    by_rows = A.flags.c_contiguous
    B = B.astype(A.dtype)
    stored = A.T if by_rows else A  # BLAS reads by columns
    if B.shape[1] <= FEW_COLUMNS:  # gemm would spend its time repacking A
        return np.column_stack([gemv(1, stored, column, trans=by_rows) for column in B.T])
    return np.asarray(gemm(1, B.T, stored, trans_b=not by_rows).T)
