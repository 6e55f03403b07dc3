"""Scores of candidate metrics on held-out rows.

A candidate is a weighted sum of a few metrics, so its inner products are the same sum of
theirs: a judge forms each metric's products once and scores all the mixtures from them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata

from .arrays import Array, reciprocal
from .memory import blocks

TEMPERATURE = 0.02  # of the relative margin
RANKED_ROWS = 8  # of a query's own class


class Products(NamedTuple):
    inner: Array
    norms: Array  # squared, of all probe rows


class Judge(Protocol):
    @property
    def size(self) -> int:
        """How many cases a score averages."""

    def products(self, embedded: Array) -> Products:
        """Return what ``score`` needs of the probe rows under one metric."""

    def score(self, parts: list[Products], mixtures: Array) -> Array:
        """Return a score from 0 to 1 for each row of coefficients."""


@dataclass(frozen=True)
class NeighborJudge:
    """Rewards a query whose own class is nearer than any other.

    With p and q its distances to the nearest row of its own and of another class, a query
    scores sigmoid((p - q) / (p + q) / -TEMPERATURE). A share of the score takes p to any row of
    its class instead, which rewards ranking the whole class first.
    """

    classes: Array  # of the probe rows; the gallery comes first, sorted by class
    n_gallery: int
    queries: Array  # numbers of probe rows; one in the gallery is not its own neighbour
    ranking: float
    euclidean: bool = False

    @property
    def size(self) -> int:
        return len(self.queries)

    def products(self, embedded: Array) -> Products:
        inner = embedded[self.queries] @ embedded[: self.n_gallery].T
        return Products(inner, np.einsum("ij,ij->i", embedded, embedded))

    @cached_property
    def _own_rows(self) -> tuple[list[slice], Array]:
        """Return where each query's class lies in the gallery, and some rows of it."""
        gallery, own = self.classes[: self.n_gallery], self.classes[self.queries]
        starts, stops = np.searchsorted(gallery, own), np.searchsorted(gallery, own, "right")
        inside = self.queries < self.n_gallery
        steps = (np.arange(RANKED_ROWS) + 0.5) / RANKED_ROWS
        fellows = starts[:, None] + np.outer(stops - starts - inside, steps).astype(int)
        fellows += inside[:, None] & (fellows >= self.queries[:, None])
        return list(map(slice, starts.tolist(), stops.tolist())), fellows

    def score(self, parts: list[Products], mixtures: Array) -> Array:
        spans, fellows = self._own_rows
        norms = np.maximum(mixtures @ np.stack([part.norms for part in parts]), 0)
        inverse = reciprocal(np.sqrt(norms))
        picked = np.empty((self.size, len(mixtures), 2 + RANKED_ROWS), norms.dtype)
        # Tiles of about a megabyte stay in the cache through the passes below.
        for block in blocks(self.size, 16 * norms.itemsize * self.n_gallery * len(mixtures)):
            closeness = mixtures @ np.stack([part.inner[block] for part in parts], axis=1)
            if self.euclidean:
                closeness -= norms[:, : self.n_gallery] / 2
            else:
                closeness *= inverse[:, : self.n_gallery]
            queries, rows = self.queries[block], np.arange(len(closeness))
            inside = queries < self.n_gallery
            closeness[rows[inside], :, queries[inside]] = -np.inf
            picked[block, :, 2:] = closeness[rows[:, None], :, fellows[block]].swapaxes(1, 2)
            start = 0
            for span, run in groupby(spans[block]):  # neighbouring queries share a class
                stop = start + len(list(run))
                picked[block][start:stop, :, 1] = closeness[start:stop, :, span].max(axis=2)
                closeness[start:stop, :, span], start = -np.inf, stop
            picked[block, :, 0] = closeness.max(axis=2)
        if self.euclidean:
            squared = norms.T[self.queries, :, None] - 2 * picked
        else:
            squared = 2 - 2 * picked * inverse.T[self.queries, :, None]
        # The constant stops rounding from deciding between rows that coincide.
        distances = np.sqrt(np.maximum(squared, 0) + 1e-6, dtype=np.float64)
        q, p = distances[..., :1], distances[..., 1:]
        wins = expit((q - p) / (q + p) / TEMPERATURE).mean(axis=0)
        return np.asarray((1 - self.ranking) * wins[:, 0] + self.ranking * wins[:, 1:].mean(axis=1))


@dataclass(frozen=True)
class PairJudge:
    """Scores the area under the ROC curve of held-out pairs."""

    pairs: Array  # numbers of probe rows, the similar pairs first
    n_similar: int
    euclidean: bool = False

    @property
    def size(self) -> int:
        return min(self.n_similar, len(self.pairs) - self.n_similar)

    def products(self, embedded: Array) -> Products:
        inner = np.einsum("ij,ij->i", embedded[self.pairs[:, 0]], embedded[self.pairs[:, 1]])
        return Products(inner, np.einsum("ij,ij->i", embedded, embedded))

    def score(self, parts: list[Products], mixtures: Array) -> Array:
        inner = mixtures @ np.stack([part.inner for part in parts])
        norms = (mixtures @ np.stack([part.norms for part in parts]))[:, self.pairs]
        if self.euclidean:
            closeness = 2 * inner - norms.sum(axis=2)
        else:
            closeness = inner * reciprocal(np.sqrt(norms.prod(axis=2)))
        ranks = rankdata(closeness.round(9), axis=1)[:, : self.n_similar]
        n_dissimilar = len(self.pairs) - self.n_similar
        return np.asarray((ranks.mean(axis=1) - (self.n_similar + 1) / 2) / n_dissimilar)
