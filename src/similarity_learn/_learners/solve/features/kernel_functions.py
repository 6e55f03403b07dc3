"""Kernel functions, each split into a *base* that is free of gamma and a cheap function of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics.pairwise import additive_chi2_kernel, manhattan_distances
from sklearn.utils.extmath import row_norms

from similarity_learn._learners.solve.features.scaling import Standardize
from similarity_learn._shared.arrays import (
    Array,
    Matrix,
    dense,
    inner,
    is_sparse,
    origin_near,
    scale_columns,
    squared_distances,
    subtract,
    unit_rows,
)
from similarity_learn._shared.rows import Rows

EXPONENTIAL = ("rbf", "exponential", "laplacian", "chi2")
# For these, stretching a feature says how much it matters.
OF_A_DISTANCE = ("rbf", "exponential", "laplacian")
# Each kernel's own parameters, with scikit-learn's defaults.
PARAMETERS: dict[str, dict[str, float]] = {
    "poly": {"degree": 3, "coef0": 1},
    "polynomial": {"degree": 3, "coef0": 1},
    "sigmoid": {"coef0": 1},
}
WITH_GAMMA = (*EXPONENTIAL, *PARAMETERS)
NAMES = (*WITH_GAMMA, "linear", "cosine", "additive_chi2", "precomputed")
# Under these a row far from all others is simply like none of them, and does no harm.
BOUNDED = (*EXPONENTIAL, "cosine", "sigmoid")
MIN_EXPONENT = -150  # keeps products of kernel values clear of slow, subnormal numbers

# From rows (n, n_features) to their values against the landmarks (n, n_landmarks)
Measure = Callable[[Matrix], Array]


@dataclass(frozen=True)
class Kernel:
    """A kernel function, less its gamma."""

    name: str | Callable[..., ArrayLike]
    params: Mapping[str, object] = field(default_factory=dict, hash=False)

    def base(self, landmarks: Rows, feature_scale: Array | None) -> Measure:
        """Return the function from rows to their base values: distances or inner products."""
        if self.name == "precomputed":
            columns = landmarks.positions
            return lambda X: dense(X[:, columns])
        measure = self._measure(landmarks.scaled(feature_scale).read())
        return lambda X: measure(scale_columns(X, feature_scale))

    def _measure(self, landmarks: Matrix) -> Measure:
        """Prepare the landmarks once, and return the base function against them."""
        if callable(self.name):
            return _from_callable(self.name, dense(landmarks), self.params)
        if self.name == "rbf":
            return _squared_distances_to(landmarks)
        if self.name in ("exponential", "matern"):
            return _distances_to(landmarks)
        if self.name == "laplacian":
            Y = dense(landmarks)
            return lambda X: np.asarray(manhattan_distances(dense(X), Y))
        if self.name in ("chi2", "additive_chi2"):
            sign = -1 if self.name == "chi2" else 1
            Y = dense(landmarks).copy()  # scikit-learn's routine refuses read-only arrays
            return lambda X: sign * additive_chi2_kernel(dense(X).copy(), Y)
        if self.name == "cosine":
            unit = _for_products(unit_rows(landmarks))
            return lambda X: inner(unit_rows(X), unit)
        prepared = _for_products(landmarks)
        return lambda X: inner(X, prepared)

    def values(self, base: Array, gamma: float | None) -> Array:
        """Return the kernel values for base values, which stay as they are."""
        with np.errstate(over="ignore", invalid="ignore", under="ignore"):
            values = base if gamma is None else self._profile(base, gamma)
        if not np.isfinite(values).all():
            raise ValueError(
                "The kernel gave NaN or infinity. Rescale X, or change gamma or kernel_params."
            )
        return values

    def _profile(self, base: Array, gamma: float) -> Array:
        """Return exp(-γ base), (γ base + coef0) ** degree, or tanh(γ base + coef0)."""
        if self.name == "matern":  # the table estimators' own: (1 + m r) e⁻ʳ
            slope = gamma * np.asarray(self.params["smoothness"])
            return np.asarray(Kernel("exponential")._profile(base, gamma) * (1 + slope * base))
        if self.name in EXPONENTIAL:
            exponent = base * -gamma
            np.maximum(exponent, MIN_EXPONENT, out=exponent)
            return np.asarray(np.exp(exponent, out=exponent))
        params = {**PARAMETERS[str(self.name)], **self.params}
        argument = gamma * base + np.asarray(params["coef0"])
        if self.name == "sigmoid":
            return np.asarray(np.tanh(argument))
        return np.asarray(argument ** params["degree"])


@dataclass(frozen=True)
class FittedKernel:
    """All that it takes to turn a row into its kernel values."""

    kernel: Kernel
    landmarks: Matrix | None  # (n_landmarks, n_features); None for a precomputed kernel
    landmark_indices: Array | None  # their row numbers in the training data, where known
    feature_scale: Array | None
    gamma: float | None
    standardize: Standardize  # with ``relevance``, how the scale was found
    relevance: int
    n_landmarks_param: int | str  # as the user wrote it; a continued fit must not change it

    @property
    def landmark_rows(self) -> Rows:
        """The landmarks. Of those of a precomputed kernel, only the numbers are known."""
        if self.landmarks is None:
            return Rows(np.empty((0, 0)), self.landmark_indices)
        return Rows(self.landmarks)

    def transform(self, rows: Rows) -> Rows:
        """Return a lazy view of the rows' kernel values, (n, n_landmarks)."""
        return rows.mapped(
            lambda X: self.kernel.values(self._base(X), self.gamma), len(self.landmark_rows)
        )

    @cached_property
    def _base(self) -> Measure:
        """The landmarks are prepared once, so that a single row costs only its products."""
        return self.kernel.base(self.landmark_rows, self.feature_scale)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_base"}


