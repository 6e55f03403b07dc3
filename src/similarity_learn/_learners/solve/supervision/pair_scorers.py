"""Scores of candidate metrics on held-out pairs and triplets. ``scorers.py`` has the protocol."""

from dataclasses import dataclass

import numpy as np

from similarity_learn._learners.solve.supervision.scorers import (
    MIN_DISTANCE,
    Products,
    margin_score,
)
from similarity_learn._shared.arrays import Array, pair_products, reciprocal

DIGITS = 9  # squared distances are rounded to this many decimals, so that ties are exact


@dataclass(frozen=True)
class _BasePairScorer:
    """Computes the distances of listed pairs, for the scorers below."""

    pairs: Array  # (n_pairs, 2) numbers of validation rows
    weight: Array  # of each pair, or of each triplet
    euclidean: bool

    def products(self, Z: Array) -> Products:
        return pair_products(Z, *self.pairs.T), np.einsum("ij,ij->i", Z, Z)

    def squared_distances(self, metrics: list[Products], mixtures: Array) -> Array:
        """Return the pairs' squared distances, (n_mixtures, n_pairs); for a cosine, 2 - 2ρ."""
        inner = mixtures @ np.stack([inner for inner, _ in metrics])
        norms = mixtures @ np.stack([norms for _, norms in metrics])
        first, second = (norms[:, ends] for ends in self.pairs.T)
        if self.euclidean:
            return np.asarray(first + second - 2 * inner)
        return np.asarray(2 - 2 * inner * reciprocal(np.sqrt(first * second)))


@dataclass(frozen=True)
class PairScorer(_BasePairScorer):
    """Scores the area under the ROC curve, with no credit for ties. Similar pairs come first."""

    n_similar: int

    @property
    def n_cases(self) -> int:
        return min(self.n_similar, len(self.pairs) - self.n_similar)

    def score(self, metrics: list[Products], mixtures: Array) -> Array:
        closeness = -self.squared_distances(metrics, mixtures).round(DIGITS)
        # The sort is stable, so a similar pair stays below the dissimilar ones that it ties with.
        order = np.argsort(closeness, axis=1, kind="stable")
        is_similar = order < self.n_similar
        weights = self.weight[order]
        dissimilar_below = np.cumsum(weights * ~is_similar, axis=1)
        weight_in_order = (weights * is_similar * dissimilar_below).sum(axis=1)
        return np.asarray(
            weight_in_order / (self.weight[: self.n_similar].sum() * dissimilar_below[:, -1])
        )


@dataclass(frozen=True)
class TripletScorer(_BasePairScorer):
    """Scores a smoothed share of correctly ordered triplets. The pairs come from ``as_pairs``."""

    @property
    def n_cases(self) -> int:
        return len(self.weight)

    def score(self, metrics: list[Products], mixtures: Array) -> Array:
        squared = np.maximum(self.squared_distances(metrics, mixtures), 0)
        near, far = np.hsplit(np.sqrt(squared + MIN_DISTANCE**2), 2)
        return np.asarray(margin_score(near, far) @ self.weight / self.weight.sum())


@dataclass(frozen=True)
class GradedScorer(_BasePairScorer):
    """Scores (1 + Spearman's correlation) / 2. The pairs are sorted by descending grade."""

    grades: Array  # as ranks; equal grades have the same rank

    @property
    def n_cases(self) -> int:
        return len(self.weight)

    def score(self, metrics: list[Products], mixtures: Array) -> Array:
        closeness = -self.squared_distances(metrics, mixtures).round(DIGITS)
        # The sort is stable, so tied pairs are ranked opposite to their grades and get no credit.
        order = np.argsort(closeness, axis=1, kind="stable")
        shares = self.weight / self.weight.sum()
        grades = self.grades - shares @ self.grades
        ordered_shares = shares[order]
        ranks = np.cumsum(ordered_shares, axis=1) - ordered_shares / 2 - 0.5
        covariances = (ordered_shares * ranks * grades[order]).sum(axis=1)
        variances = (ordered_shares * ranks**2).sum(axis=1) * (shares @ grades**2)
        return np.asarray((1 + covariances / np.sqrt(variances)) / 2)
