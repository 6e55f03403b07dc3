"""The feature space of a kernel: exact over all rows, or through landmarks (Nyström)."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from .arrays import EPS, Array
from .basis import (
    NoVarianceError,
    basis_from_gram,
    basis_from_moments,
    entry_noise,
    kernel_spectrum,
)
from .dataset import Dataset
from .kernels import Kernel
from .moments import Moments, moments_of
from .ordering import proportional_sample, shuffle
from .rows import Rows
from .space import Options, Space, View, scale_of

# Multiples of the inverse mean distance. The first is the choice where nothing can be validated.
GAMMA_FACTORS = (1.0, 0.25, 2.5, 0.03, 6.0)
# Whitening by fainter eigenvalues of the landmarks' kernel would only amplify rounding.
LANDMARK_CUT = 1e-11


@dataclass(frozen=True)
class KernelMap:
    options: Options
    kernel: Kernel
    n_landmarks: int
    given: Rows | None = None  # landmarks that are not drawn from the data

    def landmarks(self, data: Dataset) -> Rows:
        """Pick the landmarks of canonical data. They are ``data.rows`` itself in an exact fit."""
        if self.given is not None:
            return self.given
        if self.n_landmarks >= len(data):
            return data.rows
        priority = shuffle(len(data), self.options.seed)
        return data.rows.take(proportional_sample(data.classes, priority, self.n_landmarks))

    def gammas(self, data: Dataset, standardize: bool) -> list[float]:
        """Return the values of gamma to try on canonical data."""
        sample = data.take(shuffle(len(data), self.options.seed)[:500])
        base = self.kernel.base(sample.rows, scale_of(data, standardize))(sample.rows.read())
        shares = sample.weights / sample.weights.sum()
        spread = float(shares @ np.abs(base) @ shares) or 1.0
        return [factor / spread for factor in GAMMA_FACTORS]

    def space(
        self, data: Dataset, landmarks: Rows, scale: Array | None, gamma: float | None,
        moments: Moments | None = None,
    ) -> Space:  # fmt: skip
        """Fit the space on canonical data, or on moments of which the data is a sample."""
        values = self.kernel.features(data.rows, landmarks, scale, gamma)
        gram = None
        if landmarks is not data.rows:
            gram = self.kernel.features(landmarks, landmarks, scale, gamma)
        return self._space(data, scale, values, gram, moments)

    def fold_spaces(
        self, train: Dataset, probe: Rows, views: list[View]
    ) -> Iterator[tuple[View, Space, Array]]:
        fold_map = self
        if self.given is not None and len(self.given) >= len(train):
            fold_map = replace(self, given=None, n_landmarks=len(train))
        landmarks = fold_map.landmarks(train)
        sets = [train.rows, probe] + ([] if landmarks is train.rows else [landmarks])
        for standardize in dict.fromkeys(view.standardize for view in views):
            scale = scale_of(train, standardize)
            base = self.kernel.base(landmarks, scale)
            bases = [rows.mapped(base, len(landmarks)).collect() for rows in sets]
            for view in (view for view in views if view.standardize == standardize):
                values, probed, *gram = (Rows(self.kernel.values(b, view.gamma)) for b in bases)
                with suppress(NoVarianceError):
                    space = self._space(train, scale, values, gram[0] if gram else None)
                    yield view, space, space.basis.coordinates(probed)

    def _space(
        self, data: Dataset, scale: Array | None, values: Rows, gram: Rows | None,
        moments: Moments | None = None,
    ) -> Space:  # fmt: skip
        """Build the space; ``gram`` is the landmarks' own kernel, or None in an exact fit."""
        options, resolution = self.options, EPS
        if data.precomputed and data.rows.source.dtype.kind == "f":
            resolution = max(float(np.finfo(data.rows.source.dtype).eps), EPS)
        matrix = _symmetric((values if gram is None else gram).collect())
        if gram is None:
            basis, scores = basis_from_gram(matrix, data.weights, options.center, resolution)
            return Space.from_scores(data, options, scale, basis, scores)
        noise = entry_noise(matrix, resolution) + LANDMARK_CUT * np.abs(matrix).sum(axis=1).max()
        lengths, frame, indefinite = kernel_spectrum(matrix, noise)
        frame = frame / np.sqrt(lengths)
        del matrix
        if moments is None:
            moments = moments_of(values, data.classes, data.weights)
        basis = replace(basis_from_moments(moments, options.center, frame), indefinite=indefinite)
        return Space.from_moments(data, options, scale, basis, values, moments)


def is_exact(space: Space) -> bool:
    """Whether a kernel's space has its own rows as the landmarks."""
    return space.moments is None


def _symmetric(gram: Array) -> Array:
    probe = np.cos(np.arange(len(gram)))  # any fixed vector without structure
    if np.abs(gram @ probe - probe @ gram).max() > 1e-4 * np.abs(gram).max() * np.sqrt(len(gram)):
        raise ValueError(
            "The kernel matrix is not symmetric. Its rows and columns must be the same training "
            "rows in the same order; to repair a similarity, use (K + K.T) / 2."
        )
    return gram
