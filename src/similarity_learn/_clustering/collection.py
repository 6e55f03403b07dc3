"""The rows that are clustered together, sorted by content so that their order changes nothing."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from similarity_learn._clustering.cuts import Cut
from similarity_learn._clustering.linkage import Points
from similarity_learn._shared.arrays import Array

SKETCH_SIZE = 8


@dataclass(frozen=True)
class Collection:
    """Blanks come last, and are compared with nothing."""

    order: Array  # each sorted row's number in X
    ids: Array  # for each sorted row, a number that only its copies share; they ascend
    points: Points  # of the rows that are not blank, with their densities subtracted
    height: float  # of the cut that carries over from the held-out collections
    # How far true pairs may lie below those of the held-out collections. None if the collection is
    # too small for densities, so that the two cannot be compared.
    drop: float | None

    @classmethod
    def of(cls, points: Points, ids: Array, is_blank: Array, cut: Cut, threshold: float) -> Self:
        """Sort the rows, and correct their similarities. ``ids`` numbers them by content."""
        # Blanks are not copies of each other.
        ids = np.where(is_blank, ids.max() + np.cumsum(is_blank), ids)
        ids = np.unique(ids, return_inverse=True)[1]
        order = np.argsort(ids, kind="stable")
        ids = ids[order]
        compared = ids[: np.count_nonzero(~is_blank)]
        firsts = np.unique(compared, return_index=True)[1]  # copies must not raise a row's density
        points, height, drop = cut.applied(points.take(order[firsts]), threshold)
        points = points if len(firsts) == len(compared) else points.take(compared)
        return cls(order, ids, points, height, drop)

    @cached_property
    def positions(self) -> Array:
        """For each row of X, its place among the sorted rows."""
        return np.argsort(self.order)

    @cached_property
    def distinct(self) -> Array:
        """The first copy of each row that is not blank."""
        return np.asarray(np.unique(self.ids[: len(self.points)], return_index=True)[1])

    @cached_property
    def sketches(self) -> Array:
        """A few fixed random projections of each embedding, by which a row is recognised."""
        embeddings = self.points.x
        directions = np.random.RandomState(0).standard_normal((embeddings.shape[1], SKETCH_SIZE))
        return np.asarray(embeddings @ directions.astype(embeddings.dtype), np.float64)
