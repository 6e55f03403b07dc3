"""The private fitted state of a ``RetrievalAdapter``."""

from dataclasses import dataclass, field

from similarity_learn._shared.nearest import CosineIndex
from similarity_learn.retrieval._moves import Moves


class GalleryCache:
    """Keeps the mapped documents between searches. A pickle leaves them out."""

    index: CosineIndex | None = None
    has_lost_moves: bool = False  # the documents were replaced, which the next search reports

    def __getstate__(self) -> dict[str, object]:
        return {}


@dataclass(frozen=True, eq=False)
class FittedAdapter:
    """What a fit leaves, apart from the public map and scores."""

    maps_documents: bool  # False with adapt="queries"
    normalizes: bool = True  # False in a model from format 2 or 3, which maps rows as they are
    moves: Moves | None = None
    cache: GalleryCache = field(default_factory=GalleryCache)
