"""Information energy metric learning."""

from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array
from sklearn.utils.extmath import row_norms

from . import _parameters as check
from ._core.arrays import Array, squared_distances
from ._core.blend import Blend
from ._core.dataset import UNKNOWN, Dataset
from ._core.energy import potential, row_energies, row_forces
from ._core.folds import make_folds
from ._core.kernel_map import KernelMap, is_exact
from ._core.memory import require_memory
from ._core.neighborhoods import Neighbors, query_field, require_field_memory, training_field
from ._core.optimizer import Objective, Outcome, Schedule
from ._core.rows import Rows
from ._core.search import Request
from ._core.solvers import signs
from ._core.space import Options, Settings, Space, too_wide
from ._core.starts import MAX_AUTO_COLUMNS, TETHERS, Start, race_tethers, unlabelled_columns
from ._inputs import output_dtype
from ._kernel_learner import MAX_SEARCH_ROWS, SQUARE_MATRICES, KernelLearner
from ._labels import encode_labels
from ._warnings import warn

INITS = ("discriminant", "pca", "random")


class IEMMetricLearner(KernelLearner):
    """Learn a kernel embedding in which classes separate, even in few dimensions.

    It maximises the information energy of Liu et al. (2012): each row attracts its nearest rows
    of the same class and repels those of other classes through the potential
    G = exp(-‖y - y'‖² / width). Compare ``transform``'s rows by Euclidean distance.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        Output columns. ``"auto"`` takes those of the discriminant start, or for the other named
        starts 48 more than there are classes; at most 256.
    n_neighbors : (int, int), int or "all", default=(3, 3)
        A pair counts the similar and the dissimilar neighbours. One number takes that many
        nearest rows of any class, the paper's k_total. ``"all"`` with ``mu=0.5`` is Torkkola's
        quadratic mutual information (MMI), whose time is quadratic in the rows. Otherwise, on
        more than 3,000 rows, ``fit`` seeks the neighbours in a new sample of 3,000 each round.
    mu : float, default=0.4
        The share, from 0 to 1, of pushing against pulling (Eq. 9).
    width : float, default=None
        The 2σ² of the potential. None takes 0.75 d / (d + 4) of the start's total variance,
        which is 1 for a named ``init``.
    tether : float or "auto", default="auto"
        Penalty on moving away from the start, which prevents overfitting. The paper has none.
        ``"auto"`` is 0.1. It validates 10 too if the blend is searched on at most 1,000 rows and
        ``n_components`` is not below the number of classes.
    init : {"discriminant", "pca", "random"} or array-like, default="discriminant"
        The start: the blend of ``KernelCSML``, kernel PCA, random directions, or components
        of shape (n_components, n_landmarks).
    reg, blend
        The settings of the discriminant start, as in ``CSML``.
    max_iter : int, default=1000
        L-BFGS iterations in all. Neighbours are found anew every ten, and the best of these
        rounds is kept. 0 returns the start.
    tol : float, default=1e-3
        Stop when ten iterations gain no more than this share of the energy's range. The fit also
        stops when ten rounds in a row are no better, by as much, than the best.
    warm_start : bool, default=False
        Continue from the fitted model, with its kernel, landmarks, start and width. The settings
        that chose those have no further effect.
    kernel, gamma, kernel_params, landmarks, standardize
        As in ``KernelCSML``. What is ``"auto"`` is validated on the discriminant start.
    n_landmarks : int, "auto" or "all", default="auto"
        As in ``KernelCSML``; ``"auto"`` means 2,000.
    class_weight, unknown_label, unseen_classes, cv, random_state, verbose
        As in ``CSML``.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_landmarks)
        The paper's L.
    width_ : float
    alpha_ : ndarray of shape (n_samples,)
        Each training row's class weight (Eq. 7), clipped to 1 unless ``n_neighbors="all"``.
    energies_ : ndarray of shape (n_samples, 2)
        Each training row's similar and dissimilar energy (Eqs. 4 and 5), from the neighbours
        that one more round would find.
    objective_history_ : ndarray of shape (n_iter_,)
        The energy over its range, less the tether. It rises within each ten iterations, and may
        drop when new neighbours are found.
    n_iter_ : int
    mean_, M_, M, landmarks_, landmark_indices_, gamma_, scale_
        As in ``KernelCSML``.
    n_components_, chosen_params_, search_results_, n_features_in_, feature_names_in_
        As in ``CSML``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from similarity_learn import IEMMetricLearner
    >>> X, y = load_iris(return_X_y=True)
    >>> IEMMetricLearner(n_components=2).fit_transform(X, y).shape
    (150, 2)
    """

    _auto_landmarks = 2000
    _start: Array
    _objective: Objective
    width_: float

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        n_neighbors: Any = (3, 3),
        mu: float = 0.4,
        width: float | None = None,
        tether: float | str = "auto",
        init: Any = "discriminant",
        reg: float | str = "auto",
        blend: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-3,
        warm_start: bool = False,
        kernel: Any = "rbf",
        gamma: float | str = "auto",
        kernel_params: dict[str, Any] | None = None,
        n_landmarks: int | str = "auto",
        landmarks: Any = None,
        standardize: bool | str = "auto",
        class_weight: Any = None,
        unknown_label: Any = None,
        unseen_classes: bool = False,
        cv: Any = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.mu = mu
        self.width = width
        self.tether = tether
        self.init = init
        self.reg = reg
        self.blend = blend
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.kernel = kernel
        self.gamma = gamma
        self.kernel_params = kernel_params
        self.n_landmarks = n_landmarks
        self.landmarks = landmarks
        self.standardize = standardize
        self.class_weight = class_weight
        self.unknown_label = unknown_label
        self.unseen_classes = unseen_classes
        self.cv = cv
        self.random_state = random_state
        self.verbose = verbose

    def _continues(self) -> bool:
        return bool(check.flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__())

    def _fit(self, data: Dataset, labels: Array) -> None:
        schedule = Schedule(
            check.integer("max_iter", self.max_iter, least=0),
            check.number("tol", self.tol),
            check.seed(self.random_state),
        )
        objective = Objective(  # a width or a tether of None is settled below
            _checked_neighbors(self.n_neighbors, data),
            check.number("mu", self.mu, most=1),
            check.number("width", self.width, positive=True, also=[None]),
            check.number("tether", self.tether, also=["auto"]),
        )
        features = self._kernel_map(data, Options(seed=schedule.seed))
        _require_room(len(data), min(features.n_landmarks, len(data)))
        distinct, target = data.weighted().merge()
        require_field_memory(distinct, objective.neighbors)
        request = self._request(features, distinct)
        plan = self._plan(data, MAX_SEARCH_ROWS, schedule.seed, euclidean=True)
        if warm := self._continues():
            start, tether = self._warm_start(features, distinct), self._objective.tether
        else:
            settings = self._search(request, features, data, plan)
            start, settings = self._fresh_start(features, settings, distinct, target)
            self.chosen_params_ = self._as_params(settings)
            folds = make_folds(data, plan) if self._validates_tether(distinct) else []
            ranked = race_tethers(features, folds, settings, objective, schedule) if folds else []
            self._record("tether", ranked, lambda value: self.chosen_params_ | {"tether": value})
            tether = ranked[0].candidate if ranked else TETHERS[0]
        self._objective = start.settle(objective, tether)
        self.width_, self._labels = self._objective.width, labels
        self.chosen_params_ = self.chosen_params_ | {"tether": self._objective.tether}

        outcome, embedding = start.optimise(self._objective, schedule)
        flips = self._set_map(start, outcome, warm)
        self._describe_rows(embedding * flips, data, distinct, target, schedule.seed)
        if is_exact(start.space):
            self._list_every_row(data.weighted(), target, ("components_", "_start"))
        self._report(outcome)

    def _validates_tether(self, distinct: Dataset) -> bool:
        """Whether optimising may overfit: the rows are few, and the start has room to part them."""
        init, count = self._checked_start()
        is_open = check.is_auto(self.tether) and check.is_auto(self.blend) and self.max_iter > 0
        roomy = init == "discriminant" and (count is None or count >= distinct.n_present)
        return is_open and roomy and len(distinct) <= MAX_SEARCH_ROWS

    def _set_map(self, start: Start, outcome: Outcome, warm: bool) -> Array:
        """Store the outcome over the inputs, and return the sign that each column was given."""
        basis, flips = start.space.basis, np.ones(outcome.vectors.shape[1])
        if warm:  # what the new rows do not span stays as it was
            self.components_ = self.components_ + basis.directions(outcome.vectors - start.resume).T
        else:
            flips = signs(basis.directions(outcome.vectors).T)
            self._start = basis.directions(start.anchor * flips).T
            self.components_ = np.ascontiguousarray(basis.directions(outcome.vectors * flips).T)
        self.mean_, self.n_components_ = basis.mean, len(self.components_)
        self.objective_history_, self.n_iter_ = outcome.history, len(outcome.history)
        return flips

    def _report(self, outcome: Outcome) -> None:
        if outcome.inert and self.width is not None:
            message = (
                f"At width={self.width:g} the potential has no slope between neighbours, so the "
                "result is the start. Leave width unset, or bring it nearer to 0.3."
            )
        elif not outcome.converged:
            message = f"The energy was still rising at max_iter={self.max_iter}. Raise it, or tol."
        else:
            return
        warn(message, ConvergenceWarning)

    def _fresh_start(
        self, features: KernelMap, settings: Settings, distinct: Dataset, target: Array
    ) -> tuple[Start, Settings]:
        """Return the start that ``init`` asks for, under the chosen kernel, and its settings."""
        init, count = self._checked_start()
        space = self._kernel_space(features, distinct, settings.view)
        rank, columns = space.basis.rank, count or unlabelled_columns(space)
        if init == "discriminant":
            solution = space.solve(settings._replace(n_components=count), check.is_auto(self.blend))
            vectors, settings = solution.vectors[:, : count or MAX_AUTO_COLUMNS], solution.settings
        elif init == "pca":
            vectors = np.eye(rank, columns)
        elif init == "random":
            rng = np.random.RandomState(features.options.seed)
            vectors = self._vectors(space, rng.standard_normal((columns, len(space.basis.mean))))
        else:
            given = _given_start(self.init, count, target if is_exact(space) else None, space)
            vectors = self._vectors(space, given)
        if vectors.shape[1] > rank:
            raise too_wide(vectors.shape[1], rank, "the rank of the kernel")
        start = Start.at(space, vectors, rescale=init != "given")
        return start, settings._replace(n_components=vectors.shape[1])

    def _vectors(self, space: Space, components: Array) -> Array:
        inputs = self._inputs(space.data.rows.source).take(space.data.rows.positions)
        return space.vectors_of(components, inputs)

    def _checked_start(self) -> tuple[str, int | None]:
        """Return the kind of start, and its number of columns unless that is "auto"."""
        init = check.choice("init", self.init, INITS) if isinstance(self.init, str) else "given"
        return init, check.integer("n_components", self.n_components, also=["auto"])

    def _request(self, features: KernelMap, data: Dataset) -> Request:
        """Read which settings of the kernel and the start are fixed and which are open."""
        init, count = self._checked_start()
        reg, blend = check.number("reg", self.reg, also=["auto"]), check.blend(self.blend)
        if init != "discriminant" and (reg is not None or blend is not None):
            raise ValueError("reg and blend set the discriminant start. Unset them, or init.")
        standardize = check.flag("standardize", self.standardize, also=["auto"])
        free = standardize is None and self._may_standardize() and blend is None and init != "given"
        views = self._views(features, data, [False, True] if free else [bool(standardize)])
        if init == "given" and len(views[bool(standardize)]) > 1:
            raise ValueError("An array as init acts on the values of one kernel. Set gamma too.")
        if init != "discriminant":  # only the kernel is chosen
            return Request(views, ("blend",), reg=0.1, blend=Blend(1.0, 0.1))
        if blend is None and count is not None and count < data.n_present and data.links is None:
            # How compact the classes are predicts the result better than the narrowed start does.
            blend = Blend(flat=True) if data.n_present > 2 else None
        return Request(views, ("blend",), reg, None, blend, local=data.links is None)

    def _as_params(self, settings: Settings) -> dict[str, Any]:
        params = super()._as_params(settings)
        if self._checked_start()[0] != "discriminant":
            del params["reg"], params["blend"]
        return params

    def _warm_start(self, features: KernelMap, data: Dataset) -> Start:
        """Restate the fitted model in the space of its kernel and landmarks on new data."""
        self._require_unchanged(n_components=self.n_components not in ("auto", self.n_components_))
        landmarks = self._landmark_rows()
        if data.precomputed:
            landmarks = Rows(data.rows.source, self.landmark_indices_)
        space = features.space(data, landmarks, self.scale_, self.gamma_)
        anchor, resume = (self._vectors(space, L) for L in (self._start, self.components_))
        return Start(space, anchor, resume, self.width_)

    def _describe_rows(
        self, Y: Array, data: Dataset, distinct: Dataset, target: Array, seed: int
    ) -> None:
        """Keep the embedding of the distinct rows, and each given row's α and energies."""
        field = training_field(Y, distinct, self._objective.neighbors, seed)
        known = distinct.classes >= 0
        total = float(distinct.weights[known].sum())
        self.alpha_, self.energies_ = np.zeros(len(data)), np.zeros((len(data), 2))
        self.alpha_[data.weights > 0] = field.alpha[target]
        self.energies_[data.weights > 0] = row_energies(field, Y, total, self.width_)[target]
        self._gallery = Y[known], distinct.identities[known], distinct.weights[known]

    def forces(self, X: Any, y: Any = None) -> tuple[Array, Array]:
        """Return the information forces that the training rows exert on the rows of X.

        They are the gradients, with respect to a row's place in the embedding, of its own terms
        (1 - μ) α E_c and -μ (1 - α) E_p. A training row is not its own neighbour.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Training rows or new ones.
        y : array-like of shape (n_samples,), default=None
            The class that each row is taken to have. None takes its nearest training row's.
            A row of a class that training did not see is only pushed.

        Returns
        -------
        pull, push : ndarray of shape (n_samples, n_components_)
        """
        X = self._checked(X)
        Y, (Z, classes, weights) = self._embed(X, np.float64), self._gallery
        own = None if y is None else self._codes(y, len(Y), classes.max() + 1)
        field = query_field(Y, own, self._gallery, self._objective.neighbors, self.width_)
        pull, push = row_forces(field, Y, Z, weights.sum(), self._objective.mu, self.width_)
        return pull.astype(output_dtype(X)), push.astype(output_dtype(X))

    def _codes(self, y: Any, n_rows: int, unseen: int) -> Array:
        if len(self._labels) == 0:
            raise ValueError(
                "This model was fitted on pairs and knows no classes. Leave y at None."
            )
        labels, codes = encode_labels(y, n_rows, self.unknown_label)
        trained = {label: code for code, label in enumerate(self._labels.tolist())}
        lookup = [min(trained.get(label, unseen), unseen) for label in labels.tolist()]
        return np.asarray(np.array([*lookup, UNKNOWN])[codes])

    def _squares(self, A: Array, B: Array, paired: bool) -> Array:
        if paired:
            return np.asarray(row_norms(A - B, squared=True))
        norms = row_norms(A, squared=True), row_norms(B, squared=True)
        squared = squared_distances(A @ B.T, *norms)
        return np.where(
            squared < 1e-14 * norms[1], 0, squared
        )  # rounding parts a row from its copy

    def _similarities(self, A: Array, B: Array, paired: bool) -> Array:
        return potential(self._squares(A, B, paired), self.width_)

    def _squared_gaps(self, A: Array, B: Array, paired: bool) -> Array:
        return 1 - self._similarities(A, B, paired)