def _for_products(landmarks: Matrix) -> Matrix:
    """Store sparse landmarks by columns, or every product with them would convert them."""
    return landmarks.tocsc() if is_sparse(landmarks) else landmarks


def _squared_distances_to(landmarks: Matrix) -> Measure:
    """Measure ‖x - landmark‖², about a point among the landmarks so that no digits are lost."""
    origin = _central_point(landmarks)
    Y = subtract(landmarks, origin)
    norms = row_norms(Y, squared=True)
    Y = _for_products(Y)

    def measure(X: Matrix) -> Array:
        X = subtract(X, origin)
        return squared_distances(inner(X, Y), row_norms(X, squared=True), norms)

    return measure


def _distances_to(landmarks: Matrix) -> Measure:
    """Measure ‖x - landmark‖."""
    squared_distances_to = _squared_distances_to(landmarks)
    norms = row_norms(subtract(landmarks, _central_point(landmarks)), squared=True)

    def measure(X: Matrix) -> Array:
        squared = squared_distances_to(X)
        # The root would turn the rounding between a row and its copy into a distance of 1e-8.
        squared *= squared > 1e-13 * norms
        return np.asarray(np.sqrt(squared, out=squared))

    return measure


def _central_point(X: Matrix) -> Array:
    """Return a point amid the rows, which a few outliers do not draw away."""
    if is_sparse(X):
        return origin_near(X)
    return np.asarray(np.median(X[:: 1 + len(X) // 9], axis=0))


def _from_callable(
    function: Callable[..., ArrayLike], Y: Array, params: Mapping[str, object]
) -> Measure:
    """Accept both conventions of scikit-learn: two matrices (SVC), or two rows (KernelPCA)."""
    # Neither count may equal the features', or a @ b of two rows would pass for a matrix.
    n, m = [count for count in (2, 3, 4) if count != Y.shape[1]][:2]
    takes_matrices = False
    with suppress(Exception), np.errstate(all="ignore"):  # a function of rows may fail in any way
        probes = (Y[np.arange(count) % len(Y)] for count in (n, m))
        takes_matrices = np.shape(function(*probes, **params)) == (n, m)

    def measure(X: Matrix) -> Array:
        with np.errstate(over="ignore"):  # it may be harmless; the result is checked
            if takes_matrices:
                return np.asarray(function(dense(X), Y, **params), dtype=np.float64)
            return np.array([[function(x, y, **params) for y in Y] for x in dense(X)], float)

    return measure
