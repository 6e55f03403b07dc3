"""Scores of candidate metrics on held-out pairs and triplets. ``scorers.py`` has the protocol."""

from dataclasses import dataclass

import numpy as np

from similarity_learn._learners.solve.supervision.scorers import LEAST_DISTANCE, Products, wins
from similarity_learn._shared.arrays import Array, pair_products, reciprocal

DIGITS = 9  # beyond which two similarities are equal


@dataclass(frozen=True)
class _OfPairs:
    """What the scorers of listed pairs share."""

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
class PairScorer(_OfPairs):
    """Scores the area under the ROC curve, with nothing for a tie. The similar pairs come first."""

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
        beaten = np.cumsum(weights * ~is_similar, axis=1)
        won = (weights * is_similar * beaten).sum(axis=1)
        return np.asarray(won / (self.weight[: self.n_similar].sum() * beaten[:, -1]))


@dataclass(frozen=True)
class TripletScorer(_OfPairs):
    """Scores the share of triplets in order, softly. The nearer pairs come first."""

    @property
    def n_cases(self) -> int:
        return len(self.weight)

    def score(self, metrics: list[Products], mixtures: Array) -> Array:
        squared = np.maximum(self.squared_distances(metrics, mixtures), 0)
        near, far = np.hsplit(np.sqrt(squared + LEAST_DISTANCE**2), 2)
        return np.asarray(wins(near, far) @ self.weight / self.weight.sum())


@dataclass(frozen=True)
class GradedScorer(_OfPairs):
    """Scores (1 + Spearman's correlation) / 2. The pairs come by descending grade."""

    grades: Array  # their ranks, which equal grades share

    @property
    def n_cases(self) -> int:
        return len(self.weight)

    def score(self, metrics: list[Products], mixtures: Array) -> Array:
        closeness = -self.squared_distances(metrics, mixtures).round(DIGITS)
        # The sort is stable, so pairs that tie are ranked against their grades, and earn nothing.
        order = np.argsort(closeness, axis=1, kind="stable")
        shares = self.weight / self.weight.sum()
        grades = self.grades - shares @ self.grades
        ordered = shares[order]
        ranks = np.cumsum(ordered, axis=1) - ordered / 2 - 0.5
        covariances = (ordered * ranks * grades[order]).sum(axis=1)
        variances = (ordered * ranks**2).sum(axis=1) * (shares @ grades**2)
        return np.asarray((1 + covariances / np.sqrt(variances)) / 2)
