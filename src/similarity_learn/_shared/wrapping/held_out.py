"""The folds on which every task estimator measures its decisions.

A learner pulls its own training rows together, so anything measured on them is too optimistic.
The tasks therefore split the rows, groups or classes into folds, refit the learner on the training
side of each, and compare the held-out rows.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from similarity_learn._shared.arrays import Array
from similarity_learn._shared.reporting import track
from similarity_learn._shared.splits import Split, make_splits
from similarity_learn._shared.wrapping.similarity import Similarity


class HeldOutFold(NamedTuple):
    """A similarity, the items that it was fitted on, and items that it has never seen."""

    similarity: Similarity
    train: Array
    held_out: Array


def held_out_folds(
    splits: Sequence[Split], refit: Callable[[Array], Similarity], enough: float = np.inf
) -> Iterator[HeldOutFold]:
    """Refit on each split's training items, one at a time, until enough items were held out."""
    needed = []
    n_held_out = 0
    for train, held_out in splits:
        if n_held_out < enough and len(train) and len(held_out):
            n_held_out += len(held_out)
            needed.append((train, held_out))
    for train, held_out in track(needed, "held-out folds"):
        yield HeldOutFold(refit(train), train, held_out)


def class_splits(classes: Array, n_folds: int, seed: int) -> list[Split]:
    """Hold out whole classes, with large and small ones spread evenly over the folds."""
    n_folds = min(n_folds, len(np.unique(classes)))
    return make_splits(classes, n_folds, seed, strata=np.bincount(classes)[classes])
