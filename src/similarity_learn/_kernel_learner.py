"""What ``KernelCSML`` and ``IEMMetricLearner`` share: kernels and landmarks."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from . import _parameters as check
from ._core.arrays import Array, Matrix, same_rows
from ._core.dataset import Dataset
from ._core.kernel_map import KernelMap
from ._core.kernels import NAMES, PARAMETERS, WITH_GAMMA, Kernel
from ._core.memory import require_memory
from ._core.rows import Rows
from ._core.space import Options, Space, View, scale_of
from ._inputs import check_rows
from ._learner import Learner
from ._warnings import warn, warn_unused

MAX_SEARCH_ROWS = 1000  # that one fold trains on
SQUARE_MATRICES = 9  # held at the peak of a fit


class KernelLearner(Learner):
    """A learner whose inputs are the kernel values of a row against the landmarks."""

    kernel: Any
    gamma: Any
    kernel_params: Any
    n_landmarks: Any
    landmarks: Any
    standardize: Any
    _auto_landmarks: int

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def _dataset(self, X: Any, y: Any, reset: bool, **supervision: Any) -> tuple[Dataset, Array]:
        data, labels = super()._dataset(X, y, reset, **supervision)
        if self._precomputed and len(data) != data.rows.width:
            raise ValueError(
                "A precomputed kernel must be a square matrix of the training rows against "
                f"themselves; got shape {data.rows.source.shape}."
            )
        return replace(data, precomputed=self._precomputed), labels

    def _checked_kernel(self) -> Kernel:
        name = check.choice("kernel", self.kernel, NAMES, or_callable=True)
        params = {} if self.kernel_params is None else self.kernel_params
        allowed = [] if callable(name) else list(PARAMETERS.get(name, {}))
        if not isinstance(params, Mapping) or not (callable(name) or set(params) <= set(allowed)):
            raise ValueError(
                f"kernel_params must be a dict with keys among {allowed} for kernel={name!r}; "
                f"got {params!r}. gamma is a parameter of its own."
            )
        for key in allowed:
            if not isinstance(params.get(key, 0), Real):
                raise ValueError(f"kernel_params[{key!r}] must be a number; got {params[key]!r}.")
        if name not in WITH_GAMMA and not check.is_auto(self.gamma):
            warn_unused("gamma", f"kernel={name!r} takes none")
        if self._precomputed and check.flag("standardize", self.standardize, also=["auto"]):
            raise ValueError("A precomputed kernel has no features to standardize. Unset that.")
        return Kernel(name, dict(params))

    def _kernel_map(self, data: Dataset, options: Options) -> KernelMap:
        count = check.integer("n_landmarks", self.n_landmarks, least=2, also=["auto", "all"])
        given = None
        if self.landmarks is not None:
            if self._precomputed or not check.is_auto(self.n_landmarks):
                raise ValueError(
                    "landmarks goes with neither n_landmarks nor a precomputed kernel. Unset one."
                )
            given = Rows(check_rows(self.landmarks))
            if given.width != data.rows.width:
                raise ValueError(
                    f"landmarks has {given.width} features and X has {data.rows.width}; "
                    "they must be rows of the same kind."
                )
            self._require_landmark_names()
            count = len(given)
        elif count is None:
            count = self._auto_landmarks if self.n_landmarks == "auto" else len(data)
        size = count if given else min(count, len(data))
        cure = "Use fewer landmarks, such as n_landmarks=4000."
        require_memory(SQUARE_MATRICES * size**2, f"A kernel over {size:,} rows", cure)
        return KernelMap(options, self._checked_kernel(), count, given)

    def _require_landmark_names(self) -> None:
        names, columns = vars(self).get("feature_names_in_"), getattr(self.landmarks, "columns", [])
        named = any(isinstance(column, str) for column in columns)
        if names is not None and named and list(columns) != list(names):
            raise ValueError("landmarks and X differ in their columns. Use landmarks[X.columns].")

    def _may_standardize(self) -> bool:
        """Whether rescaling the features is a free choice: a given gamma refers to X as it is."""
        return self.kernel in ("rbf", "laplacian", "linear") and check.is_auto(self.gamma)

    def _views(
        self, features: KernelMap, data: Dataset, scalings: list[bool]
    ) -> dict[bool, list[View]]:
        gamma = check.number("gamma", self.gamma, positive=True, also=["auto"])
        if features.kernel.name not in WITH_GAMMA:
            return {scaling: [View(scaling)] for scaling in scalings}
        return {
            scaling: [
                View(scaling, g) for g in ([gamma] if gamma else features.gammas(data, scaling))
            ]
            for scaling in scalings
        }

    def _kernel_space(self, features: KernelMap, data: Dataset, view: View) -> Space:
        """Fit the space on canonical data, and set the attributes that define the inputs."""
        landmarks, scale = features.landmarks(data), scale_of(data, view.standardize)
        self._set_inputs(features, landmarks, scale, view.gamma)
        return self._warned(features.space(data, landmarks, scale, view.gamma))

    def _set_inputs(
        self, features: KernelMap, landmarks: Rows, scale: Array | None, gamma: float | None
    ) -> None:
        self._kernel, self.gamma_, self.scale_ = features.kernel, gamma, scale
        self._asked_landmarks = self.n_landmarks
        self.landmark_indices_ = None if landmarks is features.given else landmarks.positions
        self.landmarks_ = None if self._precomputed else landmarks.raw().copy()

    @staticmethod
    def _warned(space: Space) -> Space:
        if space.basis.indefinite:
            warn(
                "The kernel is indefinite: it has negative eigenvalues, and only its positive part "
                "is used. A positive definite kernel, such as 'rbf', avoids this.",
            )
        return space

    def _list_every_row(self, data: Dataset, target: Array, coefficients: Iterable[str]) -> None:
        """Restate an exact fit over the rows as they were given; copies share their coefficient."""
        shares = data.weights / np.bincount(target, data.weights)[target]
        for name in coefficients:
            setattr(self, name, getattr(self, name).take(target, axis=1) * shares)
        self.mean_ = self.mean_[target]
        self.landmark_indices_ = data.rows.positions
        self.landmarks_ = None if self._precomputed else data.rows.raw().copy()

    def _require_unchanged(self, **changes: bool) -> None:
        """Refuse to continue a fit under parameters that contradict its inputs."""
        kept = self._landmark_rows()
        given = None if self.landmarks is None else check_rows(self.landmarks)
        changes |= {
            "kernel": self._checked_kernel() != self._kernel,
            "gamma": self.gamma_ is not None and self.gamma not in ("auto", self.gamma_),
            "standardize": self.standardize not in ("auto", self.scale_ is not None),
            "n_landmarks": self.n_landmarks not in ("auto", self._asked_landmarks),
            "landmarks": given is not None and not same_rows(given, kept.source),
        }
        if changed := [name for name, differs in changes.items() if differs]:
            raise ValueError(
                f"{changed[0]} has changed since the fit that this call continues. Set it back, "
                "or fit a clone."
            )

    def _landmark_rows(self) -> Rows:
        if self.landmarks_ is None:  # only the column numbers of a precomputed kernel matter
            return Rows(np.empty((0, 0)), self.landmark_indices_)
        return Rows(self.landmarks_)

    def _inputs(self, X: Matrix) -> Rows:
        return self._input_map()(X)

    def _input_map(self) -> Callable[[Matrix], Rows]:
        return partial(
            _kernel_values, self._kernel, self._landmark_rows(), self.scale_, self.gamma_
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._precomputed
        return tags


def _kernel_values(
    kernel: Kernel, landmarks: Rows, scale: Array | None, gamma: float | None, X: Matrix
) -> Rows:
    return kernel.features(Rows(X), landmarks, scale, gamma)
