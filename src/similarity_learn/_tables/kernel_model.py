"""Two kernel machines, one on the encoded columns and one on their ramps, and their fit."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from similarity_learn._learners.solve.features.kernel_functions import FittedKernel, Kernel
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.reporting import track
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.sampling import rank_within_class
from similarity_learn._tables.bins import Ramps
from similarity_learn._tables.parts import Cuts, halve
from similarity_learn._tables.process import Gaussian, Likelihood, Probit, Solved, for_all_outputs
from similarity_learn._tables.records import Records
from similarity_learn._tables.scales import (
    SINGLE_PRECISION_ROWS,
    Layout,
    Settings,
    add_group_effect,
    learn_scales,
)

MAX_SCALE_ROWS = 2000  # from which the scales are learned; a step is cubic in them
CLASS_ROWS = 100  # that even a rare class has among those, if it can
N_STEPS = 12  # on a thousand rows, twice as many gained nothing
N_LARGE_STEPS = 20
MAX_RAMP_ROWS = 20_000
N_WARM_STEPS = 6  # from the scales of half of the records
MAX_PROBIT_CLASSES = 8  # each costs a system of its own


@dataclass(frozen=True)
class KernelModel:
    """A fitted kernel ridge regression, in parts."""

    ramps: Ramps | None
    cuts: Cuts
    kernels: tuple[FittedKernel, ...]  # one for each part
    alphas: tuple[Array, ...]
    offsets: Array  # (n_parts, n_outputs)

    @property
    def scale(self) -> Array:
        """s, which all parts share."""
        assert self.kernels[0].feature_scale is not None
        return self.kernels[0].feature_scale

    def __call__(self, X: Array) -> Array:
        """Return the outputs of encoded rows, (n, n_outputs), about those of an average row."""
        X = X if self.ramps is None else self.ramps(X)
        parts = self.cuts.parts_of(X * self.scale)
        outputs = self.offsets[parts]
        for part in np.unique(parts):
            rows = np.flatnonzero(parts == part)
            values = self.kernels[part].transform(Rows(X, rows))
            for block in values.blocks():
                outputs[rows[block]] += values.read(block) @ self.alphas[part]
        return np.asarray(outputs)


class Fitted(NamedTuple):
    """A machine, and what its fit found."""

    machine: KernelModel
    held_out: Array  # (n, n_outputs): each record's outputs, left out of the solve
    importances: Array  # (n_columns,)
    x: Array  # Rprop's


def fit_machines(
    records: Records, seen: Array, columns: Array, n_columns: int, start: Sequence[Array | None]
) -> list[Fitted]:
    """Learn the ramps and scales from the records ``seen``, and solve on all records.

    ``seen`` is in a random order. ``start`` has each machine's x from an earlier fit, or None.
    """
    ramps = Ramps.of(records.take(seen[:MAX_RAMP_ROWS]), columns)
    is_large = len(seen) > MAX_SCALE_ROWS
    # On many rows and classes the probit took six times as long, and was no better.
    is_probit = 1 < records.Y.shape[1] <= (2 if is_large else MAX_PROBIT_CLASSES)
    ramped = replace(records, X=ramps(records.X))
    is_trial = len(seen) < len(records)
    n_cold_steps = N_LARGE_STEPS if is_large else N_STEPS
    scaled = _sample(records, seen)

    def fit(inputs: Records, of_features: Array, is_probit: bool, earlier: Array | None) -> Fitted:
        sample = inputs.take(scaled)
        layout = Layout.of(sample, of_features, n_columns)
        n_steps = n_cold_steps if earlier is None else N_WARM_STEPS
        likelihood = _likelihood(sample, is_probit)
        x, likelihood = learn_scales(sample, likelihood, layout, layout.start(earlier), n_steps)
        settings = layout.settings(x)
        settled = likelihood if len(sample) == len(records) else None
        machine, held_out = _solve(inputs, settings, is_probit, settled, is_rough=is_trial)
        spreads = np.bincount(of_features, sample.X.var(axis=0) * settings.scale**2, n_columns)
        return Fitted(machine, held_out, spreads / (spreads.sum() or 1), x)

    plain = fit(records, columns, False, start[0])
    cut = fit(ramped, ramps.columns, is_probit, start[1])
    return [plain, cut._replace(machine=replace(cut.machine, ramps=ramps))]


def _sample(records: Records, seen: Array) -> Array:
    """Return the records for the scales. Evening out the classes further would distort those."""
    places = rank_within_class(records.Y[seen].argmax(axis=1), np.arange(len(seen)))
    is_due = places < min(CLASS_ROWS, MAX_SCALE_ROWS // records.Y.shape[1])
    return np.sort(seen[np.argsort(~is_due, kind="stable")[:MAX_SCALE_ROWS]])


def _likelihood(records: Records, is_probit: bool) -> Likelihood:
    return Probit.of(records) if is_probit else Gaussian(records)


def _solve(
    records: Records,
    settings: Settings,
    is_probit: bool,
    settled: Likelihood | None,
    is_rough: bool,
) -> tuple[KernelModel, Array]:
    """Solve each part. ``settled`` has the sites of all records, if they are known."""
    cuts, parts = halve(records.X * settings.scale)
    kernel = Kernel("matern", {"smoothness": settings.smoothness})
    center = _likelihood(records, is_probit).offset
    held_out = np.empty(records.Y.shape)
    kernels, alphas, offsets = [], [], []
    for own, guests in track(parts, "parts"):
        part = records.take(np.r_[own, guests])
        kernels.append(FittedKernel(kernel, part.X, None, settings.scale, 1.0, False, 0, "all"))
        K = replace(kernels[-1]).transform(Rows(part.X)).collect()  # the copy takes its cache along
        add_group_effect(K, part.groups, settings.group_variance)
        likelihood = settled if len(parts) == 1 else None
        if likelihood is None:
            likelihood = _likelihood(part, is_probit)
            for _ in range(likelihood.n_settling - 1):
                solved = _solved(likelihood, K, settings.level, is_rough=True)
                likelihood = likelihood.updated(solved, settings.level)
        solved = _solved(likelihood, K, settings.level, is_rough)
        alphas.append(for_all_outputs([system.alpha for system in solved], len(center)))
        offsets.append(likelihood.offset - center)
        outputs = for_all_outputs([system.held_out(part) for system in solved], len(center))
        held_out[own] = outputs[: len(own)] + offsets[-1]
    return KernelModel(None, cuts, tuple(kernels), tuple(alphas), np.array(offsets)), held_out


def _solved(likelihood: Likelihood, K: Array, level: float, is_rough: bool) -> list[Solved]:
    """Solve, in single precision if that serves and succeeds."""
    if is_rough and len(K) > SINGLE_PRECISION_ROWS:
        with suppress(np.linalg.LinAlgError):
            return likelihood.solve(K.astype(np.float32), level)
    return likelihood.solve(K, level)
