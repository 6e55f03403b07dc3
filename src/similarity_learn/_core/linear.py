"""The feature space of the rows as given."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from .arrays import Array
from .basis import NoVarianceError, basis_from_moments
from .dataset import Dataset
from .moments import Moments, feature_scale, moments_of
from .rows import Rows
from .space import Options, Space, View
from .wide import wide_basis

# Beyond this many rows and features alike, no full eigendecomposition is attempted.
EXACT_SIDE = 6000


def needs_approximation(n_rows: int, n_features: int) -> bool:
    return min(n_rows, n_features) > EXACT_SIDE


@dataclass(frozen=True)
class LinearMap:
    options: Options
    approximate: bool = False  # decided on all rows, so that folds take the same route

    def space(self, data: Dataset, view: View, moments: Moments | None = None) -> Space:
        """Fit the space on the data, or on moments of which the data is a sample."""
        options = self.options
        wide = moments is None and (self.approximate or len(data) < data.rows.width)
        if wide or not options.mergeable(data):
            data = data.canonical()
        if moments is None:
            moments = moments_of(data.rows, data.classes, data.weights, diagonal=wide)
        scale = feature_scale(moments) if view.standardize else None
        if wide:
            exact = not self.approximate
            basis, scores = wide_basis(data, moments, scale, options.center, exact, options.seed)
            return Space.from_scores(data, options, scale, basis, scores)
        basis = basis_from_moments(moments, options.center, scale)
        return Space.from_moments(data, options, scale, basis, data.rows, moments)

    def fold_spaces(
        self, train: Dataset, probe: Rows, views: list[View]
    ) -> Iterator[tuple[View, Space, Array]]:
        moments = None
        for view in views:
            with suppress(NoVarianceError):
                space = self.space(train, view, moments)
                moments = space.moments
                yield view, space, space.basis.coordinates(probe)
