"""What a column is worth, and how wrong the model is on rows of a kind that ``fit`` has not seen.

With the kernel's scales fixed, one inverse of A = K + noise answers all of these. Leaving out the
records B changes α by -A⁻¹[:, B] (A⁻¹[B, B])⁻¹ α[B], so nothing needs to be refitted.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from similarity_learn._shared.arrays import Array
from similarity_learn._shared.sampling import shuffle
from similarity_learn._tables.kernel_model import solve_systems
from similarity_learn._tables.metric import kernel_of
from similarity_learn._tables.process import Gaussian, LinearSystem
from similarity_learn._tables.records import Observations, Records
from similarity_learn._tables.scales import KernelSettings, add_group_effect

MAX_RECORDS = 1000
N_QUERIES = 300


@dataclass(frozen=True)
class WhatIf:
    """A kernel regression on a sample of the records, and held-out rows to try changes on."""

    settings: KernelSettings
    sample: Array  # the records' numbers in the whole table
    records: Records
    system: LinearSystem
    observations: Observations  # of these records, and numbered by them
    queries: Observations  # drawn in proportion to their rows
    alphas: Array  # (n_queries, n_records, n_outputs): α without each query

    @classmethod
    def of(
        cls,
        settings: KernelSettings,
        records: Records,
        observations: Observations,
        unseen: Array,
        seed: int,
    ) -> Self:
        """Solve on a sample. The queries come from the records ``unseen`` by the scales."""
        order = shuffle(len(records), seed)
        asked = order[np.isin(order, unseen)][:N_QUERIES]
        sample = np.sort(np.r_[asked, order[~np.isin(order, asked)]][:MAX_RECORDS])
        records = records.take(sample)
        observations = observations.take(np.flatnonzero(np.isin(observations.record, sample)))
        candidates = np.flatnonzero(np.isin(observations.record, asked))
        observations = observations._replace(record=np.searchsorted(sample, observations.record))
        ends = np.cumsum(observations.n_draws[candidates])
        drawn = np.searchsorted(ends, (np.arange(N_QUERIES) + 0.5) * ends[-1] / N_QUERIES)
        queries = observations.take(candidates[drawn[shuffle(N_QUERIES, seed)]])

        K = kernel_of(settings.metric.squares(records.X, records.X), settings.smoothness)
        add_group_effect(K, records.groups, settings.group_variance)
        (system,) = solve_systems(Gaussian(records), K, settings.noise_level, allow_single=True)
        alphas = _alphas_without(system, records, queries)
        return cls(settings, sample, records, system, observations, queries, alphas)

    def _residuals(self, X: Array) -> Array:
        """Return the queries' errors if they had the features X, (n_queries, n_outputs)."""
        squares = self.settings.metric.squares(X, self.records.X, np.float32)
        K = kernel_of(squares, self.settings.smoothness)
        predicted = (K[:, None].astype(self.alphas.dtype) @ self.alphas)[:, 0] + self.records.mean
        return np.asarray(self.queries.Y - predicted)

    def residuals_with(self, is_changed: Array, values: Array) -> Array:
        """Return the queries' errors if some of their features had other values."""
        return self._residuals(np.where(is_changed, values, self.records.X[self.queries.record]))

    def importances(self, columns: Array, n_columns: int) -> Array:
        """Return by how much shuffling each column raises the queries' mean squared error."""
        X = self.records.X[self.queries.record]
        weights = self.queries.counts / self.queries.n_draws
        losses = np.zeros(n_columns)
        unchanged = (self._residuals(X) ** 2).sum(axis=1)
        for column in np.unique(columns):
            shuffled = self.residuals_with(columns == column, np.roll(X, 1, axis=0))
            losses[column] = np.average((shuffled**2).sum(axis=1) - unchanged, weights=weights)
        return losses

    def residuals_without(self, blocks: Array) -> tuple[Array, Array]:
        """Leave out each block of records in turn. Return its observations' errors and weights.

        ``blocks`` has a number for each record, or -1 for one that is never left out.
        """
        errors = np.zeros(len(self.records))
        for block in np.unique(blocks[blocks >= 0]):
            rows = np.flatnonzero(blocks == block)
            errors[rows] = self.system.residuals_without(rows)[:, 0]
        left_out = self.observations.take(np.flatnonzero(blocks[self.observations.record] >= 0))
        deviations = (left_out.Y - self.records.Y[left_out.record])[:, 0]
        return deviations + errors[left_out.record], left_out.n_draws


def _alphas_without(system: LinearSystem, records: Records, queries: Observations) -> Array:
    """Return α without each query's row or, if there are groups, without its group."""
    alphas = np.repeat(system.alpha[None], len(queries.record), axis=0)
    if records.groups is not None:
        for group in np.unique(records.groups[queries.record]):
            rows = np.flatnonzero(records.groups == group)
            change = system.inverse[:, rows] @ system.residuals_without(rows)
            alphas[records.groups[queries.record] == group] -= change
        return alphas
    # Without one row, only its record's site changes. So α moves along that column of A⁻¹, as far
    # as it takes to give the leave-one-out prediction.
    own = queries.record
    fitted = (system.targets - system.noise[:, None] * system.alpha)[own]
    leverages = np.maximum(1 - system.noise * system.inverse.diagonal(), 1e-6)[own, None]
    steps = (fitted - system.sites(records).without(records, queries)) / leverages
    alphas -= system.inverse[own][:, :, None] * steps[:, None].astype(alphas.dtype)
    return alphas
