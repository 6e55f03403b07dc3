"""Groups in a search: a query must not retrieve rows of its own group."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from similarity_learn._shared.arrays import Array
from similarity_learn._shared.checks import params as check
from similarity_learn._shared.checks.labels import (
    group_codes,
    indices_in,
    label_array,
    label_kind,
)
from similarity_learn._shared.nearest import Excluded, exclude_own_group
from similarity_learn._shared.types import Labels
from similarity_learn._shared.values import missing


@dataclass(frozen=True)
class SearchGroups:
    """The group codes of the queries and of the gallery rows. -1 is a group that no query has."""

    queries: Array
    gallery: Array

    @classmethod
    def of(
        cls,
        groups: Labels | None,
        gallery_groups: Labels | None,
        n_queries: int,
        n_gallery: int | None,
    ) -> Self | None:
        """Check and encode the groups, or return None if nothing is to be excluded.

        ``n_gallery`` is None if the queries search each other. Without groups, each query then
        excludes only itself.
        """
        if n_gallery is None:
            if gallery_groups is not None:
                raise ValueError("gallery_groups needs a gallery. Without one, pass only groups.")
            codes = np.arange(n_queries) if groups is None else group_codes(groups, n_queries)
            return cls(codes, codes)
        if groups is None and gallery_groups is None:
            return None
        if groups is None or gallery_groups is None:
            raise ValueError("groups and gallery_groups go together. Pass both, or neither.")
        codes = group_codes(groups, n_queries)
        names = label_array(groups)[np.unique(codes, return_index=True)[1]]
        # The gallery's groups are only looked up, as sorting them would take longer than a search.
        others = np.asarray(gallery_groups)
        if others.shape != (n_gallery,):
            raise ValueError(
                f"gallery_groups has shape {others.shape}. Name a group for each of the "
                f"{n_gallery} rows that are searched."
            )
        example = others[:1] if not missing(others[:1])[0] else others[~missing(others)][:1]
        if len(example) and label_kind(names[0]) != label_kind(example[0]):
            raise TypeError(
                f"groups holds values such as {names.tolist()[0]!r}, and gallery_groups such as "
                f"{example.tolist()[0]!r}, which can never be equal. Convert both to one type."
            )
        # Different dtypes are compared as Python objects, because a common dtype may round large
        # ids.
        if names.dtype.kind == "O" or names.dtype.kind != others.dtype.kind:
            return cls(codes, indices_in(others, names))
        places = np.minimum(np.searchsorted(names, others), len(names) - 1)
        return cls(codes, np.where(names[places] == others, places, -1))

    @property
    def excluded(self) -> Excluded:
        """The gallery rows that each query must not retrieve."""
        return exclude_own_group(self.queries, self.gallery)

    @cached_property
    def n_available(self) -> Array:
        """How many gallery rows are outside each query's group, (n_queries,)."""
        sizes = np.bincount(self.gallery + 1, minlength=self.queries.max() + 2)
        return np.asarray(len(self.gallery) - sizes[self.queries + 1])


def check_depth(k: object, n_gallery: int, groups: SearchGroups | None) -> int:
    """Return k, if every query can retrieve that many rows."""
    depth = check.integer("k", k)
    if groups is None and depth > n_gallery:
        raise ValueError(f"k={depth} exceeds the {n_gallery} rows available to a query. Lower it.")
    if groups is not None and depth > groups.n_available.min():
        raise ValueError(
            f"k={depth} exceeds the {groups.n_available.min()} rows available to query "
            f"{groups.n_available.argmin()}, without itself and its own group. Lower it."
        )
    return depth
