"""Correlation similarity measure learning in a kernel's feature space."""

from dataclasses import replace
from typing import Any

from . import _parameters as check
from ._core.arrays import Array
from ._core.dataset import Dataset
from ._correlation import CorrelationLearner
from ._kernel_learner import MAX_SEARCH_ROWS, KernelLearner


class KernelCSML(KernelLearner, CorrelationLearner):
    """Learn a generalised correlation of kernel values: ``CSML`` behind a feature map.

    The inputs that ``components_``, ``mean_`` and ``M_`` act on are a row's kernel values
    against the landmarks. In an exact fit, the landmarks are the training rows.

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
        options = self._options(data, check.number("coef_reg", self.coef_reg))
        features = self._kernel_map(data, options)
        request = self._request(data, options, self._may_standardize())
        plan = self._plan(data, MAX_SEARCH_ROWS, options.seed)
        distinct, target = data.weighted().merge()
        request = replace(request, views=self._views(features, distinct, list(request.views)))
        settings = self._search(request, features, data, plan)
        space, landmarks = self._kernel_space(features, distinct, settings.view)
        self._solve(space, settings)
        if landmarks is distinct.rows:
            self._list_every_row(data.weighted(), target, ["components_"])
