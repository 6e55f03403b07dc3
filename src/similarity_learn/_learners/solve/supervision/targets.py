"""Continuous targets: rows are similar when their targets are close.

Each target is replaced by its normal scores, so only its order counts. For the closed form the
targets are binned into slices, which act as classes. The refinement and the validation use the
normal scores themselves.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from similarity_learn._learners.solve.supervision.classes import (
    MAX_GALLERY,
    MAX_QUERIES,
    ClassLabels,
)
from similarity_learn._learners.solve.supervision.losses import Objective, regression_loss
from similarity_learn._learners.solve.supervision.scorers import Products, Scorer
from similarity_learn._shared.arrays import Array, indicator, reciprocal
from similarity_learn._shared.checks.labels import UNKNOWN
from similarity_learn._shared.sampling import proportional_sample, shuffle, weighted_ranks

MAX_SLICES = 16  # this many slices explain 99% of the variance of a single target
ROWS_PER_SLICE = 8
# Unlike classes, slices are ordered. Their means are shrunk towards a linear fit on the targets,
# keeping this share of the residual. Otherwise a kernel would separate even adjacent slices.
NONLINEAR_SHARE = 0.5
# The softmax's sharpness relative to that for classes. Noisy targets need more neighbours.
RELATIVE_SHARPNESS = 0.5
NEIGHBOR_COUNTS = (5, 20)  # validation tries kNN regression with both, and keeps the better
# The weight of the squared error against the tether, the penalty for moving from the start.
# A larger one suits a strongly nonlinear target, and a smaller one suits a noisy target.
ERROR_WEIGHT = 2.0


@dataclass(frozen=True)
class ContinuousTargets(ClassLabels):
    """Regression targets. The strata are slices: sets of rows with close targets."""

    targets: Array  # (n, n_targets), centred and of total variance one; zero where UNKNOWN
    can_stream = False  # ranking the targets needs all rows at once
    is_continuous = True

    @classmethod
    def of_values(cls, values: Array, is_known: Array, sample_weight: Array) -> Self:
        """Rank and slice the values (n, n_targets) of the known rows of positive weight."""
        present = np.flatnonzero(is_known & (sample_weight > 0))
        targets = np.zeros(values.shape)
        strata = np.full(len(values), UNKNOWN)
        if len(present):
            distinct, inverse = np.unique(values[present], axis=0, return_inverse=True)
            inverse = inverse.ravel()
            weights = np.bincount(inverse, sample_weight[present])
            scores = _normal_scores(distinct, weights)
            n_slices = int(np.clip(len(distinct) // ROWS_PER_SLICE, 4, MAX_SLICES))
            targets[present] = scores[inverse]
            strata[present] = _slices(scores, weights, n_slices)[inverse]
        return cls(strata, strata, targets)

    def take(self, which: Array) -> Self:
        return replace(super().take(which), targets=self.targets[which])

    def duplicate_keys(self) -> Array:
        return np.asarray(np.unique(self.targets, axis=0, return_inverse=True)[1].ravel())

    def sample(self, size: int, seed: int) -> Array:
        """Sample slices in proportion to their sizes, so as not to oversample extreme targets."""
        return proportional_sample(self.strata, shuffle(len(self.strata), seed), size)

    def require_learnable(self, sample_weight: Array) -> None:
        n_known = np.count_nonzero(self.strata >= 0)
        if not self.targets.any():
            raise ValueError(
                f"The target is constant over the rows of positive weight (n_samples={n_known}), "
                "so nothing shows what differs. Add rows with other targets."
            )

    def regression_targets(self, seed: int) -> Array:
        return self.targets

    def stratum_means(self, means: Array, sample_weight: Array) -> Array:
        """Shrink the slices' means towards their weighted linear fit on the targets."""
        members = indicator(self.strata, sample_weight, self.strata.max() + 1)
        weights = members.sum(axis=1)
        sums = members @ np.column_stack([np.ones(len(self.strata)), self.targets])
        sqrt_weights = np.sqrt(weights[weights > 0])[:, None]
        design = sums[weights > 0] / sqrt_weights
        fitted = (
            design @ np.linalg.lstsq(design, sqrt_weights * means, rcond=1e-9)[0] / sqrt_weights
        )
        return np.asarray(fitted + NONLINEAR_SHARE * (means - fitted))

    def neighbor_loss(
        self, Y: Array, fixed: Array, sample_weight: Array, sharpness: float, seed: int
    ) -> Objective:
        targets = np.sqrt(ERROR_WEIGHT) * self.targets
        sharpness *= RELATIVE_SHARPNESS
        return regression_loss(targets, self.strata, sample_weight, fixed, sharpness, seed)

    def scorer(
        self, held_out: Self, held_out_weight: Array, euclidean: bool, seed: int
    ) -> tuple[Scorer, Array, Array] | None:
        """The training rows nearest to a held-out row should predict its targets."""
        train_rows = self.labeled_sample(MAX_GALLERY, seed)
        held_out_rows = held_out.labeled_sample(MAX_QUERIES, seed)
        if len(held_out_rows) == 0 or len(np.unique(self.strata[train_rows])) < 2:
            return None
        scorer = RegressionScorer(
            self.targets[train_rows],
            held_out.targets[held_out_rows],
            held_out_weight[held_out_rows],
        )
        return scorer, train_rows, held_out_rows


