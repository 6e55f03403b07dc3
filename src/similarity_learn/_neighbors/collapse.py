"""Whether a gallery parts its classes more cleanly than new rows can, as a learner's own rows do.

A row's margin is (d₂ - d₁) / (d₂ + d₁), with d₁ the distance to its nearest gallery row and d₂
that to the nearest of another class. New rows and left-out gallery rows should have alike margins.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.stats import betabinom

from similarity_learn._shared.arrays import Array
from similarity_learn._shared.nearest import (
    CosineIndex,
    Excluded,
    MatchParams,
    collect,
    exclude_own_group,
    most_similar,
)
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.sampling import shuffle

SAMPLE_ROWS = 1000
MAX_ERROR = 0.005  # a gallery that errs more on itself has not been memorised
LOW_SHARE = 0.05  # of the gallery's margins, which count as low
CHANCE = 1e-4  # of a false alarm
FAR = 5.0  # times the gallery's low margins' distance from 1, which even one new row can show


@dataclass(frozen=True)
class Collapse:
    """The test. It costs nothing until it is first asked."""

    gallery: CosineIndex
    classes: Array

    def shows_in(self, queries: Rows) -> bool:
        """Whether the gallery has no errors, and these rows have far lower margins."""
        own = self._own_margins
        if len(own) == 0:
            return False
        new = self._margins(queries.take(shuffle(len(queries), 0)[:SAMPLE_ROWS]), None)[0]
        low = int(LOW_SHARE * len(own))
        for rank in (0, low):
            n_below = np.count_nonzero(new < own[rank])
            if betabinom.sf(n_below - 1, len(new), rank + 1, len(own) - rank) < CHANCE:
                return True
        return bool(1 - np.median(new) > FAR * (1 - own[low]))

    @cached_property
    def _own_margins(self) -> Array:
        """Those of left-out rows, ascending; none if the gallery is not free of errors."""
        rows = Rows(self.gallery.rows)
        ids = self.gallery.direction_ids()
        first = np.unique(ids, return_index=True)[1]
        asked = first[np.bincount(self.classes[first])[self.classes[first]] > 1]
        if len(asked) == 0 or self.classes.max() == 0:
            return np.empty(0)
        asked = asked[shuffle(len(asked), 0)[:SAMPLE_ROWS]]
        margins, found = self._margins(rows.take(asked), exclude_own_group(ids[asked], ids))
        return (
            np.sort(margins) if np.mean(found != self.classes[asked]) <= MAX_ERROR else margins[:0]
        )

    def _margins(self, rows: Rows, excluded: Excluded | None) -> tuple[Array, Array]:
        """Return each row's margin, and the class of its nearest gallery row."""
        nearest, found = collect(most_similar(rows, self.gallery, MatchParams(1, excluded)))
        classes = self.classes[found[:, 0]]
        others = MatchParams(1, exclude_own_group(classes, self.classes))
        rival = collect(most_similar(rows, self.gallery, others))[0]
        near, far = np.sqrt(1 - nearest[:, 0]), np.sqrt(1 - rival[:, 0])
        return (far - near) / np.maximum(far + near, 1e-12), classes
