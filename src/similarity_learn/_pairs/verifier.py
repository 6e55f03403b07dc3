"""Deciding whether two rows are the same."""

import copy
from typing import Literal, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import roc_curve
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from similarity_learn._learners.base import BaseLearner
from similarity_learn._learners.csml import CSML
from similarity_learn._pairs.splitting import identity_splits
from similarity_learn._pairs.vectors import check_vector_pairs, distinct_rows
from similarity_learn._shared.arrays import Array, Matrix
from similarity_learn._shared.checks import params as check
from similarity_learn._shared.checks.inputs import (
    check_names,
    check_rows,
    check_weights,
    column_names,
)
from similarity_learn._shared.checks.labels import encode_labels
from similarity_learn._shared.checks.pairs import check_pair_indices, check_pair_labels
from similarity_learn._shared.drafts import draft_of
from similarity_learn._shared.memory import blocks
from similarity_learn._shared.reporting import warn
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.sampling import rank_within_class, shuffle
from similarity_learn._shared.sklearn_bases import BaseEstimator, ClassifierMixin
from similarity_learn._shared.splits import Split, make_splits
from similarity_learn._shared.types import MatrixLike, RandomStateLike
from similarity_learn._shared.wrapping.held_out import (
    HeldOutFold,
    LearnerLike,
    Similarity,
    held_out_folds,
    is_prefit,
)
from similarity_learn._shared.wrapping.steps import steps_of

CRITERIA = ("accuracy", "f1", "equal_error")


