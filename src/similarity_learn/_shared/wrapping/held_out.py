"""Held-out similarities, from which every task estimator takes its decisions.

A learner pulls its own training rows together, so whatever is measured on those is too sure:

    folds of rows, groups or classes → refit with chosen_params_ → compare the held-out rows

The learner is used through its public methods alone.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, NamedTuple, Self, TypeAlias, cast

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from similarity_learn._learners.base import BaseLearner
from similarity_learn._learners.iem import IEMMetricLearner
from similarity_learn._shared.arrays import Array, Matrix, unit_rows
from similarity_learn._shared.checks import params as check
from similarity_learn._shared.checks.inputs import check_names, check_rows, column_names, is_dask
from similarity_learn._shared.reporting import muted
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.splits import Split, make_splits
from similarity_learn._shared.types import MatrixLike
from similarity_learn._shared.wrapping.steps import apply_steps, embed, last_learner, steps_of

LearnerLike: TypeAlias = BaseEstimator | Literal["passthrough"] | None

N_FOLDS = 5
ENOUGH_ROWS = 500  # held out, which measures an error to about a point
FAINT_WHITENING = 1e-4  # gives a discriminant all columns, and barely changes its similarity


@dataclass(frozen=True)
class Similarity:
    """A fitted learner, a pipeline, a frozen one or "passthrough", as a way to compare rows."""

    model: LearnerLike

    @classmethod
    def fit(cls, learner: LearnerLike, X: MatrixLike, y: Array | None, **extras: object) -> Self:
        """Fit a clone, unless there is nothing to fit. ``extras`` go to the step that learns."""
        if is_prefit(learner):
            return cls(learner)
        model = clone(learner)
        prefix, step = _learning_step(model)
        if not has_fit_parameter(step, "groups") or getattr(step, "unseen_classes", False):
            extras.pop("groups", None)  # only our own folds keep them together then
        if not isinstance(step, BaseLearner) and last_learner(steps_of(model)):
            extras.clear()  # the learner is frozen, and the other steps only prepare rows
        given = {name: value for name, value in extras.items() if value is not None}
        for name in given:
            if not has_fit_parameter(step, name):
                raise TypeError(
                    f"{type(step).__name__}.fit takes no {name}. Leave that out, or use one of "
                    "this library's learners."
                )
        with config_context(enable_metadata_routing=False):
            return cls(model.fit(X, y, **{prefix + name: given[name] for name in given}))

    def refit(self, X: MatrixLike, y: Array | None, **extras: object) -> Self:
        """Fit on a fold without a search, which puts its similarities on this model's scale."""
        if is_prefit(self.model):
            return self
        twin = clone(self.model)
        for (_, fitted), (_, step) in zip(_named(self.model), _named(twin), strict=True):
            if isinstance(fitted, BaseLearner):
                step.set_params(**_settled(fitted, y))
        try:
            with muted():  # the fit on all rows has said what there is to say
                return self.fit(twin, X, y, **extras)
        except ValueError as error:
            raise ValueError(
                f"The learner fits all rows, but not a fold of them. Add rows or folds. {error}"
            ) from error

    @property
    def learner(self) -> BaseLearner | None:
        """The last of this library's learners within the model."""
        return last_learner(steps_of(self.model))

    @property
    def width(self) -> float | None:
        """That of IEM's potential, if the output is compared by it and not by the cosine."""
        steps = steps_of(self.model)
        return steps[-1].width_ if steps and isinstance(steps[-1], IEMMetricLearner) else None

    def outputs(self, X: MatrixLike) -> Matrix:
        """Return the model's output as a new matrix, with rows of unit length for a cosine."""
        steps = (unit_rows,) if self.width is None else ()
        return Rows(embed(steps_of(self.model), X), steps=steps).compact()

    def inputs(self, X: MatrixLike) -> Matrix:
        """Return the numbers that reach the learner; without one of ours, the output."""
        steps = steps_of(self.model)
        learner = last_learner(steps)
        return check_rows(apply_steps(steps[: steps.index(learner)] if learner else steps, X))


