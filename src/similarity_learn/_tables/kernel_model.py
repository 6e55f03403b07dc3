"""Fitting two kernel regressions: one on the encoded columns, and one on their ramps."""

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
from similarity_learn._tables.process import (
    Gaussian,
    Likelihood,
    LinearSystem,
    Probit,
    for_all_outputs,
)
from similarity_learn._tables.records import Records
from similarity_learn._tables.scales import (
    SINGLE_PRECISION_ROWS,
    KernelSettings,
    Layout,
    add_group_effect,
    learn_scales,
)

MAX_SCALE_ROWS = 2000  # the scales are learned from this many rows, as a step takes cubic time
CLASS_ROWS = 100  # each class gets this many of those rows, if it has them
N_STEPS = 12  # of Rprop; on a thousand rows, twice as many gained nothing
N_LARGE_STEPS = 20  # for a table of more than MAX_SCALE_ROWS
N_WARM_STEPS = 6  # when starting from the scales that half of the records gave
MAX_RAMP_ROWS = 20_000  # the ramps are placed from this many rows
MAX_PROBIT_CLASSES = 8  # the probit solves one system for each class


@dataclass(frozen=True)
class KernelModel:
    """A fitted kernel ridge regression. ``cuts`` divides the space into parts, each with its α."""

    ramps: Ramps | None
    cuts: Cuts
    kernels: tuple[FittedKernel, ...]  # one for each part
    alphas: tuple[Array, ...]
    offsets: Array  # (n_parts, n_outputs)

    @property
    def scale(self) -> Array:
        """The features' scales s, (n_features,), which all parts share."""
        assert self.kernels[0].feature_scale is not None
        return self.kernels[0].feature_scale

    def __call__(self, X: Array) -> Array:
        """Return the outputs of encoded rows, (n, n_outputs), relative to the prior mean."""
        X = X if self.ramps is None else self.ramps(X)
        parts = self.cuts.parts_of(X * self.scale)
        outputs = self.offsets[parts]
        for part in np.unique(parts):
            rows = np.flatnonzero(parts == part)
            values = self.kernels[part].transform(Rows(X, rows))
            for block in values.blocks():
                outputs[rows[block]] += values.read(block) @ self.alphas[part]
        return np.asarray(outputs)


class KernelFit(NamedTuple):
    """A kernel model, with the other results of its fit."""

    model: KernelModel
    held_out: Array  # (n, n_outputs): each record's leave-one-out outputs
    importances: Array  # (n_columns,)
    x: Array  # the learned parameter vector, as ``Layout`` describes it


def fit_kernel_models(
    records: Records, training: Array, columns: Array, n_columns: int, start: Sequence[Array | None]
) -> list[KernelFit]:
    """Learn ramps and scales from the records ``training``, and then solve on all records.

    ``training`` is in a random order. ``columns`` (n_features,) has each feature's original column.
    ``start`` has each model's parameter vector from an earlier fit, or None.
    """
    ramps = Ramps.of(records.take(training[:MAX_RAMP_ROWS]), columns)
    is_large = len(training) > MAX_SCALE_ROWS
    # On many rows and classes the probit took six times as long, and was no better.
    is_probit = 1 < records.Y.shape[1] <= (2 if is_large else MAX_PROBIT_CLASSES)
    ramped = replace(records, X=ramps(records.X))
    is_validation = len(training) < len(records)
    n_cold_steps = N_LARGE_STEPS if is_large else N_STEPS
    sample_rows = _sample(records, training)

    def fit(
        inputs: Records, feature_columns: Array, is_probit: bool, earlier: Array | None
    ) -> KernelFit:
        sample = inputs.take(sample_rows)
        layout = Layout.of(sample, feature_columns, n_columns)
        n_steps = n_cold_steps if earlier is None else N_WARM_STEPS
        likelihood = _likelihood(sample, is_probit)
        x, likelihood = learn_scales(sample, likelihood, layout, layout.start(earlier), n_steps)
        settings = layout.settings(x)
        converged = likelihood if len(sample) == len(records) else None
        model, held_out = _solve_parts(
            inputs, settings, is_probit, converged, allow_single=is_validation
        )
        variances = np.bincount(
            feature_columns, sample.X.var(axis=0) * settings.scale**2, n_columns
        )
        return KernelFit(model, held_out, variances / (variances.sum() or 1), x)

    on_columns = fit(records, columns, False, start[0])
    on_ramps = fit(ramped, ramps.columns, is_probit, start[1])
    return [on_columns, on_ramps._replace(model=replace(on_ramps.model, ramps=ramps))]


def _sample(records: Records, training: Array) -> Array:
    """Return the indices of the records from which the scales are learned.

    Each class is guaranteed some rows. Balancing the classes any further would distort the scales.
    """
    ranks = rank_within_class(records.Y[training].argmax(axis=1), np.arange(len(training)))
    is_reserved = ranks < min(CLASS_ROWS, MAX_SCALE_ROWS // records.Y.shape[1])
    return np.sort(training[np.argsort(~is_reserved, kind="stable")[:MAX_SCALE_ROWS]])


def _likelihood(records: Records, is_probit: bool) -> Likelihood:
    return Probit.of(records) if is_probit else Gaussian(records)


def _solve_parts(
    records: Records,
    settings: KernelSettings,
    is_probit: bool,
    converged: Likelihood | None,
    allow_single: bool,
) -> tuple[KernelModel, Array]:
    """Solve each part, and return the model and the leave-one-out outputs, (n, n_outputs).

    ``converged`` is the likelihood with the sites of all records, if those are already known.
    """
    cuts, parts = halve(records.X * settings.scale)
    kernel = Kernel("matern", {"smoothness": settings.smoothness})
    center = _likelihood(records, is_probit).offset
    held_out = np.empty(records.Y.shape)
    kernels, alphas, offsets = [], [], []
    for own, overlap in track(parts, "parts"):
        part = records.take(np.r_[own, overlap])
        fitted_kernel = FittedKernel(kernel, part.X, None, settings.scale, 1.0, False, 0, "all")
        kernels.append(fitted_kernel)
        # A copy computes K, so that the model does not keep what the kernel caches.
        K = replace(fitted_kernel).transform(Rows(part.X)).collect()
        add_group_effect(K, part.groups, settings.group_variance)
        likelihood = converged if len(parts) == 1 else None
        if likelihood is None:
            likelihood = _likelihood(part, is_probit)
            for _ in range(likelihood.n_solves - 1):
                solved = _solve_systems(likelihood, K, settings.noise_level, allow_single=True)
                likelihood = likelihood.updated(solved, settings.noise_level)
        solved = _solve_systems(likelihood, K, settings.noise_level, allow_single)
        alphas.append(for_all_outputs([system.alpha for system in solved], len(center)))
        offsets.append(likelihood.offset - center)
        outputs = for_all_outputs([system.held_out(part) for system in solved], len(center))
        held_out[own] = outputs[: len(own)] + offsets[-1]
    return KernelModel(None, cuts, tuple(kernels), tuple(alphas), np.array(offsets)), held_out


def _solve_systems(
    likelihood: Likelihood, K: Array, noise_level: float, allow_single: bool
) -> list[LinearSystem]:
    """Solve in double precision, or in single if it is allowed, K is large, and it succeeds."""
    if allow_single and len(K) > SINGLE_PRECISION_ROWS:
        with suppress(np.linalg.LinAlgError):
            return likelihood.solve(K.astype(np.float32), noise_level)
    return likelihood.solve(K, noise_level)
