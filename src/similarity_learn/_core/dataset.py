"""Rows with their supervision: the one value that labels, pairs and graphs all become."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .arrays import Array, Matrix
from .ordering import class_sample, kernel_ranks, lexicographic_ranks, shuffle
from .rows import Rows

UNKNOWN = -1


class Links(NamedTuple):
    """Judged pairs, as two symmetric sparse graphs with zero diagonals."""

    similar: Matrix
    dissimilar: Matrix

    def take(self, which: Array) -> Links:
        return Links(self.similar[which][:, which], self.dissimilar[which][:, which])

    def chains(self) -> Array:
        """Class the rows by the similar pairs that join them; a row in no pair is unknown."""
        chains = connected_components(self.similar, directed=False)[1]
        judged = np.diff(self.similar.indptr) + np.diff(self.dissimilar.indptr) > 0
        return recode(np.where(judged, chains, UNKNOWN))


@dataclass(frozen=True)
class Dataset:
    """Training rows. A weight counts as that many copies of its row."""

    rows: Rows
    classes: Array  # codes from 0, or UNKNOWN; with links, their chains
    weights: Array
    links: Links | None = None
    groups: Array | None = None
    precomputed: bool = False  # the rows are those of a square kernel matrix
    ordered: bool = False  # the result of canonical(), or part of one
    origins: Array | None = None  # the code that each class had before canonical() renumbered it

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def n_classes(self) -> int:
        return int(self.classes.max(initial=UNKNOWN)) + 1

    @property
    def n_present(self) -> int:
        """How many classes have any weight."""
        return int(np.count_nonzero(np.bincount(self.classes + 1, self.weights)[1:]))

    @property
    def identities(self) -> Array:
        """The classes under their first codes, on which parts of the same data agree."""
        return self.classes if self.origins is None else np.r_[self.origins, UNKNOWN][self.classes]

    def take(self, which: Array) -> Dataset:
        return replace(
            self,
            rows=self.rows.take(which),
            classes=self.classes[which],
            weights=self.weights[which],
            links=None if self.links is None else self.links.take(which),
            groups=None if self.groups is None else self.groups[which],
        )

    def weighted(self) -> Dataset:
        """Drop the rows of zero weight."""
        return self if self.weights.all() else self.take(np.flatnonzero(self.weights))

    def canonical(self) -> Dataset:
        """Sort rows and classes by content, and merge copies of a row into its weight."""
        return self if self.ordered else self.weighted().merge()[0]

    def merge(self) -> tuple[Dataset, Array]:
        """Return the canonical data, and the row of it that each row here became."""
        if self.precomputed:
            ranks = kernel_ranks(self.rows, self.weights)
        else:
            ranks = lexicographic_ranks(self.rows)
        ranks = np.unique(ranks, return_inverse=True)[1]
        classes = _recode_by_content(self.classes, ranks, self.weights)
        keys = ranks * (self.n_classes + 1) + classes + 1
        if self.links is not None:  # pairs tell copies apart
            keys = np.argsort(np.argsort(keys, kind="stable"))
        _, first, target = np.unique(keys, return_index=True, return_inverse=True)
        weights = np.bincount(target, self.weights)
        origins = np.empty(classes.max() + 1, np.int64)
        origins[classes[classes >= 0]] = self.identities[classes >= 0]
        merged = replace(self.take(first), classes=classes[first], weights=weights)
        return replace(merged, ordered=True, origins=origins), target

    def sample(self, size: int, seed: int) -> Array:
        """Return the numbers of at most ``size`` rows that keep the supervision meaningful."""
        if self.links is None or len(self) <= size:
            return class_sample(self.classes, shuffle(len(self), seed), size)
        # Random rows would keep almost no pairs, so draw the ends of random similar pairs.
        ends = shuffled_edges(self.links.similar, seed).ravel()
        rows, first = np.unique(np.r_[ends, shuffle(len(self), seed)], return_index=True)
        return np.sort(rows[np.argsort(first)[:size]])


def shuffled_edges(graph: Matrix, seed: int) -> Array:
    """Return a symmetric graph's edges as pairs of row numbers, in random order."""
    upper = sparse.triu(graph.sorted_indices(), format="coo")
    return np.column_stack([upper.row, upper.col])[shuffle(upper.nnz, seed)]


def recode(classes: Array) -> Array:
    """Close the gaps between class codes."""
    codes = np.unique(np.r_[UNKNOWN, classes], return_inverse=True)[1]
    return codes[1:] - 1


def _recode_by_content(classes: Array, ranks: Array, weights: Array) -> Array:
    """Number the classes by their rows, so that their names do not matter."""
    slots = recode(classes) + 1
    first = np.full(slots.max() + 1, len(ranks))
    np.minimum.at(first, slots, ranks)
    first[0] = -1  # the unknown rows keep their code
    order = np.lexsort((np.bincount(slots, weights * ranks), first))
    return np.asarray(np.argsort(order)[slots] - 1)
