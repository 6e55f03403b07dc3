"""Combining the kernel models' outputs into a number or probabilities, and validating them.

A leave-one-out prediction is still optimistic, because the record has helped to learn the scales,
which can overfit. So the scales are first learned on half of the records, and validated on the
other half.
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
from similarity_learn._tables.kernel_model import KernelFit, KernelModel, fit_kernel_models
from similarity_learn._tables.records import Records

# A larger table needs no validation split, as most of its records are not used for the scales.
MAX_CHECKED_ROWS = 4000
ENOUGH_CHECKED = 400  # with fewer validation records, the halves swap roles and both validate
# Scales from all records are better than those from half. So predictions are shrunk only if
# validation asks for a factor below this.
SHRINKAGE_MARGIN = 0.8


@dataclass(frozen=True)
class Predictor:
    """A weighted sum of the kernel models' outputs. For classes, the softmax of that sum."""

    machines: tuple[KernelModel, ...]
    weights: Array  # one for each model
    base: Array  # (n_outputs,): the mean number, or the classes' logits without any evidence

    def combine(self, outputs: Array) -> Array:
        """Turn outputs (n, n_outputs, n_models) into numbers (n, 1) or probabilities."""
        sums = outputs @ self.weights + self.base
        return np.asarray(sums if len(self.base) == 1 else softmax(sums, axis=1))

    def __call__(self, X: Array) -> Array:
        """Predict encoded rows."""
        return self.combine(np.stack([model(X) for model in self.machines], axis=-1))


class PredictorFit(NamedTuple):
    """A predictor, with the other results of its fit."""

    predictor: Predictor
    importances: Array  # (n_columns,)
    left_out: Array  # each record's leave-one-out prediction
    validated: Array  # the indices of the records that were also held out from learning the scales
    held_out: Array  # their predictions


def fit_predictor(records: Records, columns: Array, n_columns: int, seed: int) -> PredictorFit:
    """Fit the kernel models, their weights, and the shrinkage of their predictions."""
    classes = records.Y.argmax(axis=1)
    folds: list[tuple[Array, Array]] = []
    start: Sequence[Array | None] = (None, None)
    if len(records) <= MAX_CHECKED_ROWS:
        groups = np.arange(len(records)) if records.groups is None else records.groups
        for training, held_out_rows in make_splits(groups, 2, seed, classes):
            if sum(len(rows) for rows, _ in folds) < ENOUGH_CHECKED:
                trial = fit_kernel_models(records, training, columns, n_columns, (None, None))
                start = [each.x for each in trial]
                folds.append((held_out_rows, _leave_one_out(trial)[held_out_rows]))
    fitted = fit_kernel_models(records, shuffle(len(records), seed), columns, n_columns, start)
    outputs = _leave_one_out(fitted)
    folds = folds or [(np.arange(len(records)), outputs)]
    validated, validation_outputs = map(np.concatenate, zip(*folds, strict=True))

    predictor = _weighted(tuple(each.model for each in fitted), outputs, records)
    predictor = _shrunk(predictor, validation_outputs, records.take(validated), records.mean)
    importances = np.mean([each.importances for each in fitted], axis=0)
    held_out = predictor.combine(validation_outputs)
    return PredictorFit(predictor, importances, predictor.combine(outputs), validated, held_out)


def _leave_one_out(fitted: list[KernelFit]) -> Array:
    return np.stack([each.held_out for each in fitted], axis=-1)


def _weighted(machines: tuple[KernelModel, ...], outputs: Array, records: Records) -> Predictor:
    """Average the models for numbers. For classes, fit a softmax of outputs and class sizes."""
    if records.Y.shape[1] == 1:
        return Predictor(machines, np.full(len(machines), 1 / len(machines)), records.mean)
    log_sizes = np.log(records.mean)
    evidence = np.dstack([outputs, np.broadcast_to(log_sizes, records.Y.shape)])
    weights = fit_weights([(evidence, records.Y.argmax(axis=1), records.counts)])
    return Predictor(machines, weights[:-1], weights[-1] * log_sizes)


def _shrunk(predictor: Predictor, outputs: Array, records: Records, mean: Array) -> Predictor:
    """Shrink predictions toward the mean outcome, by the squared error on validation records."""
    uninformed = mean if len(mean) == 1 else np.log(mean)

    def shrunk_by(factor: float) -> Predictor:
        base = uninformed + factor * (predictor.base - uninformed)
        return replace(predictor, weights=factor * predictor.weights, base=base)

    def loss(factor: float) -> float:
        errors = shrunk_by(factor).combine(outputs) - records.Y
        return float(records.counts @ (errors**2).sum(axis=1))

    best = minimize_scalar(loss, bounds=(0, 1), options={"xatol": 1e-4}).x
    return shrunk_by(min(round(best, 2) / SHRINKAGE_MARGIN, 1))
