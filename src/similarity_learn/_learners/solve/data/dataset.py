"""Training rows with their supervision and weights. Every fit starts from a ``Dataset``."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from similarity_learn._learners.solve.data.moments import Moments, moments_of
from similarity_learn._learners.solve.graphs.edges import Distances
from similarity_learn._learners.solve.supervision.base import Supervision
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.checks.labels import UNKNOWN
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.sampling import (
    kernel_ranks,
    lexicographic_ranks,
    number_by_content,
    sampled_weights,
)


@dataclass(frozen=True)
class Dataset:
    """Training rows. A weight counts as that many copies of its row."""

    rows: Rows
    supervision: Supervision
    sample_weight: Array
    groups: Array | None = None
    outliers: Array | None = None  # (n,) mask of rows to ignore when estimating scales
    precomputed: bool = False  # the rows are those of a square kernel matrix
    is_deduplicated: bool = False  # the result of ``deduplicate``, or part of one
    stream_moments: Moments | None = None  # of a whole stream, if these rows are its sample

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def strata(self) -> Array:
        """Each row's class, or its stratum if there are no classes; (n,), from 0 or UNKNOWN."""
        return self.supervision.strata

    @property
    def n_strata(self) -> int:
        """The number of strata with a positive weight."""
        return int(np.count_nonzero(np.bincount(self.strata + 1, self.sample_weight)[1:]))

    @property
    def n_codes(self) -> int:
        """One more than the largest code of a stratum."""
        return int(self.strata.max(initial=UNKNOWN)) + 1

    def take(self, which: Array) -> Dataset:
        """Select rows by number. The result has no ``stream_moments``."""
        return replace(
            self,
            rows=self.rows.take(which),
            supervision=self.supervision.take(which),
            sample_weight=self.sample_weight[which],
            groups=None if self.groups is None else self.groups[which],
            outliers=None if self.outliers is None else self.outliers[which],
            stream_moments=None,
        )

    def sample(self, size: int, seed: int) -> Dataset:
        """Sample at most ``size`` rows, in the way that suits the kind of supervision."""
        sample = self.take(self.supervision.sample(size, seed))
        if len(sample) == len(self):
            return sample
        weights = sampled_weights(sample.sample_weight, len(sample) / len(self))
        return replace(sample, sample_weight=weights)

    def without_zero_weights(self) -> Dataset:
        """Drop the rows of weight zero."""
        return self if self.sample_weight.all() else self.take(np.flatnonzero(self.sample_weight))

    def without_outliers(self) -> Dataset:
        """Drop the rows that are marked as outliers."""
        return self if self.outliers is None else self.take(np.flatnonzero(~self.outliers))

    def moments(self) -> Moments:
        """Return the mean, the scatter matrix and the stratum means of the rows."""
        return moments_of(self.rows, self.strata, self.sample_weight)

    def distances(self, feature_scale: Array | None) -> Distances:
        """Prepare to measure distances between the rows, with their columns scaled."""
        return Distances(self.rows.scaled(feature_scale), self.precomputed)

    def deduplicate(self) -> Dataset:
        """Sort rows and strata by content, and merge duplicate rows by adding their weights.

        Every random step starts from this result, so that row order and class names change nothing.
        """
        return self if self.is_deduplicated else self._deduplication[0]

    @property
    def inverse(self) -> Array:
        """For each row of ``without_zero_weights()``, its row number in ``deduplicate()``."""
        return self._deduplication[1]

    @cached_property
    def _deduplication(self) -> tuple[Dataset, Array]:
        data = self.without_zero_weights()
        if data.precomputed:
            ranks = kernel_ranks(data.rows, data.sample_weight)
        else:
            ranks = lexicographic_ranks(data.rows)
        ranks = np.unique(ranks, return_inverse=True)[1]
        strata = number_by_content(data.strata, ranks, data.sample_weight)

        keys = np.array([data.supervision.duplicate_keys(), strata, ranks])
        order = np.lexsort(keys)
        is_first = np.diff(keys[:, order], prepend=-2).any(axis=0)
        inverse = np.empty(len(data), np.intp)
        inverse[order] = np.cumsum(is_first) - 1
        distinct = data.take(order[is_first])
        distinct = replace(
            distinct,
            supervision=replace(distinct.supervision, strata=strata[order[is_first]]),
            sample_weight=np.bincount(inverse, data.sample_weight),
            is_deduplicated=True,
        )
        return distinct, inverse
