"""The private fitted state of a ``RetrievalAdapter``."""

from dataclasses import dataclass, field, replace
from typing import Self

from similarity_learn._shared.nearest import CosineIndex
from similarity_learn.retrieval._moves import Moves


class GalleryCache:
    """Keeps the mapped documents between searches. A pickle leaves them out."""

    entry: tuple[object, CosineIndex] | None = None  # the value of ``documents``, and its gallery

    def __getstate__(self) -> dict[str, object]:
        return {}


@dataclass(frozen=True, eq=False)
class FittedAdapter:
    """What a fit leaves, apart from the public map and scores."""

    maps_documents: bool  # False with adapt="queries", or if the identity was chosen
    moves: Moves | None = None
    query_lengths: tuple[float, float] | None = None  # the shortest and the longest in fit
    cache: GalleryCache = field(default_factory=GalleryCache)

    def without_moves(self) -> Self:
        """Return a copy without the moved documents."""
        return replace(self, moves=None, cache=GalleryCache())
