"""Scores of candidate metrics on the validation rows of a fold.

A candidate is a weighted sum of a few metrics, so its inner products are the same sum of
theirs: a scorer forms each metric's products once and scores all the mixtures from them.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Protocol

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata

from .._utils.arrays import Array, reciprocal
from .._utils.memory import blocks

# A relative margin of this size scores 0.73. That is close to counting errors, yet smooth enough
# to part candidates that make the same ones.
TEMPERATURE = 0.02
RANKED_ROWS = 8  # of a query's own class; they stand for the whole class
COINCIDENT = 1e-6  # added to squared distances, so that rounding does not rank rows that coincide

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

    With p and q its distances to the nearest row of its own and of another class, a query
    scores sigmoid((q - p) / (q + p) / TEMPERATURE). A share of the score takes p to any row of
    its class instead, which rewards ranking the whole class first.
    """

    classes: Array  # (n_val,); the gallery comes first, sorted by class
    n_gallery: int
    queries: Array  # numbers of validation rows; one in the gallery is not its own neighbour
    ranking_share: float
    euclidean: bool = False

    @property
    def n_cases(self) -> int:
        return len(self.queries)

    def products(self, Z: Array) -> Products:
        return Z[self.queries] @ Z[: self.n_gallery].T, np.einsum("ij,ij->i", Z, Z)

    def score(self, metrics: list[Products], mixtures: Array) -> Array:
        norms = np.maximum(mixtures @ np.stack([norms for _, norms in metrics]), 0)
        inverse_lengths = reciprocal(np.sqrt(norms))
        closeness = np.empty((self.n_cases, len(mixtures), 2 + RANKED_ROWS), norms.dtype)
        # Tiles of about a megabyte stay in the cache through the passes of ``_pick``.
        for block in blocks(self.n_cases, 16 * norms.itemsize * self.n_gallery * len(mixtures)):
            tile = mixtures @ np.stack([inner[block] for inner, _ in metrics], axis=1)
            if self.euclidean:
                tile -= norms[:, : self.n_gallery] / 2
            else:
                tile *= inverse_lengths[:, : self.n_gallery]
            self._pick(tile, block, closeness[block])
        if self.euclidean:
            squared = norms.T[self.queries, :, None] - 2 * closeness
        else:
            squared = 2 - 2 * closeness * inverse_lengths.T[self.queries, :, None]
        distances = np.sqrt(np.maximum(squared, 0) + COINCIDENT, dtype=np.float64)
        q = distances[..., :1]
        p = distances[..., 1:]
        wins = expit((q - p) / (q + p) / TEMPERATURE).mean(axis=0)
        share = self.ranking_share
        return np.asarray((1 - share) * wins[:, 0] + share * wins[:, 1:].mean(axis=1))

    def _pick(self, tile: Array, block: slice, out: Array) -> None:
        """Reduce the closeness of some queries to the gallery, (block, n_mixtures, n_gallery).

        ``out`` gets that of the nearest row of another class, of the nearest of the query's own,
        and of RANKED_ROWS more of its own. ``tile`` is overwritten.
        """
        spans, classmates = self._own_class
        queries = self.queries[block]
        rows = np.arange(len(tile))
        in_gallery = queries < self.n_gallery
        tile[rows[in_gallery], :, queries[in_gallery]] = -np.inf
        out[:, :, 2:] = tile[rows[:, None], :, classmates[block]].swapaxes(1, 2)
        start = 0
        for span, run in groupby(spans[block]):  # consecutive queries share a class
            stop = start + len(list(run))
            out[start:stop, :, 1] = tile[start:stop, :, span].max(axis=2)
            tile[start:stop, :, span] = -np.inf
            start = stop
        out[:, :, 0] = tile.max(axis=2)

    @cached_property
    def _own_class(self) -> tuple[list[slice], Array]:
        """Where each query's class lies in the gallery, and rows of it (n_cases, RANKED_ROWS)."""
        gallery = self.classes[: self.n_gallery]
        own = self.classes[self.queries]
        starts = np.searchsorted(gallery, own)
        stops = np.searchsorted(gallery, own, "right")
        in_gallery = self.queries < self.n_gallery
        steps = (np.arange(RANKED_ROWS) + 0.5) / RANKED_ROWS
        classmates = starts[:, None] + np.outer(stops - starts - in_gallery, steps).astype(int)
        classmates += in_gallery[:, None] & (classmates >= self.queries[:, None])
        return list(map(slice, starts.tolist(), stops.tolist())), classmates


@dataclass(frozen=True)
class PairScorer:
    """Scores the area under the ROC curve of held-out pairs."""

    pairs: Array  # (n_pairs, 2) numbers of validation rows, the similar pairs first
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
        ranks = rankdata(closeness.round(9), axis=1)[:, : self.n_similar]
        n_dissimilar = len(self.pairs) - self.n_similar
        return np.asarray((ranks.mean(axis=1) - (self.n_similar + 1) / 2) / n_dissimilar)