class PairVerifier(ClassifierMixin, BaseEstimator):
    """Classify pairs as same or different by a learned similarity and a threshold.

    X is the pairs: vectors of shape (n_pairs, 2, n_features) or, if ``rows`` is given, row
    numbers of shape (n_pairs, 2). Either survives cross-validation.

    Parameters
    ----------
    learner : learner, default=None
        Cloned, and fitted on the pairs; None means ``CSML()``. A fitted learner inside
        scikit-learn's ``FrozenEstimator`` is used as it is, and all pairs set the threshold.
    rows : array-like or sparse matrix of shape (n_samples, n_features), default=None
        What row numbers refer to. The learner sees only the rows of its training pairs.
    criterion : {"accuracy", "f1", "equal_error"} or float, default="accuracy"
        What the threshold is fitted for. ``"f1"`` suits record matching, where few pairs match. A
        number from 0 to 1 is a false-accept rate.
    cv : int, default=3
        The threshold is fitted on the pooled similarities of this many held-out folds. They
        share no identity with their training pairs, where the pairs allow that.
    random_state : int, RandomState or None, default=0
        Seeds the folds.

    Attributes
    ----------
    learner_ : learner
        Fitted on all pairs.
    threshold_ : float
        A pair is accepted if its similarity is above this.
    classes_ : ndarray of shape (2,)
        The labels for different and for same.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from similarity_learn import PairVerifier, draw_pairs
    >>> X, y = load_wine(return_X_y=True)
    >>> pairs, same = draw_pairs(y, 400)
    >>> PairVerifier().fit(X[pairs], same).predict(X[[[0, 1], [0, 150]], :]).tolist()
    [True, False]
    """

    learner_: BaseLearner
    threshold_: float
    classes_: Array

    def __init__(
        self,
        learner: BaseLearner | FrozenEstimator | None = None,
        *,
        rows: MatrixLike | None = None,
        criterion: Literal["accuracy", "f1", "equal_error"] | float = "accuracy",
        cv: int = 3,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.learner = learner
        self.rows = rows
        self.criterion = criterion
        self.cv = cv
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the learner and the threshold.

        Parameters
        ----------
        X : array-like of shape (n_pairs, 2, n_features) or (n_pairs, 2)
        y : array-like of shape (n_pairs,)
            True or 1 for same; False, 0 or -1 for different.
        sample_weight : array-like of shape (n_pairs,), default=None
        groups : array-like of shape (n_pairs, 2), default=None
            The identities in each pair, as for ``IdentityKFold``. Pass them if you have them:
            a threshold for new people must be fitted on people whom the learner has not seen.

        Returns
        -------
        self
        """
        rate = check.number("criterion", self.criterion, most=1, also=CRITERIA)
        learner = CSML() if self.learner is None else self.learner
        if (
            not hasattr(learner, "pair_similarity")
            or getattr(learner, "kernel", 0) == "precomputed"
        ):
            raise TypeError(
                "learner must be CSML, KernelCSML or IEMMetricLearner, on features and not on a "
                "precomputed kernel. Apply any preprocessing to the rows first."
            )
        rows, pairs = self._indexed(X) or distinct_rows(X)
        same = check_pair_labels(y, len(pairs))
        weights = check_weights(sample_weight, len(pairs))
        if not _has_both_kinds(same[weights > 0]):
            raise ValueError("A threshold needs both similar and dissimilar pairs. Add the others.")
        with draft_of(self) as draft:
            everything = np.arange(len(pairs))

            def given(which: Array) -> tuple[Matrix, dict[str, Array]]:
                """Return some pairs as arguments of a fit that sees no row outside them."""
                used, numbers = np.unique(pairs[which].ravel(), return_inverse=True)
                listed = {"pair_labels": same[which], "pair_weight": weights[which]}
                return rows[used], {"pairs": numbers.reshape(-1, 2), **listed}

            def refit(which: Array) -> Similarity:
                seen, listed = given(which)
                return similarity.refit(seen, None, **listed)

            if is_prefit(learner):
                similarity = Similarity(learner)
                folds = [HeldOutFold(similarity, everything[:0], everything)]
            else:
                splits = self._splits(pairs, same, weights, groups)
                seen, listed = given(everything)
                similarity = Similarity.fit(learner, seen, None, **listed)
                folds = list(held_out_folds(splits, refit))
            draft.learner_ = cast(BaseLearner, similarity.model)
            held = np.concatenate([fold.held_out for fold in folds])
            scores = np.concatenate(
                [_similarities(fold.similarity.model, rows, pairs[fold.held_out]) for fold in folds]
            )
            if column_names(self.rows):  # the learner saw an array; it gets the names here
                check_names(self.rows, draft.learner_, reset=draft.learner_ is not learner)
            prior = float(np.average(same, weights=weights))
            goal = self.criterion if rate is None else rate
            draft.threshold_ = _threshold(scores, same[held], weights[held], goal, prior)
            draft.classes_ = encode_labels(y, len(pairs))[0]
        return self

    def _indexed(self, X: ArrayLike) -> tuple[Matrix, Array] | None:
        if self.rows is None or np.ndim(X) == 3:
            return None
        rows = check_rows(self.rows)
        return rows, check_pair_indices(X, rows.shape[0])

    def _splits(
        self, pairs: Array, same: Array, weights: Array, groups: ArrayLike | None
    ) -> list[Split]:
        """Split by identity or, where that leaves a side without both kinds, by pair."""
        count = check.integer("cv", self.cv, least=2)
        seed = check.seed(self.random_state)
        usable = (weights > 0) & (pairs[:, 0] != pairs[:, 1])
        by_pair = make_splits(rank_within_class(same, shuffle(len(same), seed)) % count, count, 0)
        for splits in (identity_splits(pairs, same, groups, count, seed), by_pair):
            if all(_has_both_kinds(same[side][usable[side]]) for split in splits for side in split):
                return splits
        raise ValueError(
            f"cv={count} needs {count} similar and {count} dissimilar pairs. Add some."
        )

    def decision_function(self, X: ArrayLike) -> Array:
        """Return each pair's similarity less the threshold: positive means same.

        Parameters
        ----------
        X : array-like of shape (n_pairs, 2, n_features) or (n_pairs, 2)

        Returns
        -------
        ndarray of shape (n_pairs,)
        """
        check_is_fitted(self)
        if indexed := self._indexed(X):
            scores = _similarities(self.learner_, *indexed)
        else:
            scores = _unnamed(self.learner_).pair_similarity(*check_vector_pairs(X).swapaxes(0, 1))
        return np.asarray(scores.astype(np.float64) - self.threshold_)

    def predict(self, X: ArrayLike) -> Array:
        """Return, for each pair, the label for same or for different.

        Parameters
        ----------
        X : array-like of shape (n_pairs, 2, n_features) or (n_pairs, 2)

        Returns
        -------
        ndarray of shape (n_pairs,)
        """
        accepted = self.decision_function(X) > 0
        return np.asarray(self.classes_[accepted.astype(int)])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = self.rows is not None
        tags.input_tags.three_d_array = True
        tags.classifier_tags.multi_class = False
        return tags


def _has_both_kinds(same: Array) -> bool:
    return bool(same.any() and not same.all())


def _similarities(learner: LearnerLike, rows: Matrix, pairs: Array) -> Array:
    """Return the similarity of each pair of row numbers, in blocks."""
    compare = _unnamed(learner).pair_similarity
    parts = [pairs[block] for block in blocks(len(pairs), Rows(rows).row_bytes, at_least=1024)]
    return np.concatenate([compare(rows[i], rows[j]) for i, j in map(np.transpose, parts)])


def _unnamed(learner: LearnerLike) -> BaseLearner:
    """Return a copy of the learner that takes arrays: pairs of vectors have no column names."""
    shared = steps_of(learner)[-1]
    check_is_fitted(shared)
    shared.n_components_  # noqa: B018  (solves a pending stream once, and not in each copy)
    plain: BaseLearner = copy.copy(shared)
    vars(plain).pop("feature_names_in_", None)
    return plain.set_params(verbose=False)


def _threshold(
    scores: Array, same: Array, weights: Array, goal: str | float, prior: float
) -> float:
    """Place the threshold between two scores. ``prior`` is the share of similar pairs."""
    scores = scores.astype(np.float64)
    false, true, cuts = roc_curve(same, scores, sample_weight=weights, drop_intermediate=False)
    if goal == "accuracy":
        best = np.argmax(prior * true - (1 - prior) * false)
    elif goal == "f1":
        best = np.argmax(prior * true / (prior * (1 + true) + (1 - prior) * false))
    elif goal == "equal_error":
        best = np.argmin(np.abs(false + true - 1))
    else:
        best = np.flatnonzero(false <= goal)[-1]
        if 0 < float(goal) * (impostors := np.count_nonzero(~same)) < 1:
            warn(
                f"{impostors} held-out dissimilar pairs cannot show a false-accept rate of {goal}; "
                "the threshold rejects them all. Add dissimilar pairs.",
            )
    bounds = np.r_[scores.max(), cuts[1:], scores.min() - 1e-6]
    return float((bounds[best] + bounds[best + 1]) / 2)
