"""Correlation similarity measure learning in a kernel's feature space."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace

from .._closed_form.problem import Solution
from .._data.dataset import Dataset
from .._data.stream import SAMPLE_ROWS
from .._features.kernel import KernelMap
from .._features.space import FixedParams, Space
from .._search.candidates import kernel_reg_factor, with_sketch
from .._search.folds import BY_KERNEL_COSINE, MAX_KERNEL_FOLD_ROWS
from .._search.search import Config, Search
from .._typing import (
    Auto,
    BlendLike,
    ClassWeight,
    CVLike,
    EdgeWeights,
    ForEachGraph,
    GraphKind,
    KernelLike,
    LandmarkCount,
    MatrixLike,
    RandomStateLike,
    Solver,
    StandardizeLike,
    TargetType,
)
from .._utils.arrays import Array, Matrix
from .._validation import params as check
from .._validation.supervision import require_learnable
from . import kernel_setup
from .base import Report
from .closed_form import ClosedFormLearner

AUTO_LANDMARKS = 3000  # whose eigendecomposition takes a few seconds


class KernelCSML(ClosedFormLearner):
    """Learn a generalised correlation of kernel values: ``CSML`` behind a feature map.

    The inputs that ``components_``, ``mean_`` and ``M_`` act on are a row's kernel values
    against the landmarks. In an exact fit, the landmarks are the training rows.

    ``partial_fit`` keeps the landmarks, ``gamma_`` and ``scale_`` of an earlier ``fit``. Without
    one, its first batch fixes those that are not given, and must then be representative.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        Output columns.
    kernel : str or callable, default="rbf"
        A name from scikit-learn's ``pairwise_kernels``, or ``"precomputed"``. A callable takes
        two matrices and returns their kernel matrix or, much more slowly, takes two rows.
    gamma : float or "auto", default="auto"
        As in scikit-learn's kernels. ``"auto"`` validates five values, from 0.03 to 6 over the
        rows' mean squared distance.
    kernel_params : dict, default=None
        ``"degree"`` and ``"coef0"`` where the kernel has them, or a callable's keywords.
    n_landmarks : int, "auto" or "all", default="auto"
        How many training rows the kernel refers to. ``"all"`` is an exact fit, as is any number
        that covers all distinct rows. ``"auto"`` means 3,000.
    landmarks : array-like of shape (n_landmarks, n_features), default=None
        Rows to refer to, instead of a draw from the training rows.
    coef_reg : float, default=0.0
        The paper's μ (Eq. 41), an absolute ridge on the coefficients. For the paper's solvers.
    standardize : bool or "auto", default="auto"
        Whether to even out the features' spread within classes before the kernel. ``"auto"``
        tries both when the blend is searched on the default graphs with the RBF, Laplacian or
        linear kernel and no given ``gamma``. It is False otherwise.
    solver, reg, blend, pca_components, center
        As in ``CSML``, in the kernel's feature space.
    graph, n_neighbors, radius, weights, width
        As in ``CSML``. Distances are those between the rows, or those that a precomputed
        kernel implies.
    class_weight, unknown_label, unseen_classes, cv, random_state, verbose
        As in ``CSML``.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_landmarks)
        The paper's αᵀ.
    mean_ : ndarray of shape (n_landmarks,)
    M_, M : ndarray of shape (n_landmarks, n_landmarks)
    landmarks_ : array of shape (n_landmarks, n_features)
        None for a precomputed kernel.
    landmark_indices_ : ndarray of shape (n_landmarks,)
        The landmarks' row numbers in the training data; None if they were given.
    gamma_ : float or None
    scale_ : ndarray of shape (n_features,) or None
        If not None, the kernel compares ``X * scale_`` with ``landmarks_ * scale_``.
    n_components_, eigenvalues_, chosen_params_, search_results_, n_features_in_, feature_names_in_
        As in ``CSML``.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> from similarity_learn import KernelCSML
    >>> X, y = make_circles(100, noise=0.05, factor=0.5, random_state=0)
    >>> rho = KernelCSML().fit(X, y).similarity(X)
    >>> bool(rho[y == 0][:, y == 0].mean() > rho[y == 0][:, y == 1].mean())
    True
    """

    kernel_: KernelLike
    gamma_: float | None
    scale_: Array | None
    landmarks_: Matrix | None
    landmark_indices_: Array | None

    def __init__(
        self,
        n_components: int | Auto = "auto",
        *,
        target_type: TargetType = "classes",
        kernel: KernelLike = "rbf",
        gamma: float | Auto = "auto",
        kernel_params: Mapping[str, object] | None = None,
        relevance: int | Auto = "auto",
        n_landmarks: LandmarkCount = "auto",
        landmarks: MatrixLike | None = None,
        solver: Solver = "auto",
        reg: float | Auto = "auto",
        coef_reg: float = 0.0,
        blend: BlendLike = "auto",
        standardize: StandardizeLike = "auto",
        refine: bool | Auto = "auto",
        graph: ForEachGraph[GraphKind] = "global",
        n_neighbors: ForEachGraph[int | None] = None,
        radius: ForEachGraph[float | None] = None,
        weights: ForEachGraph[EdgeWeights] = "binary",
        width: ForEachGraph[float | None] = None,
        pca_components: float | None = None,
        center: bool = True,
        class_weight: ClassWeight = None,
        unknown_label: Hashable = None,
        unseen_classes: bool = False,
        cv: CVLike = None,
        random_state: RandomStateLike = 0,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.target_type = target_type
        self.kernel = kernel
        self.gamma = gamma
        self.kernel_params = kernel_params
        self.relevance = relevance
        self.n_landmarks = n_landmarks
        self.landmarks = landmarks
        self.solver = solver
        self.reg = reg
        self.coef_reg = coef_reg
        self.blend = blend
        self.standardize = standardize
        self.refine = refine
        self.graph = graph
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.weights = weights
        self.width = width
        self.pca_components = pca_components
        self.center = center
        self.class_weight = class_weight
        self.unknown_label = unknown_label
        self.unseen_classes = unseen_classes
        self.cv = cv
        self.random_state = random_state
        self.verbose = verbose

    def _check_params(self, data: Dataset, continues: bool) -> Config:
        fixed = self._check_fixed_params(data)
        relevance = self._check_relevance()
        feature_map = kernel_setup.check_kernel_map(self, data, fixed, AUTO_LANDMARKS, relevance)
        if continues and self._kernel is not None:
            feature_map = feature_map.continuing(self._kernel)
        search_space = self._check_search_space(data, feature_map, fixed)
        if search_space.scalings == (False,):  # the features are to stay as they are
            feature_map = replace(feature_map, relevance=relevance or 0)
        search_space = with_sketch(search_space, feature_map, data)
        if search_space.reg is None:
            reg_factor = kernel_reg_factor(data, feature_map.n_landmarks)
            search_space = replace(search_space, reg_factor=reg_factor)
        cv = self._check_cv(data, MAX_KERNEL_FOLD_ROWS, fixed.seed, BY_KERNEL_COSINE)
        return Config(feature_map, search_space, cv)

    def _check_relevance(self) -> int | None:
        """Parse ``relevance``; None stands for "auto"."""
        rounds = check.integer("relevance", self.relevance, least=0, also=["auto"])
        if rounds and self._is_precomputed():
            raise ValueError("A precomputed kernel has no features to weigh. Unset relevance.")
        return rounds

    def _check_fixed_params(self, data: Dataset) -> FixedParams:
        fixed = super()._check_fixed_params(data)
        return replace(fixed, coef_reg=check.number("coef_reg", self.coef_reg))

    def _publish(
        self, data: Dataset, space: Space, solution: Solution, report: Report, continues: bool
    ) -> None:
        vars(self).update(kernel_setup.kernel_attributes(space.kernel))
        super()._publish(data, space, solution, report, continues)

    def _begin_stream(self, first_rows: Callable[[int], Dataset]) -> None:
        """Fit the kernel on the first rows. They must be representative of what is not given."""
        n_landmarks = kernel_setup.check_landmark_count(self) or 0
        if self.n_landmarks == "all":
            raise ValueError("n_landmarks='all' cannot start a stream. Give a number, or use fit.")
        data = first_rows(max(n_landmarks, SAMPLE_ROWS))
        config = self._check_params(data, continues=False)
        assert isinstance(config.feature_map, KernelMap)
        if config.search_space.scalings != (False,) or config.feature_map.needs_rows:
            _require_representative(data, n_landmarks)
        features = Search(config, data).choose_features()
        kernel = replace(config.feature_map.fit_kernel(data, features), landmark_indices=None)
        vars(self).update(kernel_setup.kernel_attributes(kernel))

    def _require_same_inputs(self) -> None:
        assert self._kernel is not None
        is_changed = self.relevance not in ("auto", self._kernel.relevance)
        kernel_setup.require_unchanged(self, self._kernel, relevance=is_changed)


def _require_representative(first_batch: Dataset, n_landmarks: int) -> None:
    """Refuse a first batch that cannot fix the kernel."""
    try:
        require_learnable(first_batch)
        if len(first_batch) < n_landmarks:
            raise ValueError(f"It has {len(first_batch)} rows for {n_landmarks} landmarks.")
    except ValueError as error:
        raise ValueError(
            "The first batch must be fit to choose the landmarks and the kernel. Start "
            f"with a representative sample, or give landmarks and gamma. {error}"
        ) from error