def _normal_scores(values: Array, weights: Array) -> Array:
    """Map each column to the normal quantiles of its ranks, centred, with a total variance of 1."""
    ranks = np.column_stack([weighted_ranks(column, weights) for column in values.T])
    min_rank = 0.5 / max(
        weights.sum(), len(weights)
    )  # so that a tiny weight gives no extreme score
    scores = ndtri(np.clip(ranks, min_rank, 1 - min_rank))
    scores = scores - np.average(scores, axis=0, weights=weights)
    varies = np.ptp(values, axis=0) > 0
    variances = np.average(scores**2, axis=0, weights=weights) * varies
    return np.asarray(scores * reciprocal(np.sqrt(variances * varies.sum())))


def _slices(targets: Array, weights: Array, n_slices: int) -> Array:
    """Return each row's slice, (n,).

    The slice with the largest scatter is repeatedly cut in two, at the mean of the target that
    varies most in it.
    """

    def cut(rows: Array) -> tuple[float, Array, Array]:
        """Return a slice's scatter, or 0 if it cannot be cut, and its lower and upper rows."""
        deviations = targets[rows] - np.average(targets[rows], axis=0, weights=weights[rows])
        scatters = (weights[rows] @ deviations**2 / weights.sum()).round(
            12
        )  # so that ties stay ties
        is_upper = deviations[:, scatters.argmax()] > 1e-9
        return scatters.sum() * is_upper.any(), rows[~is_upper], rows[is_upper]

    slices = np.zeros(len(targets), int)
    cuts = [cut(np.arange(len(targets)))]
    while len(cuts) < n_slices:
        widest = max(range(len(cuts)), key=lambda k: cuts[k][0])
        scatter, lower, upper = cuts[widest]
        if scatter == 0:
            break
        slices[upper] = len(cuts)
        cuts[widest] = cut(lower)
        cuts.append(cut(upper))
    return slices


@dataclass(frozen=True)
class RegressionScorer:
    """Scores a nearest-neighbour regression by 1 / (1 + mean squared error), or 1 / (2 - R²).

    The validation rows are the gallery followed by the queries. Each of the k neighbours is
    weighted by how much its similarity exceeds that of neighbour k + 1.
    """

    gallery_targets: Array
    query_targets: Array
    query_weight: Array

    @property
    def n_cases(self) -> int:
        return len(self.query_targets)

    def products(self, Z: Array) -> Products:
        n_gallery = len(self.gallery_targets)
        return Z[n_gallery:] @ Z[:n_gallery].T, np.einsum("ij,ij->i", Z, Z)

    def score(self, metrics: list[Products], mixtures: Array) -> Array:
        n_gallery = len(self.gallery_targets)
        inner_products = np.stack([inner for inner, _ in metrics])
        norms = mixtures @ np.stack([norms[:n_gallery] for _, norms in metrics])
        errors = []
        for mixture, squared_lengths in zip(mixtures, norms, strict=True):
            similarities = np.tensordot(mixture, inner_products, axes=1)
            similarities *= reciprocal(np.sqrt(np.maximum(squared_lengths, 0)))
            errors.append(self._least_error(similarities))
        return np.asarray(1 / (1 + np.array(errors)))

    def _least_error(self, similarities: Array) -> float:
        """Return the least error over NEIGHBOR_COUNTS, from similarities (n_queries, n_gallery)."""
        counts = np.minimum(NEIGHBOR_COUNTS, similarities.shape[1] - 1)
        n_kept = counts.max() + 1
        nearest = np.sort(np.partition(similarities, -n_kept, axis=1)[:, -n_kept:], axis=1)
        targets = np.column_stack([np.ones(similarities.shape[1]), self.gallery_targets])
        errors = []
        for k in counts:
            weights = similarities - nearest[:, -k - 1, None]
            sums = np.maximum(weights, 0, out=weights) @ targets.astype(weights.dtype)
            predicted = sums[:, 1:] * reciprocal(sums[:, :1])  # 0, the mean target, if all rows tie
            squared = np.square(predicted - self.query_targets).sum(axis=1)
            errors.append(float(np.average(squared, weights=self.query_weight)))
        return min(errors)
