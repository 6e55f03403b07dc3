"""The transformer that turns images into features for any learner."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.utils import Tags

from similarity_learn._encoders.images import descriptors
from similarity_learn._encoders.images.reading import (
    BLOCK_IMAGES,
    Images,
    ImagesLike,
    check_images,
    resized_blocks,
)
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.checks import params as check
from similarity_learn._shared.drafts import draft_of, snapshot_of
from similarity_learn._shared.memory import require_memory
from similarity_learn._shared.reporting import counting, progress_bars
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.sampling import lexicographic_ranks, shuffle
from similarity_learn._shared.sklearn_bases import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from similarity_learn._shared.types import RandomStateLike

SIDES = (16, 256)  # the least and the most that ``size`` may be
# The filters have only 300 numbers, so a sample of the images and of their patches is plenty.
SAMPLE_PIXELS = 2000 * 32 * 32
SAMPLE_PATCHES = 40_000
LEAST_CHROMA = 1e-3  # a grey image that is stored as RGB has less


@dataclass(frozen=True)
class ImageCoding:
    """What an encoder has learned."""

    size: tuple[int, int]
    whitening: Array
    filters: Array
    has_colour: bool

    @classmethod
    def fit(cls, images: Images, size: tuple[int, int], seed: int) -> Self:
        """Learn the filters from a sample of the distinct images."""
        sample = np.sort(shuffle(len(images), seed)[: SAMPLE_PIXELS // (size[0] * size[1])])
        small = np.concatenate(list(resized_blocks(images, size, sample)))
        grey = descriptors.standardized_grey(small)
        # Sorting by content makes the patches independent of the images' order.
        ranks = lexicographic_ranks(Rows(grey.reshape(len(grey), -1).round(3)))
        grey = grey[np.unique(ranks, return_index=True)[1]]
        grey = grey[grey.any(axis=(1, 2))]
        if len(grey) == 0:
            raise ValueError("Every image has only one colour. Pass images that show something.")
        rng = np.random.RandomState(seed)
        each = -(-SAMPLE_PATCHES // len(grey))
        patches = []
        for image in grey:
            of_image = descriptors.patches_of(image[None])[0].T
            patches.append(of_image[rng.permutation(len(of_image))[:each]])
        whitening, filters = descriptors.learn_filters(np.vstack(patches, dtype=np.float64), seed)
        has_colour = bool(np.abs(descriptors.chroma_of(small)).max() > LEAST_CHROMA)
        return cls(size, whitening, filters, has_colour)

    @property
    def n_features(self) -> int:
        """The number of output columns."""
        return int(self.encode(np.zeros((1, 3, *self.size), np.float32)).shape[1])

    def encode(self, images: Array) -> Array:
        """Return the features of resized images, which are (n, 3, *size)."""
        grey = descriptors.standardized_grey(images)
        parts = [
            descriptors.edge_features(grey),
            descriptors.filter_features(grey, self.whitening, self.filters),
        ]
        if self.has_colour:
            parts.append(descriptors.colour_features(images))
        return np.hstack(parts)


class ImageEncoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turn images into features that a small shift or a shadow barely changes.

    Each image is resized, and described by its oriented edges and by twelve small filters that
    ``fit`` learns without labels. If ``fit`` saw colour, coarse colour is added. That suits aligned
    faces, digits and characters. For photographs of things, a pretrained network is far better.

    Parameters
    ----------
    size : int or (int, int), default=32
        The height and width to which each image is resized, from 16 to 256. A larger size sees
        finer edges, and takes longer. The number of features stays the same.
    random_state : int, RandomState or None, default=0
        Seeds the sample of patches, and the filters' start.
    verbose : bool, default=False
        Show a progress bar. It needs the extra ``progress``.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from similarity_learn import ImageEncoder
    >>> ImageEncoder().fit_transform(load_digits().images[:20]).shape
    (20, 1376)
    """

    _coding: ImageCoding

    def __init__(
        self,
        *,
        size: int | tuple[int, int] = 32,
        random_state: RandomStateLike = 0,
        verbose: bool = False,
    ) -> None:
        self.size = size
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: ImagesLike, y: object = None) -> Self:
        """Learn the filters.

        Parameters
        ----------
        X : array of shape (n, height, width) or (n, height, width, channels), or list
            Grey, RGB or RGBA, in any range of values, with the channels last or first. A list may
            hold arrays or Pillow images of different sizes.
        y : ignored

        Returns
        -------
        self
        """
        size = _check_size(self.size)
        seed = check.seed(self.random_state)
        with draft_of(self) as draft:
            draft._coding = ImageCoding.fit(check_images(X), size, seed)
        return self

    def transform(self, X: ImagesLike) -> Array:
        """Encode images, which may come in another form or size than those of ``fit``.

        Parameters
        ----------
        X : array or list
            As in ``fit``.

        Returns
        -------
        ndarray of shape (n, 1376) or, with colour, (n, 1424)
            In float32. An image of one colour gives a row of zeros.
        """
        coding = snapshot_of(self)._coding
        images = check_images(X)
        shape = len(images), coding.n_features
        require_memory(shape[0] * shape[1] / 2, f"An output of {shape}", "Transform in batches.")
        features = np.empty(shape, np.float32)
        starts = range(0, len(images), BLOCK_IMAGES)
        with progress_bars(self.verbose), counting("images", len(starts)) as advance:
            for start, block in zip(starts, resized_blocks(images, coding.size), strict=True):
                features[start : start + len(block)] = coding.encode(block)
                advance()
        return features

    @property
    def _n_features_out(self) -> int:
        return self._coding.n_features

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_coding")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _check_size(size: object) -> tuple[int, int]:
    """Return the height and the width."""
    sides = list(size) if isinstance(size, tuple | list) else [size, size]
    checked = [check.integer("size", side, least=SIDES[0]) for side in sides]
    if len(checked) != 2 or max(checked) > SIDES[1]:
        raise check.refusal("size", size, f"one or two integers from {SIDES[0]} to {SIDES[1]}")
    return checked[0], checked[1]
