"""A feature space: the training rows in a PCA basis, and the way back to ``components_``."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from .._data.dataset import Dataset
from .._data.moments import Moments
from .._graphs.graphs import GLOBAL_BINARY, GraphRules
from .._utils.arrays import Array, dense
from .._utils.rows import Rows
from .kernel_functions import FittedKernel
from .pca import Basis


@dataclass(frozen=True)
class FixedParams:
    """The parameters that are never searched."""

    rules: GraphRules = GLOBAL_BINARY
    center: bool = True
    pca_components: float | None = None
    coef_reg: float = 0.0
    seed: int = 0
    auto_components: bool = False  # n_components was left open, so the rank may cut it
    auto_blend: bool = False  # the blend was left open, so one that is too narrow may be widened

    @property
    def has_default_rules(self) -> bool:
        """Whether the graphs are global and binary, and so need no distances."""
        return self.rules == GLOBAL_BINARY

    def has_default_graph(self, data: Dataset) -> bool:
        """Whether class sums stand for the graphs, which are then never built."""
        return self.has_default_rules and data.supervision.judges_all_pairs


class FeatureParams(NamedTuple):
    """The searched parameters that decide the feature space."""

    standardize: bool = False
    gamma: float | None = None


class FeatureMap(Protocol):
    """A way to make features: the rows as given, or a kernel's."""

    @property
    def may_standardize(self) -> bool:
        """Whether rescaling the features is a free choice of the search."""

    def candidates(self, data: Dataset, standardize: bool) -> list[FeatureParams]:
        """Return the parameters to try, the most likely first."""

    def fit(self, data: Dataset, features: FeatureParams) -> Space:
        """Fit the space of the final model."""

    def fit_fold(
        self, train: Dataset, X_val: Rows, candidates: list[FeatureParams]
    ) -> Iterator[tuple[FeatureParams, Space, Array]]:
        """Yield each candidate's space on ``train``, and the coordinates of ``X_val`` in it."""


@dataclass(frozen=True)
class Space:
    """Training rows in a PCA basis of their inputs.

    Their coordinates (n, rank) are ``centered @ axes``. A basis that came from a Gram matrix
    gives them outright, and has neither ``axes`` nor ``moments``.
    """

    data: Dataset  # all the rows, or the sample of a stream
    fixed: FixedParams
    feature_scale: Array | None
    basis: Basis
    centered: Rows
    axes: Array | None = None
    moments: Moments | None = None  # of the inputs of all rows
    kernel: FittedKernel | None = None
    # In an exact kernel fit: the rows as the user gave them, all of which become landmarks
    exact_over: Dataset | None = None

    @classmethod
    def from_moments(
        cls,
        data: Dataset,
        fixed: FixedParams,
        feature_scale: Array | None,
        basis: Basis,
        inputs: Rows,
        moments: Moments,
    ) -> Space:
        """Build the space around inputs that are read, and projected, only when needed."""
        basis = basis.capped(fixed.pca_components)
        centered = inputs.mapped(lambda block: dense(block) - basis.mean, inputs.n_features)
        return cls(data, fixed, feature_scale, basis, centered, basis.axes, moments)

    @classmethod
    def from_coordinates(
        cls,
        data: Dataset,
        fixed: FixedParams,
        feature_scale: Array | None,
        basis: Basis,
        coordinates: Array,
    ) -> Space:
        """Build the space around the rows' coordinates (n, rank)."""
        basis = basis.capped(fixed.pca_components)
        return cls(data, fixed, feature_scale, basis, Rows(coordinates[:, : basis.rank]))

    def coordinates(self, dtype: type = np.float64) -> Array:
        """Return the coordinates (n, rank) of the rows of ``data``."""
        axes = self.axes
        if axes is None:
            return self.centered.collect(dtype)
        return self.centered.mapped(lambda F: F @ axes, axes.shape[1]).collect(dtype)

    @property
    def mean(self) -> Array:
        """The mean of the inputs that a fitted model's ``transform`` computes."""
        if self.exact_over is None:
            return self.basis.mean
        return np.asarray(self.basis.mean[self.exact_over.inverse])

    def over_model_inputs(self, components: Array) -> Array:
        """Restate components (d, n_inputs) over the inputs that a fitted model computes.

        Those differ in an exact kernel fit, where the copies of a row share its coefficient.
        """
        if self.exact_over is None:
            return np.ascontiguousarray(components)
        inverse = self.exact_over.inverse
        sample_weight = self.exact_over.without_zero_weights().sample_weight
        shares = sample_weight / np.bincount(inverse, sample_weight)[inverse]
        return np.asarray(components.take(inverse, axis=1) * shares)

    def directions_of(self, components: Array) -> Array:
        """Return the W (rank, d) that maps the training rows as a kernel model's components do."""
        if self.moments is not None:
            products = self.basis.axes.T @ (self.moments.scatter @ components.T)
        else:
            assert self.kernel is not None
            mean = self.mean
            values = self.kernel.transform(self.data.rows)
            Y = values.mapped(lambda F: (F - mean) @ components.T, len(components)).collect()
            products = self.coordinates().T @ (self.data.sample_weight[:, None] * Y)
        return np.asarray(products / self.basis.S_e[:, None])
