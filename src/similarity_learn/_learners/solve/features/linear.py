"""The feature space of a linear learner: PCA of the features as given."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from similarity_learn._learners.solve.data.dataset import Dataset
from similarity_learn._learners.solve.data.marginals import Marginals
from similarity_learn._learners.solve.data.moments import Moments
from similarity_learn._learners.solve.features.pca import NoVarianceError, basis_from_moments
from similarity_learn._learners.solve.features.pca_wide import wide_basis
from similarity_learn._learners.solve.features.scaling import feature_scale
from similarity_learn._learners.solve.features.space import FeatureParams, FixedParams, Space
from similarity_learn._learners.solve.features.unseen import limited_basis, unseen_part
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.rows import Rows


@dataclass(frozen=True)
class LinearMap:
    """Runs PCA by the cheapest method: on the scatter or the Gram matrix, or approximately."""

    fixed: FixedParams

    def fit(self, data: Dataset, features: FeatureParams) -> Space:
        return self._fit_space(data, features, data.stream_moments)

    def fit_fold(
        self, train: Dataset, X_val: Rows, candidates: list[FeatureParams]
    ) -> Iterator[tuple[FeatureParams, Space, Array]]:
        moments = None  # computed once, because they do not depend on the scaling
        for features in candidates:
            with suppress(NoVarianceError):
                space = self._fit_space(train, features, moments)
                moments = space.moments
                F_val = space.basis.project(X_val)
                if features.keep_unseen:
                    F_val = np.hstack(
                        [F_val, unseen_part(space, X_val, F_val, features.unseen_columns)]
                    )
                yield features, space, F_val

    def _fit_space(self, data: Dataset, features: FeatureParams, moments: Moments | None) -> Space:
        """Fit the space. ``moments`` are those of all the rows, if they are already known."""
        fixed = self.fixed
        present = data.without_zero_weights()
        few_rows = len(present) < data.rows.n_features
        wide = moments is None and (features.n_axes is not None or few_rows)
        # Deduplicating sorts the rows, which is slow. Class sums do not depend on the order.
        data = present if fixed.has_default_graph(data) and not wide else data.deduplicate()
        if wide:
            marginals = Marginals.of(data)
            scale = feature_scale(marginals, features.standardize)
            basis, coordinates = wide_basis(
                data, marginals, scale, fixed.center, features.n_axes, fixed.seed
            )
            if features.unseen_columns is not None:
                basis = limited_basis(basis, is_approximate=features.n_axes is not None)
            return Space.from_coordinates(data, fixed, scale, basis, coordinates)
        moments = moments or data.moments()
        scale = feature_scale(Marginals.of_moments(moments), features.standardize)
        basis = basis_from_moments(moments, fixed.center, scale)
        return Space.from_moments(data, fixed, scale, basis, data.rows, moments)
