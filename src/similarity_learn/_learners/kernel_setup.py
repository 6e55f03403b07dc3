"""The parameters and the fitted attributes that ``KernelCSML`` and ``IEMMetricLearner`` share."""

from collections.abc import Mapping
from numbers import Real
from typing import Protocol

from .._data.dataset import Dataset
from .._features.kernel import KernelMap
from .._features.kernel_functions import NAMES, PARAMETERS, WITH_GAMMA, FittedKernel, Kernel
from .._features.space import FixedParams
from .._typing import Auto, KernelLike, LandmarkCount, MatrixLike, StandardizeLike
from .._utils.arrays import same_rows
from .._utils.memory import require_memory
from .._utils.reporting import warn_unused
from .._utils.rows import Rows
from .._validation import params as check
from .._validation.inputs import check_rows, column_names

# A sharp kernel and a smooth one. The first cares less about gamma, so the earlier stages use it.
AUTO_KERNELS = (Kernel("exponential"), Kernel("rbf"))
SQUARE_MATRICES = 9  # of the landmarks' size, held at the peak of a fit


class KernelParams(Protocol):
    """A learner with a kernel's parameters."""

    kernel: KernelLike
    gamma: float | Auto
    kernel_params: Mapping[str, object] | None
    n_landmarks: LandmarkCount
    landmarks: MatrixLike | None
    standardize: StandardizeLike


def check_kernels(learner: KernelParams) -> tuple[Kernel, ...]:
    """Parse ``kernel`` and ``kernel_params`` into the kernels to choose from."""
    name = check.choice_or_callable("kernel", learner.kernel, ("auto", *NAMES))
    params = {} if learner.kernel_params is None else learner.kernel_params
    allowed = [] if callable(name) else list(PARAMETERS.get(name, {}))
    if not isinstance(params, Mapping) or not (callable(name) or set(params) <= set(allowed)):
        raise ValueError(
            f"kernel_params must be a dict with keys among {allowed} for kernel={name!r}; "
            f"got {params!r}. gamma is a parameter of its own."
        )
    for key in allowed:
        if not isinstance(params.get(key, 0), Real):
            raise ValueError(f"kernel_params[{key!r}] must be a number; got {params[key]!r}.")
    if name not in ("auto", *WITH_GAMMA) and not check.is_auto(learner.gamma):
        warn_unused("gamma", f"kernel={name!r} takes none")
    if name == "precomputed" and check.standardize(learner.standardize):
        raise ValueError("A precomputed kernel has no features to standardize. Unset that.")
    return AUTO_KERNELS if name == "auto" else (Kernel(name, dict(params)),)


def check_landmark_count(learner: KernelParams) -> int | None:
    """Parse ``n_landmarks``; None stands for "auto" and "all"."""
    return check.integer("n_landmarks", learner.n_landmarks, least=2, also=["auto", "all"])


def check_kernel_map(
    learner: KernelParams,
    data: Dataset,
    fixed: FixedParams,
    auto_landmarks: int,
    relevance: int | None = 0,
) -> KernelMap:
    """Parse all of the kernel's parameters. ``auto_landmarks`` is what "auto" stands for."""
    n_landmarks = check_landmark_count(learner)
    given = _check_landmarks(learner, data)
    if given is not None:
        n_landmarks = len(given)
    elif n_landmarks is None:
        n_landmarks = auto_landmarks if learner.n_landmarks == "auto" else len(data)
    size = n_landmarks if given else min(n_landmarks, len(data))
    cure = "Use fewer landmarks, such as n_landmarks=4000."
    require_memory(SQUARE_MATRICES * size**2, f"A kernel over {size:,} rows", cure)
    kernels = check_kernels(learner)
    gamma = check.number("gamma", learner.gamma, positive=True, also=["auto"])
    return KernelMap(fixed, kernels, gamma, relevance, n_landmarks, learner.n_landmarks, given)


def _check_landmarks(learner: KernelParams, data: Dataset) -> Rows | None:
    """Parse ``landmarks``."""
    if learner.landmarks is None:
        return None
    if data.precomputed or not check.is_auto(learner.n_landmarks):
        raise ValueError(
            "landmarks goes with neither n_landmarks nor a precomputed kernel. Unset one."
        )
    given = Rows(check_rows(learner.landmarks))
    if given.n_features != data.rows.n_features:
        raise ValueError(
            f"landmarks has {given.n_features} features and X has {data.rows.n_features}; "
            "they must be rows of the same kind."
        )
    names = getattr(learner, "feature_names_in_", None)
    columns = column_names(learner.landmarks) or []
    is_named = any(isinstance(column, str) for column in columns)
    if names is not None and is_named and columns != list(names):
        raise ValueError("landmarks and X differ in their columns. Use landmarks[X.columns].")
    return given


def require_unchanged(learner: KernelParams, fitted: FittedKernel, **has_changed: bool) -> None:
    """Refuse to continue a fit under parameters that contradict its kernel."""
    given = None if learner.landmarks is None else check_rows(learner.landmarks)
    has_changed |= {
        "kernel": fitted.kernel not in check_kernels(learner),
        "gamma": fitted.gamma is not None and learner.gamma not in ("auto", fitted.gamma),
        "standardize": learner.standardize not in ("auto", fitted.standardize),
        "n_landmarks": learner.n_landmarks not in ("auto", fitted.n_landmarks_param),
        "landmarks": given is not None and not same_rows(given, fitted.landmark_rows.source),
    }
    if changed := [name for name, differs in has_changed.items() if differs]:
        raise ValueError(
            f"{changed[0]} has changed since the fit that this call continues. Set it back, "
            "or fit a clone."
        )


def kernel_attributes(fitted: FittedKernel | None) -> dict[str, object]:
    """Return a fitted kernel, and the public attributes that show its parts."""
    assert fitted is not None
    return {
        "_kernel": fitted,
        "kernel_": fitted.kernel.name,
        "gamma_": fitted.gamma,
        "scale_": fitted.feature_scale,
        "landmarks_": fitted.landmarks,
        "landmark_indices_": fitted.landmark_indices,
    }
