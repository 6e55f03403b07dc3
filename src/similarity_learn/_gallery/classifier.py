"""Which one is this, or none?"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Literal, Self, cast, overload

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from similarity_learn._gallery.evidence import Enrolled, Queries
from similarity_learn._gallery.strangers import SCORINGS, ImpostorScores, match_cues
from similarity_learn._gallery.training import (
    MIN_HELD_OUT,
    Training,
    merged_weights,
    n_stand_ins,
    probes_of,
    require_rows_for,
)
from similarity_learn._learners.csml import CSML
from similarity_learn._learners.solve.search.folds import MIN_UNSEEN_CLASSES
from similarity_learn._shared.arrays import Array, union
from similarity_learn._shared.checks import params as check
from similarity_learn._shared.checks.cv import check_splits
from similarity_learn._shared.checks.inputs import check_weights, count_rows, take_rows
from similarity_learn._shared.checks.labels import (
    encode_labels,
    group_codes,
    indices_in,
    label_kind,
    require_same_kind,
    with_label,
)
from similarity_learn._shared.drafts import draft_of, snapshot_of
from similarity_learn._shared.memory import require_memory
from similarity_learn._shared.nearest import collect
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.sampling import class_sample, content_ids, rank_within_class, shuffle
from similarity_learn._shared.sklearn_bases import BaseEstimator, ClassifierMixin
from similarity_learn._shared.splits import Split, restrict_splits
from similarity_learn._shared.types import CVLike, Labels, MatrixLike, RandomStateLike
from similarity_learn._shared.wrapping.held_out import (
    ENOUGH_ROWS,
    LearnerLike,
    Similarity,
    check_input,
    check_learner,
    is_prefit,
    takes_sparse,
)

MIN_CLASSES_FOR_A_RATE = 3  # one to stand in for strangers, and two to learn from
STAND_INS_PER_CLASS = 20  # of an enrolled class, so that no single one decides the threshold


class GalleryClassifier(ClassifierMixin, BaseEstimator):
    """Recognise rows by a learned similarity, with honest probabilities and a "none of these".

    The training rows become a *gallery*, to which classes can be added without a new fit. The
    probabilities and the threshold are fitted on held-out rows, which the learner has not seen.

    Parameters
    ----------
    learner : transformer or "passthrough", default=None
        Any of this library's learners, or a pipeline; it is cloned. None learns a ``CSML``,
        with ``unseen_classes=True`` if there is a rate.
        ``"passthrough"`` compares the rows as they are, by their cosine. A ``FrozenEstimator`` is
        used as it is, and must have been trained on other rows.
    false_accept_rate : float, default=None
        The share of strangers, rows of no class in the gallery, that ``predict`` may take for a
        known class. None rejects nothing.
    stranger_label : label or "auto", default="auto"
        What ``predict`` returns for a stranger. ``"auto"`` is -1 among numbers, and otherwise
        ``"unknown"``. It may be a real class only while there is no rate.
    cv : int, splitter or list of splits, default=None
        Folds on which the probabilities are fitted. None takes up to five, until 500 rows have
        been held out. The threshold has folds of its own, which hold out whole classes.
    random_state : int, RandomState or None, default=0
        Seeds the folds and the default learner.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Those in the gallery now.
    gallery_labels_ : ndarray of shape (n_gallery,)
        The label of each gallery row: those of ``fit``, then the enrolled ones, less the removed
        ones and any of weight zero. The indices of ``kneighbors`` point into it.
    learner_ : transformer or "passthrough"
        Fitted on all rows of ``fit``.
    held_out_accuracy_ : float or None
        On the held-out rows of ``fit``, before any is rejected. None if there were too few.
    threshold_ : float or None
        A row is a stranger unless its ``score_samples`` is above this. None without a rate.
    false_reject_rate_ : float or None
        The share of the held-out rows of known classes that the threshold turns away.
    false_accept_interval_ : tuple of two floats, or None
        A 90% confidence interval for the share of strangers that the threshold lets in, if they
        are as like the known classes as those are like each other.
    stranger_label_ : label
        ``stranger_label``, with ``"auto"`` settled.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had string column names.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from similarity_learn import GalleryClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> X, y = X[:300], y[:300]
    >>> model = GalleryClassifier(false_accept_rate=0.1).fit(X[y < 9], y[y < 9])
    >>> model.predict(X[[3, 29]]).tolist()  # a 3, and a 9
    [3, -1]
    >>> model.enroll(X[y == 9], y[y == 9]).predict(X[[29]]).tolist()
    [9]
    """

    classes_: Array
    learner_: LearnerLike
    held_out_accuracy_: float | None
    threshold_: float | None
    false_reject_rate_: float | None
    false_accept_interval_: tuple[float, float] | None
    stranger_label_: Hashable
    _enrolled: Enrolled
    _weights: Array  # of the evidence
    _scoring: Array  # the weights of a match's cues
    _known_scores: Array  # of the held-out rows of known classes
    _known_weights: Array
    _rate: float | None  # as it was in fit
    _stand_ins: ImpostorScores | None  # from fit
    _newcomers: ImpostorScores | None  # enrolled rows of new classes, by the gallery's codes

    def __init__(
        self,
        learner: LearnerLike = None,
        *,
        false_accept_rate: float | None = None,
        stranger_label: Hashable = "auto",
        cv: CVLike = None,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.learner = learner
        self.false_accept_rate = false_accept_rate
        self.stranger_label = stranger_label
        self.cv = cv
        self.random_state = random_state

    def fit(
        self,
        X: MatrixLike,
        y: Labels,
        sample_weight: ArrayLike | None = None,
        *,
        groups: Labels | None = None,
    ) -> Self:
        """Fit the learner, keep the rows as the gallery, and measure it on held-out rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Or whatever a pipeline as the learner takes, such as texts or a raw frame.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 equals a repeated row, and 0 an absent one.
        groups : array-like of shape (n_samples,), default=None
            Rows of one session, site or author stay on one side of each fold.

        Returns
        -------
        self
            If ``fit`` fails or is interrupted, the model stays as it was.
        """
        if y is None:
            raise ValueError("This classifier requires y to be passed, but the target y is None.")
        rate = check.fraction("false_accept_rate", self.false_accept_rate, also=[None])
        seed = check.seed(self.random_state)
        with draft_of(self) as draft:
            default = CSML(random_state=seed)
            learner = check_learner(self.learner, default)
            X = check_input(X, draft, learner, fits=True)
            labels, codes = encode_labels(y, count_rows(X))
            all_groups = None if groups is None else group_codes(groups, len(codes))
            weights = check_weights(sample_weight, len(codes))
            rows = np.flatnonzero(weights)
            present, kept_codes = np.unique(codes[rows], return_inverse=True)
            draft.classes_ = labels[present]
            draft._rate = rate
            draft._require_enough(learner, kept_codes)
            draft.stranger_label_ = draft._check_stranger_label()

            default.set_params(unseen_classes=bool(rate) and len(present) >= MIN_UNSEEN_CLASSES)
            # As numbers, many small classes would look like measurements to the learner.
            names = kept_codes.astype(str) if learner is default else draft.classes_[kept_codes]
            kept = X if len(rows) == len(codes) else take_rows(X, rows)
            kept_weights = None if sample_weight is None else weights[rows]
            kept_groups = None if all_groups is None else all_groups[rows]
            fitted = Similarity.fit(
                learner, kept, names, sample_weight=kept_weights, groups=kept_groups
            )
            training = Training(kept, names, kept_codes, kept_weights, kept_groups, fitted, seed)
            if check.is_fold_count(self.cv):
                splits = training.row_splits(self.cv)
            else:
                splits = restrict_splits(check_splits(self.cv, codes, all_groups), rows)
            draft._measure(training, splits)
        return self

    def _measure(self, training: Training, splits: list[Split]) -> None:
        """Write the fitted attributes."""
        enough = ENOUGH_ROWS if self.cv is None and training.groups is None else np.inf
        calibration = training.calibrate(splits, enough)
        self._weights = calibration.weights
        self.held_out_accuracy_ = calibration.accuracy
        self._stand_ins, self._scoring = None, SCORINGS[0]
        if self._rate is not None:
            self._stand_ins, self._scoring = training.stand_ins(self.cv, calibration, self._rate)
        self._newcomers = self._stand_ins and self._stand_ins.take(slice(0))
        self._known_scores = calibration.cues @ self._scoring
        self._known_weights = calibration.row_weights
        self.learner_ = training.similarity.model
        self._enrolled = training.gallery(training.similarity)
        self._set_threshold()

    def _require_enough(self, learner: LearnerLike, codes: Array) -> None:
        """Refuse too few classes or rows, before any time is spent."""
        if len(codes) == 0:
            raise ValueError("Every weight is zero. Give some rows a positive sample_weight.")
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, and so nothing to tell apart. Add a class.")
        if not is_prefit(learner) and len(codes) == len(self.classes_):
            raise ValueError(
                "Every class has one row, from which no similarity can be learned. Add rows, or "
                "set learner to 'passthrough' or to a FrozenEstimator trained on other rows."
            )
        if self._rate is None:
            return
        if len(self.classes_) < MIN_CLASSES_FOR_A_RATE:
            raise ValueError(
                "false_accept_rate needs at least three classes, because whole classes are held "
                "out to stand in for strangers. Add classes, or unset it."
            )
        require_rows_for(self._rate, len(codes))

    def _check_stranger_label(self) -> Hashable:
        """Settle "auto", and refuse a label that a class has, if any row may be rejected."""
        label = self.stranger_label
        if not isinstance(label, Hashable):
            raise TypeError(f"stranger_label must be one label, such as 'other'; got {label!r}.")
        if check.is_auto(label):
            label = -1 if label_kind(self.classes_[0]) == "numeric" else "unknown"
        if self._rate is not None and label in self.classes_.tolist():
            raise ValueError(
                f"stranger_label is {label!r}, and so is a class: predict could not tell them "
                "apart. Choose another stranger_label, or rename the class."
            )
        return label

    def _set_threshold(self) -> None:
        """Set the threshold for the gallery as it is now, and say what it costs."""
        self.threshold_ = self.false_reject_rate_ = self.false_accept_interval_ = None
        if self._stand_ins is None or self._newcomers is None or self._rate is None:
            return
        size = int(np.count_nonzero(self._enrolled.weights))
        of_fit = replace(self._stand_ins, classes=self._stand_ins.classes + len(self.classes_))
        most = max(len(of_fit.scores), n_stand_ins(self._rate))
        pooled = ImpostorScores.joined([of_fit, self._newcomers])
        if len(self._newcomers.scores):
            pooled = pooled.latest(most, self._rate, size)
        self.threshold_ = pooled.threshold(self._rate, size)
        self.false_accept_interval_ = pooled.interval(self.threshold_, size)
        if len(self._known_scores):
            is_rejected = self._known_scores <= self.threshold_
            self.false_reject_rate_ = float(np.average(is_rejected, weights=self._known_weights))

    # Changing the gallery

    def enroll(self, X: MatrixLike, y: Labels) -> Self:
        """Add rows of known or new classes to the gallery, without refitting the learner.

        A larger gallery gives a stranger more chances, so the threshold is set again. For that,
        the rows of new classes stand in for strangers too.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_new, n_features)
        y : array-like of shape (n_new,)

        Returns
        -------
        self
        """
        check_is_fitted(self)
        with draft_of(self) as draft:
            probes = draft._probes(X)
            labels, codes = encode_labels(y, len(probes))
            require_same_kind([draft.classes_, labels])
            is_new = indices_in(labels, draft.classes_)[codes] < 0
            draft._recode(union([draft.classes_, labels]))
            draft.stranger_label_ = draft._check_stranger_label()
            codes = np.searchsorted(draft.classes_, labels)[codes]
            ids = content_ids(Rows(probes.inputs))
            weights = merged_weights(ids, codes, np.ones(len(codes)))
            draft._enrolled = draft._enrolled.extended(probes, codes, weights)
            new = np.flatnonzero(is_new & (weights > 0))
            if len(new):
                new = new[np.argsort(ids[new], kind="stable")]
                draft._add_stand_ins(probes.take(new), codes[new])
            draft._set_threshold()
        return self

    def _add_stand_ins(self, probes: Queries, codes: Array) -> None:
        """Score rows of new classes against all other classes."""
        if self._newcomers is None or self._rate is None:
            return
        priority = shuffle(len(codes), 0)
        rows = np.flatnonzero(rank_within_class(codes, priority) < STAND_INS_PER_CLASS)
        rows = rows[class_sample(codes[rows], priority[rows], n_stand_ins(self._rate))]
        own = codes[rows]
        matches, scores = self._best(probes.take(rows), hidden=own)
        counts = np.bincount(self._enrolled.codes, self._enrolled.weights > 0)
        added = ImpostorScores(scores, counts.sum() - counts[own], own, matches)
        pooled = ImpostorScores.joined([self._newcomers, added])
        self._newcomers = pooled.take(slice(-n_stand_ins(self._rate), None))

    def remove(self, labels: Labels | Hashable) -> Self:
        """Take classes out of the gallery, with all their rows. They are strangers from then on.

        The learner is not refitted, so it still holds what it learned from rows that ``fit`` saw,
        and may hold those rows themselves: as a kernel's landmarks, or as its sample for
        ``partial_fit``. To erase them, fit again without them. Of a row that was only enrolled,
        nothing remains.

        Parameters
        ----------
        labels : label or array-like

        Returns
        -------
        self
        """
        check_is_fitted(self)
        is_one = isinstance(labels, str | bytes) or not isinstance(labels, Iterable)
        listed = np.fromiter([labels] if is_one else cast(Iterable[Hashable], labels), object)
        with draft_of(self) as draft:
            codes = indices_in(listed, draft.classes_)
            if (codes < 0).any():
                raise ValueError(
                    f"The gallery has no class {listed[codes.argmin()]!r}. Name labels from "
                    f"classes_, such as {draft.classes_.tolist()[0]!r}."
                )
            left = np.delete(draft.classes_, codes)
            if len(left) == 0:
                raise ValueError("That would leave the gallery empty. Enrol other classes first.")
            kept = np.flatnonzero(~np.isin(draft._enrolled.codes, codes))
            draft._enrolled = draft._enrolled.take(kept)
            if (new := draft._newcomers) is not None:  # their scores rest on the removed classes
                is_gone = np.isin(new.classes, codes) | np.isin(new.matches, codes)
                draft._newcomers = new.take(~is_gone)
            draft._recode(left)
            draft._set_threshold()
        return self

    def _recode(self, classes: Array) -> None:
        """Number the gallery's rows by another list of classes."""
        places = np.searchsorted(classes, self.classes_)
        self._enrolled = replace(self._enrolled, codes=places[self._enrolled.codes])
        if (new := self._newcomers) is not None:
            self._newcomers = replace(new, classes=places[new.classes], matches=places[new.matches])
        self.classes_ = classes

    # Answers

    @property
    def gallery_labels_(self) -> Array:
        """The label of each gallery row."""
        model = snapshot_of(self)
        return np.asarray(model.classes_[model._enrolled.codes])

    def _probes(self, X: MatrixLike) -> Queries:
        X = check_input(X, self, self.learner_, fits=False)
        return probes_of(Similarity(self.learner_), X, self._enrolled.space)

    def _evidence(
        self, probes: Queries, hidden: Array | None = None
    ) -> Iterator[tuple[slice, Array]]:
        sizes = np.bincount(self._enrolled.codes, self._enrolled.weights)
        return self._enrolled.evidence(probes, sizes, hidden)

    def _best(self, probes: Queries, hidden: Array | None = None) -> tuple[Array, Array]:
        """Return each row's best class, as a code, and its score. It cannot be a hidden one."""
        codes = np.empty(len(probes), np.intp)
        scores = np.empty(len(probes))
        for block, evidence in self._evidence(probes, hidden):
            logits = evidence @ self._weights
            if hidden is not None:
                logits[np.arange(len(logits)), hidden[block]] = -np.inf
            codes[block] = logits.argmax(axis=1)
            scores[block] = match_cues(logits, evidence) @ self._scoring
        return codes, scores

    def _decide(self, X: MatrixLike) -> Array:
        """Return each row's class as a code, or -1 for a stranger."""
        codes, scores = self._best(self._probes(X))
        return codes if self.threshold_ is None else np.where(scores > self.threshold_, codes, -1)

    def predict(self, X: MatrixLike) -> Array:
        """Return the most probable class or, with a ``false_accept_rate``, the stranger's label.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries,)
        """
        model = snapshot_of(self)
        answers = model.classes_
        if model.threshold_ is not None:
            answers = with_label(answers, model.stranger_label_)
        return np.asarray(answers[model._decide(X)])

    def predict_proba(self, X: MatrixLike) -> Array:
        """Return each class's probability, given that the row is of one of them.

        Whether it is of none, ``predict`` and ``score_samples`` say.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
        """
        model = snapshot_of(self)
        if model.held_out_accuracy_ is None:
            raise ValueError(
                f"Probabilities need at least {MIN_HELD_OUT} held-out rows whose class stays in "
                "the gallery. Give fit two or more different rows of each of several classes, from "
                "different groups if there are groups. predict and score_samples work without."
            )
        probes = model._probes(X)
        shape = (len(probes), len(model.classes_))
        require_memory(shape[0] * shape[1], f"An output of {shape}", "Query in batches.")
        probabilities = np.empty(shape)
        for block, evidence in model._evidence(probes):
            probabilities[block] = softmax(evidence @ model._weights, axis=1)
        return probabilities

    def score_samples(self, X: MatrixLike) -> Array:
        """Return how well each row matches its best class. Strangers score low.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries,)
            On a scale of this model's own, which ``threshold_`` shares.
        """
        model = snapshot_of(self)
        return model._best(model._probes(X))[1]

    def score(self, X: MatrixLike, y: Labels, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy. Rejecting a row is right if its class is not in the gallery.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)
        y : array-like of shape (n_queries,)
        sample_weight : array-like of shape (n_queries,), default=None

        Returns
        -------
        float
        """
        model = snapshot_of(self)
        found = model._decide(X)
        labels, codes = encode_labels(y, len(found))
        require_same_kind([model.classes_, labels])
        is_right = found == indices_in(labels, model.classes_)[codes]
        return float(np.average(is_right, weights=check_weights(sample_weight, len(found))))

    @overload
    def kneighbors(
        self, X: MatrixLike, n_neighbors: int = 5, return_distance: Literal[True] = True
    ) -> tuple[Array, Array]: ...
    @overload
    def kneighbors(
        self, X: MatrixLike, n_neighbors: int = 5, *, return_distance: Literal[False]
    ) -> Array: ...
    def kneighbors(
        self, X: MatrixLike, n_neighbors: int = 5, return_distance: bool = True
    ) -> tuple[Array, Array] | Array:
        """Find each row's most similar gallery rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)
        n_neighbors : int, default=5
        return_distance : bool, default=True

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            The learner's ``distance``, ascending. Only if ``return_distance``.
        indices : ndarray of shape (n_queries, n_neighbors)
            Into ``gallery_labels_``.
        """
        model = snapshot_of(self)
        k = check.n_neighbors(n_neighbors, len(model._enrolled.codes))
        outputs = model._probes(X).outputs
        require_memory(4 * outputs.shape[0] * k, f"Listing {k:,} neighbours", "Query in batches.")
        distances, indices = collect(model._enrolled.nearest(outputs, k))
        return (distances, indices) if return_distance else indices

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = takes_sparse(self.learner)
        return tags
