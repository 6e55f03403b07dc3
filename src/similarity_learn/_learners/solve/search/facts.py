"""The inputs that decide a search space: the user's parameters, and a few facts about the data."""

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
    unseen_columns: int | None = None
    constant: bool = False
    standardize: Standardize | None = None
    refine: bool | None = None
    unseen_classes: bool = False
    kernels: tuple[Kernel, ...] = ()  # to choose from
    gamma: float | None = None
    relevance: int | None = 0
    n_landmarks: int = 0

    @property
    def has_auto_blend(self) -> bool:
        """Whether the blend is searched. Only then are scalings, offsets and refining tried too."""
        return self.solvers == ("blend",) and self.blend is None

    @property
    def needs_rows(self) -> bool:
        """Whether a solve needs rows, and not only their moments."""
        if self.has_auto_blend or self.reg is None or self.refine or len(self.solvers) > 1:
            return True
        return self.n_components is None if self.blend is None else self.blend.needs_rows


class DataFacts:
    """The facts that a search space depends on. Those that need a pass over X are lazy."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        self.n_features = data.rows.n_features
        # For a continuous target this counts its bins, and for pairs the connected sets of similar
        # rows.
        self.n_classes = data.n_strata
        self.has_labels = data.supervision.judges_all_pairs  # classes or numbers, and not pairs
        self.is_continuous = data.supervision.is_continuous
        self.has_groups = data.groups is not None
        self.is_sparse = is_sparse(data.rows.source)
        self.is_stream = data.stream_moments is not None

    @cached_property
    def n_rows(self) -> int:
        """The number of distinct rows or, for a stream, of all its labelled rows."""
        moments = self._data.stream_moments
        return len(self._data.deduplicate()) if moments is None else moments.n_labeled

    @cached_property
    def has_constant_features(self) -> bool:
        """Whether some feature never varies."""
        return bool((Marginals.of(self._data).variances == 0).any())

    @cached_property
    def mean_nonzeros(self) -> float:
        """How many features of a distinct row are not zero, on average."""
        rows = self._data.deduplicate().rows
        return float(sum((rows.raw(block) != 0).sum() for block in rows.blocks()) / len(rows))
