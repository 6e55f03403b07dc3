"""Improving the model without labels from the user's verdicts, and choosing the next questions.

The new logit is z + a + b z + d · x, where z is the start's and x are the standardised features.
Each correction has a normal prior around zero. The threshold a may move freely, and the weights d
only a little for each verdict. That is why a few verdicts cannot do much harm.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import expit

from similarity_learn._records.logistic import Posterior, fit_logistic
from similarity_learn._records.start import Linear, standardization
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.memory import blocks
from similarity_learn._shared.verdicts import weighted_order

# The priors' standard deviations. With half or twice that of d, the F1 changed by about a point.
THRESHOLD_SPREAD, SLOPE_SPREAD, WEIGHT_SPREAD = 2.0, 0.3, 0.4
SLIP_RATE = 0.02  # of verdicts that are wrong. One that all the others contradict counts less.
N_REWEIGHTINGS = 3
AUDIT_SHARE = 1 / 3  # of the questions are about random links, for the stated precision


@dataclass(frozen=True)
class Learning:
    """The start, and the judged pairs."""

    start: Linear
    center: Array  # of the doubtful pairs' features, so that d does not move the threshold
    factors: Array
    features: Array
    same: Array

    @classmethod
    def of(cls, start: Linear, candidates: Array, features: Array, same: Array) -> Self:
        """``candidates`` has the features of all candidate pairs."""
        logits = start(candidates)
        doubts = (expit(logits) * expit(-logits)).astype(np.float32)
        center = doubts @ candidates / max(doubts.sum(), 1e-30)
        return cls(start, center, standardization(candidates)[1], features, same)

    def _design(self, features: Array) -> Array:
        standardized = (features - self.center) * self.factors
        return np.asarray(np.c_[np.ones(len(features)), self.start(features), standardized])

    @cached_property
    def _fit(self) -> tuple[Posterior, Array]:
        """The posterior, and each verdict's weight."""
        design = self._design(self.features)
        spreads = np.r_[THRESHOLD_SPREAD, SLOPE_SPREAD, np.full(len(self.center), WEIGHT_SPREAD)]
        weights = np.ones(len(self.same))
        posterior = fit_logistic(design, self.same, weights, design[:, 1], spreads)
        for _ in range(N_REWEIGHTINGS):
            logits = design[:, 1] + design @ posterior.mean
            weights = expit(np.where(self.same, logits, -logits) - np.log(SLIP_RATE))
            posterior = fit_logistic(design, self.same, weights, design[:, 1], spreads)
        return posterior, weights

    def model(self) -> Linear:
        """Return the corrected model."""
        (threshold, slope), changes = np.split(self._fit[0].mean, [2])
        changes = changes * self.factors
        intercept = (1 + slope) * self.start.intercept + threshold - changes @ self.center
        return Linear((1 + slope) * self.start.weights + changes, float(intercept))

    def _variances(self, features: Array) -> Array:
        """Return how unsure the posterior is of some pairs' logits."""
        variances = np.empty(len(features))
        for block in blocks(len(features), 32 * features.shape[1]):
            design = self._design(features[block])
            variances[block] = ((design @ self._fit[0].covariance) * design).sum(axis=1)
        return variances

    def held_out_logits(self) -> Array:
        """Return each judged pair's logit without its own verdict, by one Newton step back."""
        logits, variances = self.model()(self.features), self._variances(self.features)
        p, weights = expit(logits), self._fit[1]
        leverages = np.minimum(weights * p * (1 - p) * variances, 0.99)
        return np.asarray(logits - variances * weights * (self.same - p) / (1 - leverages))

    def questions(
        self, features: Array, is_link: Array, count: int, rng: np.random.RandomState
    ) -> Array:
        """Choose some of these pairs: random links, and those that would teach the most."""
        audit = rng.permutation(np.flatnonzero(is_link))[: round(AUDIT_SHARE * count)]
        logits = self.model()(features)
        gains = (expit(logits) * expit(-logits) * self._variances(features)) ** 2
        order = weighted_order(gains / (gains.max(initial=0) or 1), rng)
        return rng.permutation(np.r_[audit, order[~np.isin(order, audit)]][:count])
