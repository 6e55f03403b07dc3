"""Correlation similarity measure learning on the rows as given."""

from collections.abc import Hashable
from dataclasses import replace

from .._closed_form.problem import Solution
from .._data.dataset import Dataset
from .._features import unseen
from .._features.linear import LinearMap
from .._features.space import Space
from .._search.candidates import SearchSpace, with_unseen
from .._search.folds import BY_COSINE, linear_fold_rows
from .._search.search import Config
from .._typing import (
    Auto,
    BlendLike,
    ClassWeight,
    CVLike,
    EdgeWeights,
    ForEachGraph,
    GraphKind,
    RandomStateLike,
    Solver,
    StandardizeLike,
    TargetType,
)
from .._utils.memory import require_memory
from .._utils.reporting import warn
from .base import Report
from .closed_form import ClosedFormLearner

MAP_COPIES = 4  # of the components, held at the peak of a fit
MAX_UNSEEN_SHARE = 0.25  # of a new row's variance that may be dropped without a warning


class CSML(ClosedFormLearner):
    """Learn a generalised correlation ρ(x, z) = xᵀMz / √(xᵀMx · zᵀMz) in closed form.

    ρ is the cosine of ``transform``'s rows. Settings left at ``"auto"`` are chosen by
    validation inside ``fit``. A solver of the paper (Chen et al., 2014) with numbers for
    ``n_components`` and ``reg`` runs that algorithm and nothing else.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        Output columns. At the same settings, a narrower blend is the leading columns of a wider.
    solver : {"auto", "blend", "orthogonal", "ratio_trace"}, default="auto"
        ``"orthogonal"`` is the paper's Algorithm 1 and ``"ratio_trace"`` its Eq. 43.
        ``"blend"`` mixes a discriminant metric, a whitened one and the identity.
    reg : float or "auto", default="auto"
        Ridge, in units of the mean non-zero eigenvalue of XᵀX. The paper has 0.
    blend : dict or "auto", default="auto"
        The blend's weights ``"discriminant"`` (1 if left out), ``"whitened"`` (0) and
        ``"identity"`` (0); ``"flat"`` (False), to weight the discriminant's directions equally;
        and ``"n_neighbors"`` (None), a number of same-class neighbours to whiten along instead
        of the intrinsic graph. An error with the paper's solvers.
    standardize : bool or "auto", default="auto"
        Whether to even out the features' spread within classes first. ``"auto"`` tries both
        when the blend is searched on the default graphs, and is False otherwise.
    graph : {"global", "knn", "epsilon"}, default="global"
        Which rows of the same class the intrinsic graph joins, and which rows of different
        classes the penalty graph joins. This and the next four parameters take one value
        or an (intrinsic, penalty) pair.
    n_neighbors : int, default=None
        For ``"knn"``; None means 5. Two rows are joined if either chooses the other.
    radius : float, default=None
        For ``"epsilon"``; None means the median distance to the five nearest permitted rows.
    weights : {"binary", "gaussian"} or callable, default="binary"
        An edge weighs 1, or exp(-‖x - z‖² / width), or what the callable returns for an array
        of squared distances.
    width : float, default=None
        For ``"gaussian"``; None means the mean squared length of the graph's edges.
    pca_components : int or float, default=None
        Keep at most this many principal axes, or those that hold this share of the variance.
        None keeps all up to the numerical rank.
    center : bool, default=True
        Whether to subtract the training mean.
    class_weight : dict or "balanced", default=None
        Multiplies ``sample_weight``. Without it, a class counts by the square of its size.
    unknown_label : label, default=None
        Rows with this label, which may be NaN, shape the centring and PCA and have no edges.
    unseen_classes : bool, default=False
        Validate on held-out classes, for a model that will meet classes it never saw.
    cv : int, splitter or list of splits, default=None
        Folds of the search. None takes four, repeated on small data and cut short on large.
    random_state : int, RandomState or None, default=0
        Seeds folds and samples.
    verbose : bool, default=False
        Show progress bars, which need tqdm.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
    mean_ : ndarray of shape (n_features,)
        Zero if ``center=False``.
    M_, M : ndarray of shape (n_features, n_features)
        ``components_.T @ components_``, built on each access.
    n_components_ : int
    eigenvalues_ : ndarray of shape (n_components_,)
        For the paper's solvers, each direction's λ, which is Eq. 24 at ``reg=0``. For the blend,
        each column's variance.
    chosen_params_ : dict
        Setting these on a clone refits the same model without a search.
    search_results_ : dict of lists
        Each candidate's ``"stage"``, ``"params"``, mean ``"score"`` and ``"n_folds"``.
        The lists are empty if nothing was validated.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had string column names.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from similarity_learn import CSML
    >>> X, y = load_wine(return_X_y=True)
    >>> model = CSML().fit(X, y)
    >>> same, other = model.pair_similarity(X[[0, 0]], X[[1, 150]])
    >>> bool(same > other)
    True
    """

    def __init__(
        self,
        n_components: int | Auto = "auto",
        *,
        target_type: TargetType = "classes",
        solver: Solver = "auto",
        reg: float | Auto = "auto",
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
        self.solver = solver
        self.reg = reg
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
        feature_map = LinearMap.for_data(data, fixed)
        search_space = self._check_search_space(data, feature_map, fixed)
        if search_space.n_axes is not None:
            raise ValueError("blend['n_axes'] is for kernels. Use pca_components.")
        max_train = linear_fold_rows(data, feature_map.approximate)
        cv = self._check_cv(data, max_train, fixed.seed, BY_COSINE)
        if search_space.searches_blend and data.n_distinct < data.rows.n_features:
            # Each class then has a direction of its own, and an offset only makes hubs.
            search_space = replace(search_space, offsets=search_space.offsets[:1])
        if fixed.pca_components is None:
            search_space = with_unseen(search_space, data, self._meets_new_rows(data))
        _require_memory(data, search_space)
        return Config(feature_map, search_space, cv)

    def _meets_new_rows(self, data: Dataset) -> bool:
        """Whether new rows will be compared with each other, and not with the training rows."""
        return bool(self.unseen_classes) or not data.supervision.judges_all_pairs

    def _publish(
        self, data: Dataset, space: Space, solution: Solution, report: Report, continues: bool
    ) -> None:
        super()._publish(data, space, solution, report, continues)
        is_open = self.blend == "auto" and self.solver in ("auto", "blend")
        is_too_wide = data.rows.n_features > unseen.MAX_FEATURES
        is_exact = not LinearMap.for_data(data, space.fixed).approximate
        if is_open and is_too_wide and is_exact and self._meets_new_rows(data):
            _warn_of_unseen(space)


def _require_memory(data: Dataset, search_space: SearchSpace) -> None:
    """Refuse a map that cannot be held."""
    n_features = data.rows.n_features
    most = n_features if search_space.keep_unseen else min(len(data), n_features)
    n_components = min(search_space.n_components or (most if search_space.keep_unseen else 2), most)
    what = f"A map from {n_features:,} features to {n_components:,} components"
    cure = "Lower n_components, or hash to fewer features."
    require_memory(MAP_COPIES * n_components * n_features, what, cure)


def _warn_of_unseen(space: Space) -> None:
    """Warn if the map drops much of what new rows hold."""
    if (share := unseen.unseen_share(space)) > MAX_UNSEEN_SHARE:
        warn(
            f"About {min(share, 1):.0%} of a new row lies in directions that the training rows "
            f"do not span, and with more than {unseen.MAX_FEATURES:,} features those are dropped. "
            "New rows may compare worse than without learning. Add rows, or reduce the features."
        )
