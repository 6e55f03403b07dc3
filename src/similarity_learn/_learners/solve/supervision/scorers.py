"""Scores of candidate metrics on the validation rows of a fold.

A candidate is a weighted sum of a few metrics, so its inner products are the same sum of
theirs: a scorer forms each metric's products once and scores all the mixtures from them.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Protocol

import numpy as np

from similarity_learn._shared.arrays import Array, reciprocal

# A relative margin of this size scores 0.73. That is close to counting errors, yet smooth enough
# to part candidates that make the same ones. A softer score favours narrow outputs, whose margins
# are wider whether right or wrong.
TEMPERATURE = 0.015
VOTE_SHARE = 0.5  # of what a vote gains over the nearest neighbour: users decide by either
RANKED_ROWS = 4  # of a query's own class; they stand for the whole class
# The nearest rows of this many parts of a class stand for a vote of about twice as many rows.
MAX_PARTS = 24
ROWS_PER_PART = 8
SINGLE_PRECISION_ENTRIES = 20_000
TILE_BYTES = 400_000  # two such tiles stay in the processor's cache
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
    dtype = scoring_dtype(scorer, len(Z))
    return float(scorer.score([scorer.products(Z.astype(dtype))], np.ones((1, 1), dtype))[0])


def scoring_dtype(scorer: Scorer, n_val: int) -> type:
    """Return float32 where the products are many, as scoring is then most of a search."""
    return np.float32 if n_val * scorer.n_cases > SINGLE_PRECISION_ENTRIES else np.float64


@dataclass(frozen=True)
class NeighborScorer:
    """Rewards a query whose own class is nearer than any other.

    With p and q its distances to its own class and to the nearest other, a query scores
    sigmoid((q - p) / (q + p) / TEMPERATURE), and nothing for a tie. That is averaged over three
    meanings of the distance to a class: to its nearest row; to the nearest row of each of its
    parts, which stands for a vote; and, for p alone, to any of its rows, which rewards ranking.
    """

    classes: Array  # (n_val,) from 0; the gallery comes first, sorted by class
    n_gallery: int
    queries: Array  # numbers of validation rows; one in the gallery is not its own neighbour
    query_weight: Array
    ranking_share: float
    euclidean: bool

    @property
    def n_cases(self) -> int:
        return len(self.queries)

    def products(self, Z: Array) -> Products:
        return Z[: self.n_gallery] @ Z[self.queries].T, np.einsum("ij,ij->i", Z, Z)

    def score(self, metrics: list[Products], mixtures: Array) -> Array:
        inners = [inner for inner, _ in metrics]
        norms = np.maximum(np.stack([norms for _, norms in metrics], axis=1) @ mixtures.T, 0)
        inverse_lengths = reciprocal(np.sqrt(norms))
        # A gallery row's closeness to a query is its factors times their inner products.
        if self.euclidean:
            inners.append(np.broadcast_to(norms.dtype.type(1), inners[0].shape))
            factors = np.empty((self.n_gallery, len(mixtures), len(inners)), norms.dtype)
            factors[:, :, :-1] = mixtures
            factors[:, :, -1] = norms[: self.n_gallery] / -2
        else:
            factors = inverse_lengths[: self.n_gallery, :, None] * mixtures
        closeness = np.concatenate(
            [self._to_classes(inners, factors), self._to_classmates(inners, factors)]
        )
        if self.euclidean:
            squared = norms[self.queries].T - 2 * closeness
        else:
            squared = 2 - 2 * closeness * inverse_lengths[self.queries].T
        distances = np.sqrt(np.maximum(squared, 0) + LEAST_DISTANCE**2)
        p, q, vote_p, vote_q = distances[:4]
        ranking = wins(distances[4:], q).mean(axis=0)
        shares = self.query_weight / self.query_weight.sum()
        nearest = wins(p, q) @ shares
        gain_of_vote = np.maximum(wins(vote_p, vote_q) @ shares - nearest, 0)
        deciding = nearest + VOTE_SHARE * gain_of_vote
        return np.asarray(deciding + self.ranking_share * (ranking @ shares - deciding))

    def _to_classes(self, inners: list[Array], factors: Array) -> Array:
        """Return the closeness to the own class and to the nearest other, then the same by vote.

        The shape is (4, n_mixtures, n_queries).
        """
        shape = (factors.shape[1], self.n_cases)
        own = np.empty((2, *shape), factors.dtype)
        other = np.full_like(own, -np.inf)
        places, layers = self._layers
        _, n_classes, n_parts = layers[0].shape
        query_places = places[self.classes[self.queries]]
        has_vote = self.queries[0] >= self.n_gallery and not self.euclidean
        step = max(TILE_BYTES // (n_parts * own[0].nbytes), 1)
        for start in range(0, n_classes, step):
            runs = [run[:, start : start + step] for run in layers if run.shape[1] > start]
            by_part = self._nearest_in_parts(inners, factors, runs)
            nearest = by_part.max(axis=1)
            by_class = np.stack([nearest, by_part.mean(axis=1) if has_vote else nearest], axis=1)
            members = np.flatnonzero((query_places >= start) & (query_places < start + step))
            at_own = (query_places[members] - start, slice(None), slice(None), members)
            own[:, :, members] = np.moveaxis(by_class[at_own], 0, 2)
            by_class[at_own] = -np.inf
            np.maximum(other, by_class.max(axis=0), out=other)
        return np.stack([own[0], other[0], own[1], other[1]])

    def _nearest_in_parts(self, inners: list[Array], factors: Array, runs: list[Array]) -> Array:
        """Return the closeness to some classes' parts, (classes, parts, n_mixtures, n_queries)."""
        shape = (factors.shape[1], self.n_cases)
        nearest = np.full((*runs[0].shape[1:], *shape), -np.inf, factors.dtype)
        step = max(TILE_BYTES // nearest.nbytes, 1)
        for layers in (run[k : k + step] for run in runs for k in range(0, len(run), step)):
            rows = layers.ravel()
            if len(inners) == 1:
                tile = factors[rows] * inners[0][rows, None]
            else:
                stacked = np.concatenate([inner[rows] for inner in inners], axis=1)
                tile = factors[rows] @ stacked.reshape(len(rows), len(inners), -1)
            if self.queries[0] < self.n_gallery:
                row, query = np.nonzero(rows[:, None] == self.queries)
                tile[row, :, query] = -np.inf
            tile = tile.reshape(*layers.shape, *shape)
            reached = nearest[: layers.shape[1]]
            np.maximum(reached, tile[0] if len(tile) == 1 else tile.max(axis=0), out=reached)
        return nearest

    def _to_classmates(self, inners: list[Array], factors: Array) -> Array:
        """Return the closeness to rows of the own class, (RANKED_ROWS, n_mixtures, n_queries)."""
        rows = self._classmates
        picked = np.stack([inner[rows, np.arange(self.n_cases)] for inner in inners], axis=2)
        return np.asarray((factors[rows] @ picked[..., None])[..., 0].swapaxes(1, 2))

    @cached_property
    def _layers(self) -> tuple[Array, list[Array]]:
        """Each class's place by descending size, and the gallery's rows dealt into parts.

        Layer k holds the k-th row of every part, (n_classes, n_parts), for the classes that have
        so many. A part that has run out repeats a row. Layers of one shape are stacked in a run.
        """
        sizes = np.bincount(self.classes[: self.n_gallery])
        n_parts = int(np.clip(np.median(sizes) // ROWS_PER_PART, 1, MAX_PARTS))
        order = np.argsort(-sizes, kind="stable")
        starts = (np.cumsum(sizes) - sizes)[order, None]
        sizes = sizes[order, None]
        layers = []
        for first in range(0, sizes.max(), n_parts):
            size = sizes[: np.count_nonzero(sizes > first)]
            ranks = first + np.arange(n_parts)
            repeated = ranks - n_parts if first else ranks % size
            layers.append(starts[: len(size)] + np.where(ranks < size, ranks, repeated))
        return np.argsort(order), [np.stack(list(run)) for _, run in groupby(layers, len)]

    @cached_property
    def _classmates(self) -> Array:
        """Gallery rows spread over each query's own class, (RANKED_ROWS, n_queries)."""
        gallery = self.classes[: self.n_gallery]
        own = self.classes[self.queries]
        starts = np.searchsorted(gallery, own)
        stops = np.searchsorted(gallery, own, "right")
        in_gallery = self.queries < self.n_gallery
        steps = (np.arange(RANKED_ROWS) + 0.5) / RANKED_ROWS
        rows = starts + np.outer(steps, stops - starts - in_gallery).astype(int)
        return np.asarray(rows + (in_gallery & (rows >= self.queries)))


def wins(p: Array, q: Array) -> Array:
    """Return how surely the distances p are less than q, from 0 to 1."""
    margins = (q - p - LEAST_MARGIN) / (q + p)
    wins = (1 + np.tanh(margins / (2 * TEMPERATURE))) / 2  # the sigmoid, but faster
    return np.asarray(wins * (np.abs(q - p) > TIE * q))
