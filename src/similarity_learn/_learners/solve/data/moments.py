"""Sufficient statistics for the default graph. They can be merged across blocks and machines."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from similarity_learn._shared.arrays import (
    EPS,
    Array,
    dense,
    indicator,
    inner,
    is_sparse,
    origin_near,
    reciprocal,
    scale_rows,
    subtract,
)
from similarity_learn._shared.checks.labels import indices_in, union
from similarity_learn._shared.memory import blocks, require_memory
from similarity_learn._shared.reporting import track
from similarity_learn._shared.rows import Rows

# Below this many multiplications, single precision would save too little time to be worth it.
SINGLE_PRECISION_WORK = 1e8
# Single precision is accurate enough if the median eigenvalue exceeds this share of the largest.
SINGLE_PRECISION_RANGE = 1e-4


@dataclass(frozen=True)
class Moments:
    """Weighted moments of some rows. They are centred, so that a large mean costs no precision."""

    weight: float
    mean: Array  # (n_features,)
    scatter: Array  # (n_features, n_features) about the mean
    labels: Array  # (n_classes,), sorted
    class_weights: Array  # (n_classes,)
    class_means: Array  # (n_classes, n_features)
    n_labeled: int  # the number of rows with a class and a positive weight
    resolution: float = EPS  # the machine epsilon of the type in which the scatter was summed
    unlabeled: Moments | None = None  # of the unlabelled rows alone; the totals include them too

    def scatter_about(self, point: Array) -> Array:
        """Return Σ w (x - point)(x - point)ᵀ."""
        difference = self.mean - point
        return (
            self.scatter + self.weight * np.outer(difference, difference)
            if difference.any()
            else self.scatter
        )

    def variances(self) -> Array:
        """Return each feature's variance, (n_features,)."""
        return np.asarray(np.maximum(np.diag(self.scatter), 0) / self.weight)


def moments_of(rows: Rows, classes: Array, sample_weight: Array) -> Moments:
    """Sum the moments block by block. The labels are the class codes that occur."""
    n_features = rows.n_features
    require_moments_memory(n_features, classes.max() + 1)
    dtype = _working_dtype(rows)
    origin = origin_of(rows, dtype)
    scatter = np.zeros((n_features, n_features))
    sums = np.zeros((classes.max() + 2, n_features))  # the first row is for the unknown class
    row_bytes = rows.row_bytes * np.dtype(dtype).itemsize / 8
    for block in track(blocks(len(rows), row_bytes, n_features), "blocks"):
        X = subtract(rows.read(block, dtype), origin)
        w: Array = sample_weight[block].astype(dtype)
        present, codes = np.unique(classes[block] + 1, return_inverse=True)
        sums[present] += dense(indicator(codes, w, len(present)) @ X)
        X = X if (w == 1).all() else scale_rows(X, np.sqrt(w))
        scatter += inner(X.T, X.T)
    require_finite(scatter)

    weight = float(sample_weight.sum())
    mean_offset = sums.sum(axis=0) / weight  # the mean minus the origin
    scatter -= np.outer(weight * mean_offset, mean_offset)
    class_weights = np.bincount(classes + 1, sample_weight)[1:]
    labels = np.flatnonzero(class_weights)
    unknown = np.flatnonzero((classes < 0) & (sample_weight > 0))
    unlabeled = None
    if len(unknown):
        one_class = np.zeros_like(unknown)
        unlabeled = moments_of(rows.take(unknown), one_class, sample_weight[unknown])
    return Moments(
        weight=weight,
        mean=origin + mean_offset,
        scatter=scatter,
        labels=labels,
        class_weights=class_weights[labels],
        class_means=origin + sums[labels + 1] / class_weights[labels, None],
        n_labeled=int(np.count_nonzero((classes >= 0) & (sample_weight > 0))),
        resolution=float(np.finfo(dtype).eps),
        unlabeled=unlabeled,
    )


def require_moments_memory(n_inputs: int, n_classes: int = 0) -> None:
    """Raise ValueError if the scatter matrix and its solver would not fit in memory."""
    cure = (
        "Reduce the features first, or use fewer landmarks. Wide sparse rows cannot stream, but "
        "CSML's fit takes them in memory."
    )
    what = f"The scatter matrix of {n_inputs:,} inputs"
    require_memory(6 * n_inputs**2 + 4 * int(n_classes) * n_inputs, what, cure)


def require_finite(squares: Array) -> None:
    """Raise ValueError if the sums of squares overflowed."""
    if not np.isfinite(squares).all():
        raise ValueError("X holds values so large that their squares overflow. Rescale it.")


def _working_dtype(rows: Rows) -> type:
    """Return float32 for large, dense float32 rows that are well conditioned; else float64."""
    as_stored = not rows.steps and not is_sparse(rows.source)
    large = len(rows) * rows.n_features**2 > SINGLE_PRECISION_WORK
    if not (as_stored and large and rows.source.dtype == np.float32):
        return np.float64
    # If a few directions dominate the variance, float32 would lose the others to rounding.
    sample = rows.read(slice(None, None, 1 + len(rows) // 64))
    sample = sample - sample.mean(axis=0)
    sample *= reciprocal(sample.std(axis=0))
    spectrum = np.linalg.eigvalsh(sample @ sample.T)[-min(sample.shape) :]
    return np.float32 if np.median(spectrum) > SINGLE_PRECISION_RANGE * spectrum[-1] else np.float64


def origin_of(rows: Rows, dtype: type) -> Array:
    """Return a point near the mean, to subtract from the rows before summing their squares.

    It is zero if the mean is small against the spread, which saves a copy of the rows.
    """
    # Evenly spaced rows are representative, even when the data is sorted.
    sample = rows.read(slice(None, None, 1 + len(rows) // 256), dtype)
    origin = origin_near(sample)
    if not is_sparse(sample) and (origin**2 <= 4 * sample.var(axis=0)).all():
        return np.zeros_like(origin)
    return origin


def merge_moments(a: Moments | None, b: Moments | None) -> Moments | None:
    """Return the moments of both sets of rows (the update of Chan, Golub and LeVeque)."""
    if a is None or b is None:
        return a or b
    weight = a.weight + b.weight
    difference = b.mean - a.mean
    mean = a.mean + difference * (b.weight / weight)
    scatter = np.outer(difference * (a.weight * b.weight / weight), difference)
    scatter += a.scatter
    scatter += b.scatter
    labels = union([a.labels, b.labels])
    class_weights = np.zeros(len(labels))
    sums = np.zeros((len(labels), len(mean)))
    for part in (a, b):
        if len(part.labels):
            positions = indices_in(part.labels, labels)
            class_weights[positions] += part.class_weights
            sums[positions] += part.class_weights[:, None] * (part.class_means - mean)
    return Moments(
        weight=weight,
        mean=mean,
        scatter=scatter,
        labels=labels,
        class_weights=class_weights,
        class_means=mean + sums / class_weights[:, None],
        n_labeled=a.n_labeled + b.n_labeled,
        resolution=max(a.resolution, b.resolution),
        unlabeled=merge_moments(a.unlabeled, b.unlabeled),
    )
