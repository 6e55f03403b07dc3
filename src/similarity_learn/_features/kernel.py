"""The feature space of a kernel: exact over all rows, or through landmarks (Nyström).

With K = UΛUᵀ, the rows of UΛ^½ are features in which kernel CSML (Chen et al., section 5) is
linear CSML. So nothing after this module knows of kernels.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._data.dataset import Dataset
from .._data.moments import Moments, moments_of
from .._utils.arrays import EPS, Array
from .._utils.reporting import warn
from .._utils.rows import Rows
from .._utils.sampling import proportional_sample, shuffle
from .kernel_functions import WITH_GAMMA, FittedKernel, Kernel
from .pca import (
    NoVarianceError,
    basis_from_gram,
    basis_from_moments,
    positive_eigenpairs,
    rounding_noise,
)
from .scaling import within_class_scale
from .space import FeatureParams, FixedParams, Space

# Multiples of the inverse mean base value; the best varies over two decades between data sets.
# The first is the choice where nothing can be validated.
GAMMA_FACTORS = (1.0, 0.25, 2.5, 0.03, 6.0)
GAMMA_SAMPLE_ROWS = 500  # on which that mean is estimated
# Whitening by fainter eigenvalues of the landmarks' kernel would only amplify rounding.
LANDMARK_CUT = 1e-11


@dataclass(frozen=True)
class KernelMap:
    """Kernel PCA over landmarks, which are drawn from the training rows unless they are given."""

    fixed: FixedParams
    kernel: Kernel
    gamma: float | None  # None is open
    n_landmarks: int
    n_landmarks_param: int | str
    given: Rows | None = None
    fitted: FittedKernel | None = None  # of an earlier fit, which this one continues

    @property
    def may_standardize(self) -> bool:
        """A given gamma refers to X as it is."""
        is_open = self.gamma is None and self.fitted is None
        return is_open and self.kernel.name in ("rbf", "laplacian", "linear")

    def continuing(self, fitted: FittedKernel) -> Self:
        """Return the map that keeps the kernel of an earlier fit."""
        landmarks = fitted.landmark_rows
        return replace(self, n_landmarks=len(landmarks), given=landmarks, fitted=fitted)

    def candidates(self, data: Dataset, standardize: bool) -> list[FeatureParams]:
        if self.fitted is not None:
            return [FeatureParams(self.fitted.feature_scale is not None, self.fitted.gamma)]
        if self.kernel.name not in WITH_GAMMA:
            return [FeatureParams(standardize)]
        if self.gamma is not None:
            return [FeatureParams(standardize, self.gamma)]
        data = data.deduplicate()
        sample = data.take(shuffle(len(data), self.fixed.seed)[:GAMMA_SAMPLE_ROWS])
        base = self.kernel.base(sample.rows, _scale(data, standardize))(sample.rows.read())
        shares = sample.sample_weight / sample.sample_weight.sum()
        spread = float(shares @ np.abs(base) @ shares) or 1.0
        return [FeatureParams(standardize, factor / spread) for factor in GAMMA_FACTORS]

    def fit_kernel(self, data: Dataset, features: FeatureParams) -> FittedKernel:
        """Pick the landmarks and scale the features."""
        distinct = data.deduplicate()
        scale = _scale(distinct, features.standardize)
        return self._fitted_kernel(self._landmarks(distinct), scale, features.gamma)

    def fit(self, data: Dataset, features: FeatureParams) -> Space:
        if self.fitted is None and self._is_exact(data.deduplicate()):
            space = self._fit_exact(data, features)
        else:
            space = self._fit_landmarks(data, self.fitted or self.fit_kernel(data, features))
        if space.basis.indefinite:
            warn(
                "The kernel is indefinite: it has negative eigenvalues, and only its positive part "
                "is used. A positive definite kernel, such as 'rbf', avoids this.",
            )
        return space

    def _fit_exact(self, data: Dataset, features: FeatureParams) -> Space:
        """Solve over the distinct rows. The model's landmarks are the rows as given."""
        distinct = data.deduplicate()
        scale = _scale(distinct, features.standardize)
        K = self.kernel.transform(distinct.rows, distinct.rows, scale, features.gamma)
        kernel = self._fitted_kernel(data.without_zero_weights().rows, scale, features.gamma)
        return replace(self._exact_space(distinct, scale, K), kernel=kernel, exact_over=data)

    def _fit_landmarks(self, data: Dataset, kernel: FittedKernel) -> Space:
        """Solve over the kernel's landmarks."""
        moments = data.stream_moments
        data = data.deduplicate() if moments is None else data
        landmarks = kernel.landmark_rows
        if data.precomputed:
            landmarks = Rows(data.rows.source, kernel.landmark_indices)
        values = kernel.transform(data.rows)
        gram = kernel.transform(landmarks)
        space = self._landmark_space(data, kernel.feature_scale, values, gram, moments)
        return replace(space, kernel=kernel)

    def fit_fold(
        self, train: Dataset, X_val: Rows, candidates: list[FeatureParams]
    ) -> Iterator[tuple[FeatureParams, Space, Array]]:
        exact = self.n_landmarks >= len(train)  # given landmarks too would span all the rows
        landmarks = train.rows if exact else self._landmarks(train)
        row_sets = [train.rows, X_val] if exact else [train.rows, X_val, landmarks]
        for standardize in dict.fromkeys(features.standardize for features in candidates):
            scale = _scale(train, standardize)
            base = self.kernel.base(landmarks, scale)
            bases = [rows.mapped(base, len(landmarks)).collect() for rows in row_sets]
            for features in (f for f in candidates if f.standardize == standardize):
                K = [Rows(self.kernel.values(values, features.gamma)) for values in bases]
                with suppress(NoVarianceError):
                    if exact:
                        space = self._exact_space(train, scale, K[0])
                        space = replace(space, exact_over=train)
                    else:
                        space = self._landmark_space(train, scale, K[0], K[2])
                    yield features, space, space.basis.project(K[1])

    def _is_exact(self, distinct: Dataset) -> bool:
        """Whether every row is a landmark."""
        return self.given is None and self.n_landmarks >= len(distinct)

    def _landmarks(self, distinct: Dataset) -> Rows:
        """Return the given landmarks, or a draw in proportion to the classes."""
        if self.given is not None:
            return self.given
        priority = shuffle(len(distinct), self.fixed.seed)
        return distinct.rows.take(proportional_sample(distinct.strata, priority, self.n_landmarks))

    def _fitted_kernel(
        self, landmarks: Rows, feature_scale: Array | None, gamma: float | None
    ) -> FittedKernel:
        """Copy the landmarks out of the caller's array."""
        return FittedKernel(
            self.kernel,
            landmarks=None if self.kernel.name == "precomputed" else landmarks.raw().copy(),
            landmark_indices=landmarks.positions if self.given is None else None,
            feature_scale=feature_scale,
            gamma=gamma,
            n_landmarks_param=self.n_landmarks_param,
        )

    def _exact_space(self, data: Dataset, feature_scale: Array | None, K: Rows) -> Space:
        """Run kernel PCA on the rows' own kernel matrix (n, n)."""
        basis, coordinates = basis_from_gram(
            _symmetric(K.collect()), data.sample_weight, self.fixed.center, _resolution(data)
        )
        return Space.from_coordinates(data, self.fixed, feature_scale, basis, coordinates)

    def _landmark_space(
        self,
        data: Dataset,
        feature_scale: Array | None,
        values: Rows,
        gram: Rows,
        moments: Moments | None = None,
    ) -> Space:
        """Run PCA on values @ gram^-½: kernel values (n, m), and the landmarks' own (m, m)."""
        K = _symmetric(gram.collect())
        noise = rounding_noise(K, _resolution(data)) + LANDMARK_CUT * np.abs(K).sum(axis=1).max()
        lengths, whitening, indefinite = positive_eigenpairs(K, noise)
        whitening = whitening / np.sqrt(lengths)
        del K
        moments = moments or moments_of(values, data.strata, data.sample_weight)
        basis = basis_from_moments(moments, self.fixed.center, whitening)
        basis = replace(basis, indefinite=indefinite)
        return Space.from_moments(data, self.fixed, feature_scale, basis, values, moments)


def _scale(data: Dataset, standardize: bool) -> Array | None:
    """Return the factors for the features, or None to leave them as given."""
    return within_class_scale(data.moments(diagonal=True)) if standardize else None


def _resolution(data: Dataset) -> float:
    """Return the precision of the kernel values: ours, or that of a precomputed kernel."""
    if data.precomputed and data.rows.source.dtype.kind == "f":
        return max(float(np.finfo(data.rows.source.dtype).eps), EPS)
    return EPS


def _symmetric(K: Array) -> Array:
    """Return K (n, n), after checking on one vector that it is symmetric."""
    vector = np.cos(np.arange(len(K)))  # any fixed vector without structure
    if np.abs(K @ vector - vector @ K).max() > 1e-4 * np.abs(K).max() * np.sqrt(len(K)):
        raise ValueError(
            "The kernel matrix is not symmetric. Its rows and columns must be the same training "
            "rows in the same order; to repair a similarity, use (K + K.T) / 2."
        )
    return K
