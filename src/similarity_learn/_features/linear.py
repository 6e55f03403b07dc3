"""The feature space of the rows as given."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from .._data.dataset import Dataset
from .._data.marginals import Marginals
from .._data.moments import Moments
from .._utils.arrays import Array, is_sparse
from .._utils.rows import Rows
from .pca import NoVarianceError, basis_from_moments
from .pca_wide import krylov_size, wide_basis
from .scaling import Standardize, feature_scale
from .space import FeatureParams, FixedParams, Space
from .unseen import unseen_part

# Beyond this many rows and features alike, a full eigendecomposition takes minutes.
MAX_EXACT_SIDE = 6000
# From these on it takes longer than the approximation, which an open blend then prefers.
AUTO_EXACT_SIDE = 2048
AUTO_EXACT_SPARSE_SIDE = 1000


def auto_axes(data: Dataset) -> int | None:
    """Return the size of an approximate basis if that saves time, and otherwise None."""
    size = krylov_size(data)
    side = AUTO_EXACT_SPARSE_SIDE if is_sparse(data.rows.source) else AUTO_EXACT_SIDE
    is_large = min(len(data), data.rows.n_features) > max(side, 1.5 * size)
    return size if is_large and data.stream_moments is None else None


@dataclass(frozen=True)
class LinearMap:
    """PCA by the cheapest route: the scatter matrix, the Gram matrix, or an approximation."""

    fixed: FixedParams
    # Of the approximate basis; None is exact. It is decided on all rows, for the folds too.
    n_axes: int | None = None

    @classmethod
    def for_data(cls, data: Dataset, fixed: FixedParams, n_axes: int | None) -> Self:
        """Choose the route, unless ``n_axes`` is given. A stream has its scatter matrix already."""
        if n_axes is None and min(len(data), data.rows.n_features) > MAX_EXACT_SIDE:
            n_axes = krylov_size(data)
        return cls(fixed, n_axes if data.stream_moments is None else None)

    @property
    def approximate(self) -> bool:
        """Whether the basis spans only a part of the rows' space."""
        return self.n_axes is not None

    @property
    def scalings(self) -> tuple[Standardize, ...]:
        """On the approximate route every scaling costs a whole fit, so one fewer is tried."""
        return ("unit", False) if self.approximate else ("unit", False, True)

    def first_choice(self, data: Dataset, standardize: Standardize) -> FeatureParams:
        return FeatureParams(standardize)

    def scaled_variants(self, data: Dataset, first: FeatureParams) -> list[FeatureParams]:
        return [first]

    def gamma_variants(self, data: Dataset, best: FeatureParams) -> list[FeatureParams]:
        return [best]

    def can_sketch(self, data: Dataset, n_axes: int) -> bool:
        return False

    def fit(self, data: Dataset, features: FeatureParams) -> Space:
        return self._space(data, features, data.stream_moments)

    def fit_fold(
        self, train: Dataset, X_val: Rows, candidates: list[FeatureParams]
    ) -> Iterator[tuple[FeatureParams, Space, Array]]:
        moments = None  # every scaling shares them
        for features in candidates:
            with suppress(NoVarianceError):
                space = self._space(train, features, moments)
                moments = space.moments
                F_val = space.basis.project(X_val)
                if features.keep_unseen:
                    F_val = np.hstack([F_val, unseen_part(space, X_val, F_val)])
                yield features, space, F_val

    def _space(self, data: Dataset, features: FeatureParams, moments: Moments | None) -> Space:
        """Fit the space; the rows' full moments may be known already."""
        fixed = self.fixed
        present = data.without_zero_weights()
        few_rows = len(present) < data.rows.n_features
        wide = moments is None and (self.approximate or few_rows)
        # Class sums do not depend on the order of the rows, and sorting them would be slow.
        data = present if fixed.has_default_graph(data) and not wide else data.deduplicate()
        if wide:
            marginals = Marginals.of(data)
            scale = feature_scale(marginals, features.standardize)
            basis, coordinates = wide_basis(
                data, marginals, scale, fixed.center, self.n_axes, fixed.seed
            )
            return Space.from_coordinates(data, fixed, scale, basis, coordinates)
        moments = moments or data.moments()
        scale = feature_scale(Marginals.of_moments(moments), features.standardize)
        basis = basis_from_moments(moments, fixed.center, scale)
        return Space.from_moments(data, fixed, scale, basis, data.rows, moments)
