"""The one maker of folds."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

import numpy as np

from similarity_learn._shared.arrays import Array
from similarity_learn._shared.sampling import shuffle

Split = tuple[Array, Array]  # the numbers of the training and of the held-out items


class HeldOut(Protocol):
    """A fold, of which only the size matters here."""

    @property
    def n_cases(self) -> int:
        """How many queries or pairs it holds out."""


F = TypeVar("F", bound=HeldOut)


def make_splits(groups: Array, n_folds: int, seed: int, strata: Array | None = None) -> list[Split]:
    """Deal whole groups into folds, evenly within each stratum. A side of a split may be empty.

    ``groups`` is (n,), or (n, 2) for pairs. A pair is held out if both of its groups are, and
    trains if neither is. Group -1 only ever trains. ``strata`` has the shape of ``groups``.
    """
    is_dealt = groups >= 0
    _, first, codes = np.unique(groups[is_dealt], return_index=True, return_inverse=True)
    stratum = np.zeros(len(first)) if strata is None else strata[is_dealt][first]
    place = np.argsort(np.lexsort((shuffle(len(first), seed), stratum)))
    folds = np.full(groups.shape, -1)
    folds[is_dealt] = place[codes] % n_folds
    folds = folds if folds.ndim == 2 else folds[:, None]
    return [
        (np.flatnonzero((folds != k).all(axis=1)), np.flatnonzero((folds == k).all(axis=1)))
        for k in range(n_folds)
    ]


def first_folds(folds: Iterable[F], enough: float) -> list[F]:
    """Take folds until they hold out enough cases. Lazy ones beyond that are never made."""
    taken = []
    for fold in folds:
        taken.append(fold)
        if sum(fold.n_cases for fold in taken) >= enough:
            break
    return taken


def restrict_splits(splits: list[Split], kept: Array) -> list[Split]:
    """Renumber splits for the rows ``kept``, which ascend, and drop the other rows from them."""

    def side(rows: Array) -> Array:
        return np.searchsorted(kept, rows[np.isin(rows, kept)])

    return [(side(train), side(held_out)) for train, held_out in splits]
