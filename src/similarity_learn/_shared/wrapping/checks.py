"""Checks of a task estimator's ``learner`` parameter, and of the X that goes to that learner."""

from typing import cast

from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from similarity_learn._learners.base import BaseLearner
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.checks import params as check
from similarity_learn._shared.checks.inputs import check_names, check_rows, column_names, is_dask
from similarity_learn._shared.types import MatrixLike
from similarity_learn._shared.wrapping.similarity import LearnerLike
from similarity_learn._shared.wrapping.steps import steps_of


def check_learner(learner: LearnerLike, default: BaseLearner) -> LearnerLike:
    """Return the ``learner`` parameter, or the default for None."""
    if learner is None:
        return default
    if isinstance(learner, str):
        check.choice("learner", learner, ["passthrough"], ", None or a transformer")
        return learner
    if not hasattr(learner, "fit") or not (steps := steps_of(learner)):
        raise TypeError(f"learner must be a transformer, None or 'passthrough'; got {learner!r}.")
    if isinstance(learner, FrozenEstimator):
        check_is_fitted(learner.estimator)
    for step in steps:
        if isinstance(step, BaseLearner) and getattr(step, "kernel", None) == "precomputed":
            raise TypeError("A precomputed kernel cannot compare new rows. Name a kernel.")
    return learner


def takes_sparse(learner: LearnerLike) -> bool:
    """Whether the ``learner`` parameter takes sparse rows."""
    return not hasattr(learner, "__sklearn_tags__") or get_tags(learner).input_tags.sparse


def check_input(
    X: MatrixLike, learner: LearnerLike, owner: BaseEstimator = None, *, reset: bool = False
) -> MatrixLike:
    """Check X for a learner. With ``reset`` the owner records X's columns, and else it checks them.

    A pipeline may start with a step that takes texts or raw frames, so it gets X as it is.
    """
    steps = steps_of(learner)
    if not steps or isinstance(steps[0], BaseLearner):
        _refuse_texts(X)
        rows = check_rows(X, owner, reset=reset)
        return X if column_names(X) and not is_dask(X) else rows
    if is_dask(X):
        X = X.compute()  # type: ignore[union-attr]
    if reset:
        check_names(X, owner, reset=True)
        vars(owner).pop("n_features_in_", None)
        shape: tuple[int, ...] = getattr(X, "shape", ())
        if len(shape) == 2:
            owner.n_features_in_ = shape[1]
    elif not isinstance(steps[0], ColumnTransformer):  # which picks its columns by name
        return _with_columns_of_fit(X, owner)
    return X


def _with_columns_of_fit(X: MatrixLike, owner: BaseEstimator) -> MatrixLike:
    """Put a frame's columns in the order of ``fit``, which a pipeline's steps may not check."""
    names = column_names(X)
    expected = list(getattr(owner, "feature_names_in_", []))
    if names is None or not expected or names == expected:
        return X
    if absent := [name for name in expected if name not in names]:
        raise ValueError(f"X lacks the columns {absent[:5]}, which fit saw. Add or rename them.")
    return X.select(expected) if hasattr(X, "column_names") else X[expected]  # type: ignore[union-attr, index]


def _refuse_texts(X: MatrixLike) -> None:
    is_flat = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    if is_flat and isinstance(next(iter(cast(Array, X)), None), str):
        raise ValueError(
            "X holds texts. Embed them first, or set learner to a pipeline that starts with a "
            "vectorizer, such as make_pipeline(TfidfVectorizer(), CSML())."
        )
