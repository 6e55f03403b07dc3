"""What a stream keeps of the rows that it has seen: moments that merge, and a bounded sample."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from similarity_learn._learners.solve.data.dataset import Dataset
from similarity_learn._learners.solve.data.moments import Moments, merge_moments, moments_of
from similarity_learn._learners.solve.data.outliers import (
    MAX_SHARE,
    MIN_ROWS,
    beyond_summary,
    extremes_of,
    find_outliers,
)
from similarity_learn._learners.solve.supervision.classes import ClassLabels, require_classes
from similarity_learn._shared.arrays import Array, Matrix, stack, union
from similarity_learn._shared.checks.labels import UNKNOWN
from similarity_learn._shared.memory import MIB
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.sampling import class_sample, lexicographic_ranks, sampled_weights

SAMPLE_ROWS = 3000  # as many as a fold's gallery and queries use
MIN_FLUSH_ROWS = 256  # smaller batches wait: summing their moments one by one would be slow
MAX_KEPT_BYTES = 256 * MIB  # of wide rows that fit keeps for partial_fit


@dataclass(frozen=True)
class Batch:
    """Labelled rows, as plain arrays that can be stored and sent to other machines."""

    X: Matrix
    labels: Array  # sorted
    codes: Array  # into the labels, or UNKNOWN
    sample_weight: Array

    @classmethod
    def of(cls, data: Dataset) -> Batch:
        """Wrap a whole labelled data set, without a copy."""
        classes = _class_labels(data)
        return cls(data.rows.source, classes.labels, classes.codes, data.sample_weight)

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, which: Array) -> Batch:
        """Copy some rows."""
        return Batch(self.X[which], self.labels, self.codes[which], self.sample_weight[which])

    def copy(self) -> Batch:
        """Copy the rows that have weight: the caller may reuse its arrays."""
        return self.take(np.flatnonzero(self.sample_weight))

    def dataset(self) -> Dataset:
        """Wrap the rows for a fit."""
        return Dataset(Rows(self.X), ClassLabels.of(self.labels, self.codes), self.sample_weight)


def _class_labels(data: Dataset) -> ClassLabels:
    assert isinstance(data.supervision, ClassLabels), "only class labels can stream"
    return data.supervision


def join(batches: Sequence[Batch]) -> Batch:
    """Stack batches, under the union of their labels."""
    if len(batches) == 1:
        return batches[0]
    labels = union([batch.labels for batch in batches])
    codes = []
    for batch in batches:
        places = np.searchsorted(labels, batch.labels) if len(batch.labels) else np.empty(0, int)
        codes.append(np.r_[places, UNKNOWN][batch.codes])
    sample_weight = np.concatenate([batch.sample_weight for batch in batches])
    X = stack([batch.X for batch in batches])
    return Batch(X, labels, np.concatenate(codes), sample_weight)


def sample_of(batch: Batch, size: int) -> Batch:
    """Keep the rows of least hash in each class, so that the order of arrival does not matter."""
    if size == 0:
        return batch.take(np.arange(0))
    if len(batch) <= size:
        return batch.copy()
    rows = Rows(batch.X)
    direction = np.random.RandomState(0).standard_normal(rows.n_features)
    keys = np.concatenate([rows.read(block) @ direction for block in rows.blocks()])
    # The last bits of a product depend on the row's place in its block, so they are dropped.
    hashes = (keys.view(np.uint64) >> np.uint64(18)) * np.uint64(0x9E3779B97F4A7C15)
    batch = replace(batch, sample_weight=_merge_copies(batch, hashes))
    present = np.flatnonzero(batch.sample_weight)
    return batch.take(present[class_sample(batch.codes[present], hashes[present], size)])


def _merge_copies(batch: Batch, hashes: Array) -> Array:
    """Return weights (n,) under which the first copy of a row stands for all in its class."""
    ordered = np.sort(hashes)
    suspects = np.flatnonzero(np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]]))
    if len(suspects) == 0:
        return batch.sample_weight
    ranks = lexicographic_ranks(Rows(batch.X, suspects))
    keys = ranks * (len(batch.labels) + 1) + batch.codes[suspects] + 1
    _, first, copy_of = np.unique(keys, return_index=True, return_inverse=True)
    weights = batch.sample_weight.copy()
    weights[suspects] = 0
    weights[suspects[first]] = np.bincount(copy_of, batch.sample_weight[suspects])
    return weights


@dataclass(frozen=True)
class Summary:
    """All that is left of the rows seen so far."""

    moments: Moments | None = None
    sample: Batch | None = None  # of the rows in the moments
    pending: tuple[Batch, ...] = ()  # rows that take less room than their moments would
    aside: Batch | None = None  # outliers so far. Later rows may show them to be a long tail.
    extremes: Array | None = None  # (2, n_inputs), of the rows in the moments

    @property
    def n_aside(self) -> int:
        """How many rows are left out as outliers."""
        return 0 if self.aside is None else len(self.aside)

    def labels(self) -> list[Array]:
        """Return the labels of each part."""
        return [part.labels for part in (self.moments, *self.pending) if part is not None]

    def dataset(self) -> Dataset:
        """Return the sample with the moments behind it or, before there are any, all rows."""
        batches = self.pending if self.sample is None else (self.sample,)
        if not batches:
            raise ValueError("There is no row with a positive weight. Add some.")
        batch = join(batches)
        if self.moments is not None and len(batch):
            share = batch.sample_weight.sum() / self.moments.weight
            batch = replace(batch, sample_weight=sampled_weights(batch.sample_weight, share))
        return replace(batch.dataset(), stream_moments=self.moments)


@dataclass(frozen=True)
class Summarizer:
    """Makes and merges summaries."""

    inputs: Callable[[Rows], Rows] | None  # maps rows to what the moments sum; None sums nothing
    sample_size: int
    screens: bool = False  # whether outliers are set aside

    def of(self, batch: Batch, earlier: Summary | None = None) -> Summary:
        """Summarise one batch. Its outliers are found within it, or against ``earlier`` rows."""
        if not self.screens or self.inputs is None:
            return self._summed(batch)
        batch = batch if batch.sample_weight.all() else batch.copy()
        is_far = find_outliers(batch.dataset())
        moments = earlier and earlier.moments
        if (
            earlier
            and moments
            and moments.n_labeled >= MIN_ROWS
            and len(batch) <= 2 * MIN_FLUSH_ROWS
        ):
            is_far |= beyond_summary(self.inputs(Rows(batch.X)), moments, earlier.extremes)
        if not is_far.any():
            return self._summed(batch)
        sound = self._summed(batch.take(np.flatnonzero(~is_far)))
        return replace(sound, aside=batch.take(np.flatnonzero(is_far)))

    def _summed(self, batch: Batch) -> Summary:
        """Summarise all rows of a batch."""
        if not batch.sample_weight.any():
            return Summary()
        moments = extremes = None
        if self.inputs is not None:
            extremes = extremes_of(self.inputs(Rows(batch.X))) if self.screens else None
            moments = moments_of(self.inputs(Rows(batch.X)), batch.codes, batch.sample_weight)
            moments = replace(moments, labels=batch.labels[moments.labels])
        return Summary(moments, sample_of(batch, self.sample_size), extremes=extremes)

    def of_fit(self, data: Dataset, summed: Dataset, moments: Moments | None) -> Summary | None:
        """Summarise the data of a fit, or return None if that would take too much room.

        The fit may have summed ``moments`` already, by the strata of ``summed``.
        """
        batch = Batch.of(data)
        if moments is None:
            small = len(data) * data.rows.row_bytes <= MAX_KEPT_BYTES
            return Summary(pending=(batch.copy(),)) if small else None
        classes = _class_labels(summed)
        code_of_stratum = np.empty(summed.n_codes + 1, np.intp)  # the last entry takes UNKNOWN
        code_of_stratum[classes.strata] = classes.codes
        codes = code_of_stratum[moments.labels]
        order = np.argsort(codes)
        moments = replace(
            moments,
            labels=batch.labels[codes[order]],
            class_weights=moments.class_weights[order],
            class_means=moments.class_means[order],
        )
        return Summary(moments, sample_of(batch, self.sample_size))

    def merge(self, *parts: Summary) -> Summary:
        """Merge the moments and the samples of summaries. Pending rows are left out."""
        moments = None
        for part in parts:
            moments = merge_moments(moments, part.moments)
        samples = [part.sample for part in parts if part.sample is not None]
        merged = Summary(moments, sample_of(join(samples), self.sample_size) if samples else None)
        if ends := [part.extremes for part in parts if part.extremes is not None]:
            merged = replace(merged, extremes=extremes_of(Rows(np.concatenate(ends))))
        aside = [part.aside for part in parts if part.aside is not None]
        return self._reviewed(merged, join(aside)) if aside else merged

    def _reviewed(self, summary: Summary, aside: Batch) -> Summary:
        """Take back the rows that ``fit`` would keep: a tail, a far class, or too many."""
        moments = summary.moments
        is_far = np.zeros(len(aside), bool)
        if self.screens and self.inputs is not None and moments is not None:
            is_far = beyond_summary(self.inputs(Rows(aside.X)), moments, summary.extremes)
            is_far &= np.r_[np.isin(aside.labels, moments.labels), True][aside.codes]
            is_far &= is_far.sum() <= MAX_SHARE * (moments.n_labeled + len(aside))
        if is_far.all():
            return replace(summary, aside=aside)
        merged = self.merge(summary, self._summed(aside.take(np.flatnonzero(~is_far))))
        return (
            self._reviewed(merged, aside.take(np.flatnonzero(is_far))) if is_far.any() else merged
        )

    def add(self, summary: Summary, batch: Batch, n_inputs: int) -> Summary:
        """Add a batch; small ones wait until they outgrow the moments of ``n_inputs`` inputs."""
        if not batch.sample_weight.any():
            return summary
        if len(batch) + sum(map(len, summary.pending)) <= max(n_inputs, MIN_FLUSH_ROWS):
            return replace(summary, pending=(*summary.pending, batch.copy()))
        if len(batch) <= MIN_FLUSH_ROWS:  # too few to judge their outliers alone
            return self.flush(replace(summary, pending=(*summary.pending, batch)))
        summary = self.flush(summary)
        return self.merge(summary, self.of(batch, summary))

    def flush(self, summary: Summary) -> Summary:
        """Move the pending rows into the moments and the sample."""
        if not summary.pending:
            return summary
        return self.merge(summary, self.of(join(summary.pending), summary))

    def require_learnable(self, moments: Moments, sample: Dataset) -> None:
        """Refuse a stream without two classes, or without the sample that the settings need."""
        require_classes(moments.n_labeled, moments.class_weights)
        if self.sample_size and len(sample) == 0:
            raise ValueError(
                "The settings were fixed when these rows were streamed, so no sample of them "
                "was kept for 'auto' or a local blend. Set them again, or stream anew."
            )
