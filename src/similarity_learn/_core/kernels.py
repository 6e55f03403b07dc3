"""Kernels, split into a base matrix that is free of gamma and a cheap function of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import additive_chi2_kernel, manhattan_distances
from sklearn.utils.extmath import row_norms

from .arrays import (
    Array,
    Matrix,
    dense,
    inner,
    origin_near,
    scale_columns,
    squared_distances,
    subtract,
    unit_rows,
)
from .rows import Rows

EXPONENTIAL = ("rbf", "laplacian", "chi2")
# Each kernel's own parameters, with scikit-learn's defaults.
PARAMETERS: dict[str, dict[str, float]] = {
    "poly": {"degree": 3, "coef0": 1},
    "polynomial": {"degree": 3, "coef0": 1},
    "sigmoid": {"coef0": 1},
}
WITH_GAMMA = (*EXPONENTIAL, *PARAMETERS)
NAMES = (*WITH_GAMMA, "linear", "cosine", "additive_chi2", "precomputed")


@dataclass(frozen=True)
class Kernel:
    name: str | Callable[..., Any]
    params: Mapping[str, Any] = field(default_factory=dict)

    def base(self, landmarks: Rows, scale: Array | None) -> Callable[[Matrix], Array]:
        """Return the function from rows to their base values against the landmarks."""
        if self.name == "precomputed":
            columns = landmarks.positions
            return lambda X: dense(X[:, columns])
        measure = self._measure(landmarks.scaled(scale).read())
        return lambda X: measure(scale_columns(X, scale))

    def _measure(self, Y: Matrix) -> Callable[[Matrix], Array]:
        if callable(self.name):
            return _from_callable(self.name, dense(Y), self.params)
        if self.name == "rbf":
            return _squared_distances_to(Y)
        if self.name == "laplacian":
            Y = dense(Y)
            return lambda X: np.asarray(manhattan_distances(dense(X), Y))
        if self.name in ("chi2", "additive_chi2"):
            sign, Y = -1 if self.name == "chi2" else 1, dense(Y).copy()
            return lambda X: sign * additive_chi2_kernel(dense(X).copy(), Y)
        if self.name == "cosine":
            Y = unit_rows(Y)
            return lambda X: inner(unit_rows(X), Y)
        return lambda X: inner(X, Y)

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
        if self.name in EXPONENTIAL:
            # The floor keeps products of kernel values clear of slow, subnormal numbers.
            exponent = base * -gamma
            return np.asarray(np.exp(np.maximum(exponent, -150, out=exponent), out=exponent))
        params = {**PARAMETERS[str(self.name)], **self.params}
        argument = gamma * base + params["coef0"]
        return np.asarray(
            np.tanh(argument) if self.name == "sigmoid" else argument ** params["degree"]
        )

    def features(
        self, rows: Rows, landmarks: Rows, scale: Array | None, gamma: float | None
    ) -> Rows:
        """Return a lazy view of the rows' kernel values."""
        base = self.base(landmarks, scale)
        return rows.mapped(lambda X: self.values(base(X), gamma), len(landmarks))


def _squared_distances_to(Y: Matrix) -> Callable[[Matrix], Array]:
    origin = origin_near(Y)
    Y = subtract(Y, origin)
    norms = row_norms(Y, squared=True)

    def measure(X: Matrix) -> Array:
        X = subtract(X, origin)
        return squared_distances(inner(X, Y), row_norms(X, squared=True), norms)

    return measure


def _from_callable(
    function: Callable[..., Any], Y: Array, params: Mapping[str, Any]
) -> Callable[[Matrix], Array]:
    """Accept both conventions of scikit-learn: two matrices (SVC), or two rows (KernelPCA)."""
    with suppress(ValueError, TypeError, IndexError):
        if np.shape(function(Y[[0, -1]], Y[[0, -1, 0]], **params)) == (2, 3):
            return lambda X: np.asarray(function(dense(X), Y, **params), dtype=np.float64)
    return lambda X: np.array([[function(x, y, **params) for y in Y] for x in dense(X)], float)
