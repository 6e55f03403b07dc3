"""What a stream keeps of the rows that it has seen: moments that merge, and a bounded sample."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .arrays import Array, Matrix, stack, union
from .dataset import UNKNOWN, Dataset
from .moments import Moments, merge_moments, moments_of
from .ordering import class_sample
from .rows import Rows

SAMPLE_ROWS = 3000
MIN_FLUSH_ROWS = 256


@dataclass(frozen=True)
class Batch:
    X: Matrix
    labels: Array  # sorted
    codes: Array  # into the labels, or UNKNOWN
    weights: Array

    @classmethod
    def of(cls, data: Dataset, labels: Array) -> Batch:
        """Wrap a whole data set, without a copy."""
        return cls(data.rows.source, labels, data.classes, data.weights)

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, which: Array) -> Batch:
        """Copy some rows."""
        return Batch(self.X[which], self.labels, self.codes[which], self.weights[which])

    def owned(self) -> Batch:
        """Copy the rows that have weight: the caller may reuse its arrays."""
        return self.take(np.flatnonzero(self.weights))

    def dataset(self) -> Dataset:
        return Dataset(Rows(self.X), self.codes, self.weights)


def join(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    labels = union([b.labels for b in batches])
    codes = [
        np.r_[np.searchsorted(labels, b.labels), UNKNOWN][b.codes] if len(b.labels) else b.codes
        for b in batches
    ]
    weights = np.concatenate([b.weights for b in batches])
    return Batch(stack([b.X for b in batches]), labels, np.concatenate(codes), weights)


def sample_of(batch: Batch, size: int) -> Batch:
    """Keep the rows of least hash in each class, so that the order of arrival does not matter."""
    if size == 0:
        return batch.take(np.arange(0))
    if len(batch) <= size:
        return batch.owned()
    rows, direction = Rows(batch.X), np.random.RandomState(0).standard_normal(batch.X.shape[1])
    keys = np.concatenate([rows.read(block) @ direction for block in rows.blocks()])
    # The last bits of a product depend on the row's place in its block, so they are dropped.
    hashes = (keys.view(np.uint64) >> np.uint64(18)) * np.uint64(0x9E3779B97F4A7C15)
    present = np.flatnonzero(batch.weights)
    return batch.take(present[class_sample(batch.codes[present], hashes[present], size)])


@dataclass(frozen=True)
class Summary:
    moments: Moments | None = None
    sample: Batch | None = None  # of the rows in the moments
    pending: tuple[Batch, ...] = ()  # rows that take less room than their moments would

    def labels(self) -> list[Array]:
        return [part.labels for part in (self.moments, *self.pending) if part is not None]


@dataclass(frozen=True)
class Summarizer:
    """Makes and merges summaries. ``inputs`` maps rows to features; None keeps no moments."""

    inputs: Callable[[Matrix], Rows] | None
    sample_size: int

    def of(self, batch: Batch, moments: Moments | None = None) -> Summary:
        """Summarise a batch, whose moments under its codes may be known already."""
        if not batch.weights.any():
            return Summary()
        if moments is None and self.inputs is not None:
            moments = moments_of(self.inputs(batch.X), batch.codes, batch.weights)
        if moments is not None:
            labels = batch.labels[moments.labels]
            order = np.argsort(labels)
            weights, means = moments.class_weights[order], moments.class_means[order]
            moments = replace(
                moments, labels=labels[order], class_weights=weights, class_means=means
            )
        return Summary(moments, sample_of(batch, self.sample_size))

    def merge(self, *parts: Summary) -> Summary:
        moments = None
        for part in parts:
            moments = merge_moments(moments, part.moments)
        samples = [part.sample for part in parts if part.sample is not None]
        return Summary(moments, sample_of(join(samples), self.sample_size) if samples else None)

    def add(self, summary: Summary, batch: Batch, width: int) -> Summary:
        """Add a batch; small ones wait until they outgrow the moments of ``width`` inputs."""
        if not batch.weights.any():
            return summary
        if len(batch) + sum(map(len, summary.pending)) <= max(width, MIN_FLUSH_ROWS):
            return replace(summary, pending=(*summary.pending, batch.owned()))
        return self.merge(self.flushed(summary), self.of(batch))

    def flushed(self, summary: Summary) -> Summary:
        return self.merge(summary, self.of(join(summary.pending))) if summary.pending else summary
