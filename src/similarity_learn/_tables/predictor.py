"""From the machines' outputs to a number or to probabilities, checked on rows that they never saw.

Leaving a record out of the solve does not take it out of the scales, which can fit noise too. So
the scales are first learned on half of the records, and the other half shows what they are worth.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from similarity_learn._shared.arrays import Array
from similarity_learn._shared.sampling import shuffle
from similarity_learn._shared.softmax import fit_weights
from similarity_learn._shared.splits import make_splits
from similarity_learn._tables.kernel_model import Fitted, KernelModel, fit_machines
from similarity_learn._tables.records import Records

MAX_CHECKED_ROWS = 4000  # beyond these, most records are new to the scales anyway
ENOUGH_CHECKED = 400
# Scales from all records are better than those from half, so only doubt beyond this is acted on.
TRUST_MARGIN = 0.8


@dataclass(frozen=True)
class Predictor:
    """A weighted sum of the machines' outputs; for classes, its softmax."""

    machines: tuple[KernelModel, ...]
    weights: Array  # one for each machine
    base: Array  # (n_outputs,): the mean number, or the classes' logits without any evidence

    def combine(self, outputs: Array) -> Array:
        """Turn outputs (n, n_outputs, n_machines) into numbers (n, 1) or probabilities."""
        sums = outputs @ self.weights + self.base
        return np.asarray(sums if len(self.base) == 1 else softmax(sums, axis=1))

    def __call__(self, X: Array) -> Array:
        """Predict encoded rows."""
        return self.combine(np.stack([machine(X) for machine in self.machines], axis=-1))


class Outcome(NamedTuple):
    """What a fit found."""

    predictor: Predictor
    importances: Array  # (n_columns,)
    left_out: Array  # each record's prediction, left out of the solve
    checked: Array  # the records that were also left out of the scales
    held_out: Array  # their predictions


def fit_predictor(records: Records, columns: Array, n_columns: int, seed: int) -> Outcome:
    """Fit the machines, their weights, and how far to trust them."""
    classes = records.Y.argmax(axis=1)
    checks: list[tuple[Array, Array]] = []
    start: Sequence[Array | None] = (None, None)
    if len(records) <= MAX_CHECKED_ROWS:
        units = np.arange(len(records)) if records.groups is None else records.groups
        for seen, unseen in make_splits(units, 2, seed, classes):
            if sum(len(rows) for rows, _ in checks) < ENOUGH_CHECKED:
                trial = fit_machines(records, seen, columns, n_columns, (None, None))
                start = [each.x for each in trial]
                checks.append((unseen, _outputs(trial)[unseen]))
    fitted = fit_machines(records, shuffle(len(records), seed), columns, n_columns, start)
    outputs = _outputs(fitted)
    checks = checks or [(np.arange(len(records)), outputs)]
    checked, unseen_outputs = map(np.concatenate, zip(*checks, strict=True))

    predictor = _weighted(tuple(each.machine for each in fitted), outputs, records)
    predictor = _tempered(predictor, unseen_outputs, records.take(checked), records.mean)
    importances = np.mean([each.importances for each in fitted], axis=0)
    held_out = predictor.combine(unseen_outputs)
    return Outcome(predictor, importances, predictor.combine(outputs), checked, held_out)


def _outputs(fitted: list[Fitted]) -> Array:
    return np.stack([each.held_out for each in fitted], axis=-1)


def _weighted(machines: tuple[KernelModel, ...], outputs: Array, records: Records) -> Predictor:
    """Average the numbers. For classes, fit a softmax of the outputs and the classes' sizes."""
    if records.Y.shape[1] == 1:
        return Predictor(machines, np.full(len(machines), 1 / len(machines)), records.mean)
    log_sizes = np.log(records.mean)
    evidence = np.dstack([outputs, np.broadcast_to(log_sizes, records.Y.shape)])
    weights = fit_weights([(evidence, records.Y.argmax(axis=1), records.counts)])
    return Predictor(machines, weights[:-1], weights[-1] * log_sizes)


def _tempered(predictor: Predictor, outputs: Array, records: Records, mean: Array) -> Predictor:
    """Draw the predictions toward the mean outcome, as far as unseen records ask for it."""
    no_evidence = mean if len(mean) == 1 else np.log(mean)

    def at(trust: float) -> Predictor:
        base = no_evidence + trust * (predictor.base - no_evidence)
        return replace(predictor, weights=trust * predictor.weights, base=base)

    def loss(trust: float) -> float:
        return float(records.counts @ ((at(trust).combine(outputs) - records.Y) ** 2).sum(axis=1))

    best = minimize_scalar(loss, bounds=(0, 1), options={"xatol": 1e-4}).x
    return at(min(round(best, 2) / TRUST_MARGIN, 1))