def _require_room(n_rows: int, n_landmarks: int) -> None:
    scores = n_rows * n_landmarks / 2  # in single precision
    what = f"Holding {n_landmarks:,} features of {n_rows:,} rows"
    require_memory(scores + SQUARE_MATRICES * n_landmarks**2, what, "Use fewer landmarks or rows.")


def _checked_neighbors(value: Any, data: Dataset) -> Neighbors:
    if isinstance(value, tuple | list | np.ndarray):
        similar, dissimilar = (
            check.integer("n_neighbors", k) for k in check.both("n_neighbors", value)
        )
        return similar, dissimilar
    total: int | None = check.integer("n_neighbors", value, also=["all"])
    if total is None and data.links is not None:
        raise ValueError("n_neighbors='all' needs class labels. With pairs, give numbers.")
    return total


def _given_start(init: Any, count: int | None, target: Array | None, space: Space) -> Array:
    """Check given components, and restate those of an exact fit over the distinct rows."""
    L: Array = check_array(init, dtype=np.float64, input_name="init")
    shape = (count or len(L), len(space.basis.mean) if target is None else len(target))
    if L.shape != shape:
        raise ValueError(f"init has shape {L.shape}; (n_components, n_landmarks) is {shape}.")
    return L if target is None else np.array([np.bincount(target, row) for row in L])
