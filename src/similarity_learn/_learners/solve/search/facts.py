"""All that decides what a search tries: the user's parameters, and a few facts about the data."""

from dataclasses import dataclass
from functools import cached_property

from similarity_learn._learners.solve.closed_form.blend import Blend
from similarity_learn._learners.solve.data.dataset import Dataset
from similarity_learn._learners.solve.data.marginals import Marginals
from similarity_learn._learners.solve.features.kernel_functions import Kernel
from similarity_learn._learners.solve.features.scaling import Standardize
from similarity_learn._learners.solve.features.space import FixedParams
from similarity_learn._shared.arrays import is_sparse


@dataclass(frozen=True)
class Params:
    """A learner's parameters, parsed. None stands for "auto"."""

    fixed: FixedParams
    solvers: tuple[str, ...] = ("blend",)  # the blend alone, or some of the paper's
    reg: float | None = None
    n_components: int | None = None
    blend: Blend | None = None
    n_axes: int | None = None
    keep_unseen: bool = False
    standardize: Standardize | None = None
    refine: bool | None = None
    unseen_classes: bool = False
    kernels: tuple[Kernel, ...] = ()  # to choose from
    gamma: float | None = None
    relevance: int | None = 0
    n_landmarks: int = 0

    @property
    def has_open_blend(self) -> bool:
        """Whether the blend is to be chosen. Only then is anything added to what was asked for."""
        return self.solvers == ("blend",) and self.blend is None

    @property
    def needs_rows(self) -> bool:
        """Whether a solve needs rows, and not only their moments."""
        if self.has_open_blend or self.reg is None or self.refine or len(self.solvers) > 1:
            return True
        return self.n_components is None if self.blend is None else self.blend.needs_rows


class DataFacts:
    """What the search may know of the data. A fact that takes a pass is found when first read."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        self.n_features = data.rows.n_features
        self.n_classes = data.n_strata  # or slices of a target, or chains of similar pairs
        self.has_labels = data.supervision.judges_all_pairs  # classes or numbers, and not pairs
        self.is_continuous = data.supervision.is_continuous
        self.has_groups = data.groups is not None
        self.is_sparse = is_sparse(data.rows.source)
        self.is_stream = data.stream_moments is not None

    @cached_property
    def n_rows(self) -> int:
        """How many different rows there are, or how many the stream behind them had."""
        moments = self._data.stream_moments
        return len(self._data.deduplicate()) if moments is None else moments.n_labeled

    @cached_property
    def has_constant_features(self) -> bool:
        """Whether some feature never varies."""
        return bool((Marginals.of(self._data).variances == 0).any())
