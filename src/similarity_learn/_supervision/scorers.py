"""Scores of candidate metrics on the validation rows of a fold.

A candidate is a weighted sum of a few metrics, so its inner products are the same sum of
theirs: a scorer forms each metric's products once and scores all the mixtures from them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import expit

from .._utils.arrays import Array, reciprocal
from .._utils.memory import blocks

# A relative margin of this size scores 0.73. That is close to counting errors, yet smooth enough
# to part candidates that make the same ones. A softer score favours narrow outputs, whose margins
# are wider whether right or wrong.
TEMPERATURE = 0.006
RANKED_ROWS = 8  # of a query's own class; they stand for the whole class
# Users pick the nearest neighbour or a vote, whichever suits their data, so that one counts most.
BETTER_RULE_SHARE = 0.85
# Rounding must not rank rows that coincide, so no distance is less than the first of these. A
# query that cannot be told from another class has lost, so its own must be nearer by the second.
LEAST_DISTANCE = 1e-3
LEAST_MARGIN = 1e-4
TIE = 1e-6  # relative difference below which two distances are equal

# Under one metric: the inner products that a scorer needs, and each row's squared norm (n_val,)
Products = tuple[Array, Array]


class Scorer(Protocol):
    """Scores embeddings of the validation rows from 0 to 1; higher is better."""

    @property
    def n_cases(self) -> int:
        """How many queries or pairs a score averages."""

    def products(self, Z: Array) -> Products:
        """Return what ``score`` needs of the validation rows Z (n_val, d) under one metric."""

    def score(self, metrics: list[Products], mixtures: Array) -> Array:
        """Return a score (n_mixtures,) for each row of coefficients (n_mixtures, n_metrics)."""


def score_embedding(scorer: Scorer, Z: Array) -> float:
    """Score the validation rows Z (n_val, d) as one candidate maps them."""
    Z = Z / (np.sqrt(np.vdot(Z, Z) / len(Z)) or 1)
    return float(scorer.score([scorer.products(Z)], np.ones((1, 1)))[0])


@dataclass(frozen=True)
class NeighborScorer:
    """Rewards a query whose own class is nearer than any other.

    With p and q its distances to its own class and to the nearest other, a query scores
    sigmoid((q - p) / (q + p) / TEMPERATURE), and nothing for a tie. That is averaged over three
    meanings of the distance to a class: to its nearest row; to the nearest row of each of its
    parts, which stands for a vote; and, for p alone, to any of its rows, which rewards ranking.
    """

    classes: Array  # (n_val,) from 0; the gallery comes first, sorted by class and part
    parts: Array  # (n_gallery,)
    queries: Array  # numbers of validation rows; one in the gallery is not its own neighbour
    query_weight: Array
    ranking_share: float
    euclidean: bool = False

    @property
    def n_cases(self) -> int:
        return len(self.queries)

    def products(self, Z: Array) -> Products:
        return Z[self.queries] @ Z[: len(self.parts)].T, np.einsum("ij,ij->i", Z, Z)

    def score(self, metrics: list[Products], mixtures: Array) -> Array:
        n_gallery = len(self.parts)
        norms = np.maximum(mixtures @ np.stack([norms for _, norms in metrics]), 0)
        inverse_lengths = reciprocal(np.sqrt(norms))
        closeness = np.empty((self.n_cases, len(mixtures), 4 + RANKED_ROWS), norms.dtype)
        # Tiles of about a megabyte stay in the cache through the passes of ``_pick``.
        for block in blocks(self.n_cases, 16 * norms.itemsize * n_gallery * len(mixtures), 8):
            tile = mixtures @ np.stack([inner[block] for inner, _ in metrics], axis=1)
            if self.euclidean:
                tile -= norms[:, :n_gallery] / 2
            else:
                tile *= inverse_lengths[:, :n_gallery]
            closeness[block] = self._pick(tile, block)
        if self.euclidean:
            squared = norms.T[self.queries, :, None] - 2 * closeness
        else:
            squared = 2 - 2 * closeness * inverse_lengths.T[self.queries, :, None]
        distances = np.sqrt(np.maximum(squared, 0) + LEAST_DISTANCE**2, dtype=np.float64)
        p, q, vote_p, vote_q = np.moveaxis(distances[..., :4], 2, 0)
        ranking = _wins(distances[..., 4:], q[..., None]).mean(axis=2)
        shares = self.query_weight / self.query_weight.sum()
        worse, better = np.sort([shares @ _wins(p, q), shares @ _wins(vote_p, vote_q)], axis=0)
        deciding = BETTER_RULE_SHARE * better + (1 - BETTER_RULE_SHARE) * worse
        return np.asarray(
            (1 - self.ranking_share) * deciding + self.ranking_share * (shares @ ranking)
        )

    def _pick(self, tile: Array, block: slice) -> Array:
        """Reduce the closeness of some queries to the gallery, (block, n_mixtures, n_gallery).

        What is left is that of their own class and of the nearest other, the same by vote, and
        that of RANKED_ROWS classmates. ``tile`` is overwritten.
        """
        part_starts, class_starts, classmates = self._layout
        queries = self.queries[block]
        rows = np.arange(len(tile))
        in_gallery = queries < len(self.parts)
        tile[rows[in_gallery], :, queries[in_gallery]] = -np.inf
        picked = np.empty((*tile.shape[:2], 4 + RANKED_ROWS), tile.dtype)
        picked[:, :, 4:] = tile[rows[:, None], :, classmates[block]].swapaxes(1, 2)
        own = self.classes[queries]

        def own_and_other(by_class: Array) -> Array:
            own_closeness = by_class[rows, :, own]
            by_class[rows, :, own] = -np.inf
            return np.stack([own_closeness, by_class.max(axis=2)], axis=2)

        by_part = np.maximum.reduceat(tile, part_starts, axis=2)
        if len(part_starts) == len(class_starts):
            picked[:, :, :2] = picked[:, :, 2:4] = own_and_other(by_part)
        else:
            n_parts = np.diff(class_starts, append=len(part_starts)).astype(tile.dtype)
            picked[:, :, :2] = own_and_other(np.maximum.reduceat(by_part, class_starts, axis=2))
            picked[:, :, 2:4] = own_and_other(np.add.reduceat(by_part, class_starts, 2) / n_parts)
        return picked

    @cached_property
    def _layout(self) -> tuple[Array, Array, Array]:
        """Where each part starts, where each class starts among the parts, and the classmates."""
        gallery = self.classes[: len(self.parts)]
        part_starts = np.flatnonzero(np.diff([gallery, self.parts], prepend=-1).any(axis=0))
        class_starts = np.flatnonzero(np.diff(gallery[part_starts], prepend=-1))
        own = self.classes[self.queries]
        starts = np.searchsorted(gallery, own)
        stops = np.searchsorted(gallery, own, "right")
        in_gallery = self.queries < len(gallery)
        steps = (np.arange(RANKED_ROWS) + 0.5) / RANKED_ROWS
        classmates = starts[:, None] + np.outer(stops - starts - in_gallery, steps).astype(int)
        classmates += in_gallery[:, None] & (classmates >= self.queries[:, None])
        return part_starts, class_starts, classmates


def _wins(p: Array, q: Array) -> Array:
    """Return how surely the distances p are less than q, from 0 to 1."""
    wins = expit((q - p - LEAST_MARGIN) / (q + p) / TEMPERATURE)
    return np.asarray(wins * (np.abs(q - p) > TIE * q))


@dataclass(frozen=True)
class PairScorer:
    """Scores the area under the ROC curve of held-out pairs, with nothing for a tie."""

    pairs: Array  # (n_pairs, 2) numbers of validation rows, the similar pairs first
    pair_weight: Array
    n_similar: int
    euclidean: bool = False

    @property
    def n_cases(self) -> int:
        return min(self.n_similar, len(self.pairs) - self.n_similar)

    def products(self, Z: Array) -> Products:
        first, second = self.pairs.T
        return np.einsum("ij,ij->i", Z[first], Z[second]), np.einsum("ij,ij->i", Z, Z)

    def score(self, metrics: list[Products], mixtures: Array) -> Array:
        inner = mixtures @ np.stack([inner for inner, _ in metrics])
        norms = (mixtures @ np.stack([norms for _, norms in metrics]))[:, self.pairs]
        if self.euclidean:
            closeness = 2 * inner - norms.sum(axis=2)
        else:
            closeness = inner * reciprocal(np.sqrt(norms.prod(axis=2)))
        # The sort is stable, so a similar pair stays below the dissimilar ones that it ties with.
        order = np.argsort(closeness.round(9), axis=1, kind="stable")
        is_similar = order < self.n_similar
        weights = self.pair_weight[order]
        beaten = np.cumsum(weights * ~is_similar, axis=1)
        won = (weights * is_similar * beaten).sum(axis=1)
        return np.asarray(won / (self.pair_weight[: self.n_similar].sum() * beaten[:, -1]))
