"""Continuous targets: rows are alike when their targets are near.

Each target is replaced by its normal scores, so only its order counts. The closed form takes
slices of near targets as its classes. The refinement and the validation see the targets themselves.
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

MAX_SLICES = 16  # one target's slices then hold 99% of its variance
ROWS_PER_SLICE = 8
# Slices are not classes: they lie along a line. The closed form takes their means' departures from
# a linear fit to the targets at this share, or a kernel would part every slice from its neighbours.
CURVATURE = 0.5
RELATIVE_SHARPNESS = 0.5  # of the softmax, against that for classes: noise wants more neighbours
NEIGHBOR_COUNTS = (5, 20)  # of the regressions that validate; the better one counts
ERROR_WEIGHT = 2.0  # against the tether; more suits a target far from linear, and less a noisy one


@dataclass(frozen=True)
class ContinuousTargets(ClassLabels):
    """The strata are the slices."""

    targets: Array  # (n, n_targets), centred and of total variance one; zero where UNKNOWN
    can_stream = False  # a rank needs all rows
    is_continuous = True

    @classmethod
    def of_values(cls, values: Array, is_known: Array, sample_weight: Array) -> Self:
        """Rank and slice the values (n, n_targets) of the rows that are known and have weight."""
        present = np.flatnonzero(is_known & (sample_weight > 0))
        targets = np.zeros(values.shape)
        strata = np.full(len(values), UNKNOWN)
        if len(present):
            distinct, places = np.unique(values[present], axis=0, return_inverse=True)
            places = places.ravel()
            weights = np.bincount(places, sample_weight[present])
            scores = _normal_scores(distinct, weights)
            n_slices = int(np.clip(len(distinct) // ROWS_PER_SLICE, 4, MAX_SLICES))
            targets[present] = scores[places]
            strata[present] = _slices(scores, weights, n_slices)[places]
        return cls(strata, strata, targets)

    def take(self, which: Array) -> Self:
        return replace(super().take(which), targets=self.targets[which])

    def copy_keys(self) -> Array:
        return np.asarray(np.unique(self.targets, axis=0, return_inverse=True)[1].ravel())

    def sample(self, size: int, seed: int) -> Array:
        """The rare targets at both ends must not be drawn more often than the common ones."""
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
        members = indicator(self.strata, sample_weight, self.strata.max() + 1)
        weights = members.sum(axis=1)
        sums = members @ np.column_stack([np.ones(len(self.strata)), self.targets])
        root = np.sqrt(weights[weights > 0])[:, None]
        design = sums[weights > 0] / root
        fitted = design @ np.linalg.lstsq(design, root * means, rcond=1e-9)[0] / root
        return np.asarray(fitted + CURVATURE * (means - fitted))

    def neighbor_loss(
        self, Y: Array, rest: Array, sample_weight: Array, sharpness: float, seed: int
    ) -> Objective:
        targets = np.sqrt(ERROR_WEIGHT) * self.targets
        sharpness *= RELATIVE_SHARPNESS
        return regression_loss(targets, self.strata, sample_weight, rest, sharpness, seed)

    def scorer(
        self, held_out: Self, held_out_weight: Array, euclidean: bool, seed: int
    ) -> tuple[Scorer, Array, Array] | None:
        """The training rows nearest to a held-out row should predict its targets."""
        seen = self.known_sample(MAX_GALLERY, seed)
        held = held_out.known_sample(MAX_QUERIES, seed)
        if len(held) == 0 or len(np.unique(self.strata[seen])) < 2:
            return None
        scorer = RegressionScorer(self.targets[seen], held_out.targets[held], held_out_weight[held])
        return scorer, seen, held


def _normal_scores(values: Array, weights: Array) -> Array:
    """Map each column to the normal quantiles of its ranks, centred, with one unit of variance."""
    ranks = np.column_stack([weighted_ranks(column, weights) for column in values.T])
    least = 0.5 / max(weights.sum(), len(weights))  # a row of tiny weight is no outlier
    scores = ndtri(np.clip(ranks, least, 1 - least))
    scores = scores - np.average(scores, axis=0, weights=weights)
    varies = np.ptp(values, axis=0) > 0
    variances = np.average(scores**2, axis=0, weights=weights) * varies
    return np.asarray(scores * reciprocal(np.sqrt(variances * varies.sum())))


def _slices(targets: Array, weights: Array, n_slices: int) -> Array:
    """Number slices (n,) by cutting the widest one in two, at its widest target's mean."""

    def cut(rows: Array) -> tuple[float, Array, Array]:
        gaps = targets[rows] - np.average(targets[rows], axis=0, weights=weights[rows])
        scatters = (weights[rows] @ gaps**2 / weights.sum()).round(12)  # so that ties stay ties
        is_upper = gaps[:, scatters.argmax()] > 1e-9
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
    """Scores 1 / (1 + the mean squared error) of a nearest-neighbour regression: 1 / (2 - R²).

    The gallery's rows come first. A neighbour weighs as much as it is more similar than the next.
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
        inners = np.stack([inner for inner, _ in metrics])
        norms = mixtures @ np.stack([norms[:n_gallery] for _, norms in metrics])
        errors = []
        for mixture, squared_lengths in zip(mixtures, norms, strict=True):
            closeness = np.tensordot(mixture, inners, axes=1)
            closeness *= reciprocal(np.sqrt(np.maximum(squared_lengths, 0)))
            errors.append(self._least_error(closeness))
        return np.asarray(1 / (1 + np.array(errors)))

    def _least_error(self, closeness: Array) -> float:
        """Return the least mean squared error, from the queries' closeness to the gallery."""
        counts = np.minimum(NEIGHBOR_COUNTS, closeness.shape[1] - 1)
        n_kept = counts.max() + 1
        nearest = np.sort(np.partition(closeness, -n_kept, axis=1)[:, -n_kept:], axis=1)
        targets = np.column_stack([np.ones(closeness.shape[1]), self.gallery_targets])
        errors = []
        for k in counts:
            weights = closeness - nearest[:, -k - 1, None]
            sums = np.maximum(weights, 0, out=weights) @ targets.astype(weights.dtype)
            predicted = sums[:, 1:] * reciprocal(sums[:, :1])  # the mean, if all rows tie
            squared = np.square(predicted - self.query_targets).sum(axis=1)
            errors.append(float(np.average(squared, weights=self.query_weight)))
        return min(errors)
