"""Correlation similarity measure learning in a kernel's feature space."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from . import _parameters as check
from ._core.arrays import Array, Matrix
from ._core.dataset import Dataset
from ._core.kernel_map import KernelMap, is_exact
from ._core.moments import Moments
from ._core.rows import Rows
from ._core.search import Request
from ._core.space import Options, Settings, View, scale_of
from ._core.stream import SAMPLE_ROWS, Batch
from ._kernel_learner import MAX_SEARCH_ROWS, KernelLearner
from ._streaming import StreamingLearner
from ._supervision import require_learnable


class KernelCSML(KernelLearner, StreamingLearner):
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
    >>> bool(rho[y == 0][:, y == 0].mean() > 0 > rho[y == 0][:, y == 1].mean())
    True
    """

    _auto_landmarks = 3000

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        kernel: Any = "rbf",
        gamma: float | str = "auto",
        kernel_params: dict[str, Any] | None = None,
        n_landmarks: int | str = "auto",
        landmarks: Any = None,
        solver: str = "auto",
        reg: float | str = "auto",
        coef_reg: float = 0.0,
        blend: Any = "auto",
        standardize: bool | str = "auto",
        graph: Any = "global",
        n_neighbors: Any = None,
        radius: Any = None,
        weights: Any = "binary",
        width: Any = None,
        pca_components: float | None = None,
        center: bool = True,
        class_weight: Any = None,
        unknown_label: Any = None,
        unseen_classes: bool = False,
        cv: Any = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.kernel_params = kernel_params
        self.n_landmarks = n_landmarks
        self.landmarks = landmarks
        self.solver = solver
        self.reg = reg
        self.coef_reg = coef_reg
        self.blend = blend
        self.standardize = standardize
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

    def _fit(self, data: Dataset, labels: Array) -> None:
        features = self._features(data)
        distinct, target = data.weighted().merge()
        settings = self._choose(
            features, self._open_request(features, distinct), data, len(distinct)
        )
        space = self._kernel_space(features, distinct, settings.view)
        self._solve(space, settings)
        if is_exact(space):
            self._list_every_row(data.weighted(), target, ["components_"])
        self._keep(data, labels, space)

    def _features(self, data: Dataset) -> KernelMap:
        return self._kernel_map(data, self._options(data))

    def _options(self, data: Dataset) -> Options:
        return replace(super()._options(data), coef_reg=check.number("coef_reg", self.coef_reg))

    def _open_request(self, features: KernelMap, distinct: Dataset) -> Request:
        request = self._request(distinct, features.options, self._may_standardize())
        return replace(request, views=self._views(features, distinct, list(request.views)))

    def _choose(
        self, features: KernelMap, request: Request, data: Dataset, n_rows: int
    ) -> Settings:
        plan = self._plan(data, MAX_SEARCH_ROWS, features.options.seed)
        settings = self._search(request, features, data, plan)
        if request.reg is not None:
            return settings
        # Rows beyond the landmarks raise the unit of reg. Keep the ridge that was validated.
        validated = max(features.n_landmarks, MAX_SEARCH_ROWS * 4 // 3)
        return settings._replace(reg=settings.reg * min(1, validated / n_rows))

    def _obstacle(self) -> str | None:
        if self._precomputed:
            return "a precomputed kernel has a column for every row; name a kernel"
        return super()._obstacle()

    def _start_stream(self, first: Callable[[int], Batch]) -> None:
        count = check.integer("n_landmarks", self.n_landmarks, least=2, also=["auto", "all"])
        if self.n_landmarks == "all":
            raise ValueError("n_landmarks='all' cannot start a stream. Give a number, or use fit.")
        data = first(max(count or 0, SAMPLE_ROWS)).dataset()
        features, distinct = self._features(data), data.canonical()
        request = self._open_request(features, distinct)
        view, *rivals = request.all_views
        if rivals or view.standardize or features.given is None:
            try:
                require_learnable(data)
                if len(data) < (count or 0):
                    raise ValueError(f"It has {len(data)} rows for {count} landmarks.")
            except ValueError as error:
                raise ValueError(
                    "The first batch must be fit to choose the landmarks and the kernel. Start "
                    f"with a representative sample, or give landmarks and gamma. {error}"
                ) from error
            view = self._choose(features, request, data, len(distinct)).view if rivals else view
        scale = scale_of(distinct, view.standardize)
        self._set_inputs(features, features.landmarks(distinct), scale, view.gamma)
        self.landmark_indices_ = None

    def _continue_stream(self) -> None:
        self._require_unchanged()

    def _stream_inputs(self) -> tuple[Callable[[Matrix], Rows], int]:
        return self._input_map(), len(self._landmark_rows())

    def _solve_summary(self, data: Dataset, moments: Moments | None) -> None:
        landmarks, view = self._landmark_rows(), View(self.scale_ is not None, self.gamma_)
        features = KernelMap(self._options(data), self._kernel, len(landmarks), landmarks)
        request = self._request(data, features.options, may_standardize=False)
        request = replace(request, views={view.standardize: [view]})
        settings = self._choose(
            features, request, data, moments.n_labeled if moments else len(data)
        )
        space = features.space(data, landmarks, self.scale_, self.gamma_, moments)
        self._solve(self._warned(space), settings)