def is_prefit(learner: LearnerLike) -> bool:
    """Whether a learner is used as it is. It has then seen none of our rows."""
    return isinstance(learner, str | FrozenEstimator)


def takes_sparse(learner: LearnerLike) -> bool:
    """Whether sparse rows may be given to the ``learner`` parameter."""
    return not hasattr(learner, "__sklearn_tags__") or get_tags(learner).input_tags.sparse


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


def check_input(
    X: MatrixLike, owner: BaseEstimator, learner: LearnerLike, fits: bool
) -> MatrixLike:
    """Check X for the estimator that wraps a learner. A pipeline may take text or raw frames."""
    steps = steps_of(learner)
    if not steps or isinstance(steps[0], BaseLearner):
        is_flat = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
        if is_flat and isinstance(next(iter(cast(Array, X)), None), str):
            raise ValueError(
                "X holds texts. Embed them first, or set learner to a pipeline that starts with a "
                "vectorizer, such as make_pipeline(TfidfVectorizer(), CSML())."
            )
        rows = check_rows(X, owner, reset=fits)
        return X if column_names(X) and not is_dask(X) else rows
    if fits:
        check_names(X, owner, reset=True)
        vars(owner).pop("n_features_in_", None)
        shape: tuple[int, ...] = getattr(X, "shape", ())
        if len(shape) == 2:
            owner.n_features_in_ = shape[1]
    return X


def _named(model: BaseEstimator, prefix: str = "") -> Iterator[tuple[str, BaseEstimator]]:
    """Yield the steps within a model, each with the prefix of its arguments to ``fit``."""
    if isinstance(model, Pipeline):
        for name, step in model.steps:
            yield from _named(step, f"{prefix}{name}__")
    elif model is not None and not is_prefit(model):
        yield prefix, model


def _learning_step(model: BaseEstimator) -> tuple[str, BaseEstimator]:
    """Return the last of our learners in a model, or else its last step."""
    steps = list(_named(model)) or [("", model)]
    return ([named for named in steps if isinstance(named[1], BaseLearner)] or steps)[-1]


def _settled(fitted: BaseLearner, y: Array | None) -> dict[str, object]:
    """Return what a learner chose, as far as a fold can follow it."""
    settled: dict[str, object] = fitted.chosen_params_ | {"n_components": fitted.n_components}
    if not isinstance(fitted.cv, Integral):  # its splits number all the rows
        settled["cv"] = None
    if y is not None and isinstance(fitted.class_weight, Mapping):  # a fold may lack a class
        present = set(y.tolist())
        settled["class_weight"] = {c: w for c, w in fitted.class_weight.items() if c in present}
    # A fold has fewer classes, and so a narrower discriminant than may be asked for.
    blend = fitted.chosen_params_.get("blend")
    if blend and not (y is not None and check.is_auto(fitted.n_components)):
        settled["blend"] = blend | {"whitened": max(blend["whitened"], FAINT_WHITENING)}
    return settled


class HeldOutFold(NamedTuple):
    """A similarity, the items that it was fitted on, and items that it has never seen."""

    similarity: Similarity
    train: Array
    held_out: Array


def held_out_folds(
    splits: Iterable[Split], refit: Callable[[Array], Similarity], enough: float = np.inf
) -> Iterator[HeldOutFold]:
    """Refit on each split's training items, one at a time, until enough have been held out."""
    n_cases = 0
    for train, held_out in splits:
        if n_cases < enough and len(train) and len(held_out):
            n_cases += len(held_out)
            yield HeldOutFold(refit(train), train, held_out)


def class_splits(classes: Array, n_folds: int, seed: int) -> list[Split]:
    """Hold out whole classes, large and small ones alike."""
    n_folds = min(n_folds, len(np.unique(classes)))
    return make_splits(classes, n_folds, seed, strata=np.bincount(classes)[classes])
