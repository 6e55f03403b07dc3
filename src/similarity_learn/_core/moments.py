"""Sufficient statistics of the global binary graph. They merge across blocks and machines."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .arrays import EPS, Array, dense, indicator, inner, origin_near, scale_rows, subtract, union
from .memory import blocks, require_memory
from .progress import track
from .rows import Rows

# Below this many multiplications, double precision costs too little to give up.
SINGLE_PRECISION_WORK = 1e8


@dataclass(frozen=True)
class Moments:
    """Weighted moments of some rows, centred so that an offset cancels no digits."""

    weight: float
    mean: Array
    scatter: Array  # about the mean; only its diagonal, if the moments were asked for so
    labels: Array  # sorted
    class_weights: Array
    class_means: Array
    n_labeled: int  # rows with a class and a weight
    resolution: float = EPS  # of the arithmetic that made the scatter
    unlabeled: Moments | None = None  # of those rows, among all the above, that have no class

    def scatter_about(self, point: Array) -> Array:
        gap = self.mean - point
        return self.scatter + self.weight * np.outer(gap, gap) if gap.any() else self.scatter

    def variances(self) -> Array:
        diagonal = self.scatter if self.scatter.ndim == 1 else np.diag(self.scatter)
        return np.asarray(np.maximum(diagonal, 0) / self.weight)


def moments_of(rows: Rows, classes: Array, weights: Array, diagonal: bool = False) -> Moments:
    """Sum the moments block by block. The labels are the class codes that occur."""
    width, n_classes = rows.width, int(classes.max()) + 1
    if not diagonal:
        cure = "Reduce the features first, or use fewer landmarks."
        require_memory(6 * width**2, f"The scatter matrix of {width:,} inputs", cure)
    single = rows.source.dtype == np.float32 and not (diagonal or rows.steps)
    single = single and not sparse.issparse(rows.source)
    dtype = np.float32 if single and len(rows) * width**2 > SINGLE_PRECISION_WORK else np.float64
    scatter = np.zeros(width if diagonal else (width, width))
    sums = np.zeros((n_classes + 1, width))  # the first row is for the unknown class
    origin = _origin(rows, dtype)
    row_bytes = rows.row_bytes * np.dtype(dtype).itemsize / 8
    for block in track(blocks(len(rows), row_bytes, 1 if diagonal else width), "blocks"):
        X, w = subtract(rows.read(block, dtype), origin), weights[block].astype(dtype)
        present, codes = np.unique(classes[block] + 1, return_inverse=True)
        sums[present] += dense(indicator(codes, w, len(present)) @ X)
        if diagonal:
            scatter += w @ (X * X)
        else:
            X = X if (w == 1).all() else scale_rows(X, np.sqrt(w))
            scatter += inner(X.T, X.T)
    if not np.isfinite(scatter).all():
        raise ValueError("X holds values so large that their squares overflow. Rescale it.")

    weight = float(weights.sum())
    drift = sums.sum(axis=0) / weight
    scatter -= weight * drift**2 if diagonal else np.outer(weight * drift, drift)
    class_weights = np.bincount(classes + 1, weights)[1:]
    labels = np.flatnonzero(class_weights)
    class_means = origin + sums[labels + 1] / class_weights[labels, None]
    unknown, unlabeled = np.flatnonzero((classes < 0) & (weights > 0)), None
    if len(unknown):
        unlabeled = moments_of(rows.take(unknown), 0 * unknown, weights[unknown], diagonal)
    resolution = float(np.finfo(dtype).eps)
    return Moments(
        weight, origin + drift, scatter, labels, class_weights[labels], class_means,
        int(np.count_nonzero((classes >= 0) & (weights > 0))), resolution, unlabeled,
    )  # fmt: skip


def _origin(rows: Rows, dtype: type) -> Array:
    """Return a point near the mean; or zero if that is near enough, which spares a copy."""
    # Evenly spaced rows stand for all, even when the data is sorted.
    sample = rows.read(slice(None, None, 1 + len(rows) // 256), dtype)
    origin = origin_near(sample)
    if not sparse.issparse(sample) and (origin**2 <= 4 * sample.var(axis=0)).all():
        return np.zeros_like(origin)
    return origin


def merge_moments(a: Moments | None, b: Moments | None) -> Moments | None:
    """Return the moments of both sets of rows (the update of Chan, Golub and LeVeque)."""
    if a is None or b is None:
        return a or b
    weight, gap = a.weight + b.weight, b.mean - a.mean
    mean = a.mean + gap * (b.weight / weight)
    scatter = np.outer(gap * (a.weight * b.weight / weight), gap)
    scatter += a.scatter
    scatter += b.scatter
    labels = union([a.labels, b.labels])
    class_weights, sums = np.zeros(len(labels)), np.zeros((len(labels), len(mean)))
    for part in (a, b):
        if len(part.labels):
            at = np.searchsorted(labels, part.labels)
            class_weights[at] += part.class_weights
            sums[at] += part.class_weights[:, None] * (part.class_means - mean)
    return Moments(
        weight, mean, scatter, labels, class_weights, mean + sums / class_weights[:, None],
        a.n_labeled + b.n_labeled, max(a.resolution, b.resolution),
        merge_moments(a.unlabeled, b.unlabeled),
    )  # fmt: skip


def feature_scale(moments: Moments) -> Array:
    """Return factors that even out the features' spread within the classes.

    Two floors keep a feature that barely varies, within classes or at all, from taking over.
    """
    total = moments.variances()
    gaps = moments.class_means - moments.mean
    explained = moments.class_weights @ gaps**2
    if (rest := moments.unlabeled) is not None:
        explained += rest.weight * (rest.variances() + (rest.mean - moments.mean) ** 2)
    within = np.maximum(moments.weight * total - explained, 0) / moments.class_weights.sum()
    spread = within + 0.05 * total
    varies = total > (8 * EPS * moments.mean) ** 2
    if not varies.any():
        return np.ones(len(total))
    floor = 0.3 * np.quantile(spread[varies], 0.25)
    return np.where(varies, 1 / np.sqrt(spread + floor), 0.0)
