"""``IdentityClustering``: group new rows in the way that known ones were grouped."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics.cluster import pair_confusion_matrix
from sklearn.utils import Tags

from similarity_learn._clustering.cuts import Cut, choose_cut
from similarity_learn._clustering.dendrogram import Dendrogram
from similarity_learn._clustering.training import (
    held_out_collections,
    known_identities,
    points_of,
)
from similarity_learn._learners.csml import CSML
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.checks import params as check
from similarity_learn._shared.checks.inputs import count_rows, take_rows
from similarity_learn._shared.checks.labels import encode_labels
from similarity_learn._shared.checks.pairs import check_pair_indices
from similarity_learn._shared.drafts import draft_of, snapshot_of
from similarity_learn._shared.reporting import progress_bars
from similarity_learn._shared.sklearn_bases import BaseEstimator
from similarity_learn._shared.types import Labels, MatrixLike, RandomStateLike
from similarity_learn._shared.wrapping.checks import check_input, check_learner, takes_sparse
from similarity_learn._shared.wrapping.encoding import encoded_once
from similarity_learn._shared.wrapping.similarity import LearnerLike, Similarity


class IdentityClustering(BaseEstimator):
    """Group new rows by identity, after learning from rows that are grouped already.

    It deduplicates a catalogue, sorts photos by person, or finds new intents in a log. ``fit``
    learns a similarity, and where to cut an average linkage, on identities that it holds out.

    Parameters
    ----------
    learner : transformer or "passthrough", default=None
        As for ``GalleryClassifier``. None learns a ``CSML(unseen_classes=True)``, behind an
        encoder if ``fit`` gets images or texts.
    precision : float, default=None
        The share of the pairs within a cluster that should be right, on the held-out identities.
        A higher one costs recall. None takes the best F1.
    random_state : int, RandomState or None, default=0
        Seeds the folds and the default learner.
    verbose : bool, default=False
        Show progress bars. It needs the extra ``progress``.

    Attributes
    ----------
    learner_ : transformer or "passthrough"
        Fitted on all rows of ``fit``.
    held_out_precision_ : float
        The share of the pairs within a cluster that have one identity.
    held_out_recall_ : float
        The share of the pairs of one identity that are within a cluster. Both are for collections
        of half the training rows. A much larger one has more lookalikes, and lower figures.
    tradeoff_ : dict of arrays
        The held-out ``"precision"`` and ``"recall"`` at each ``"threshold"``.
    threshold_ : float
        Clusters merge while their mean similarity, less their local density, is above this.
        ``cluster`` adjusts it to the density of the new collection.
    n_neighbors_ : int
        A row's local density is its mean similarity to so many nearest rows. 0 ignores it.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had string column names.

    Examples
    --------
    >>> import numpy as np
    >>> from similarity_learn import IdentityClustering
    >>> rng = np.random.default_rng(0)
    >>> person = np.arange(120) // 3
    >>> photos = rng.normal(size=(40, 20))[person] + 0.2 * rng.normal(size=(120, 20))
    >>> model = IdentityClustering().fit(photos[:60], person[:60])
    >>> model.cluster(photos[60:])[:9].tolist()
    [0, 0, 0, 1, 1, 1, 2, 2, 2]
    """

    learner_: LearnerLike
    held_out_precision_: float
    held_out_recall_: float
    tradeoff_: dict[str, Array]
    threshold_: float
    n_neighbors_: int
    _cut: Cut

    def __init__(
        self,
        learner: LearnerLike = None,
        *,
        precision: float | None = None,
        random_state: RandomStateLike = 0,
        verbose: bool = False,
    ) -> None:
        self.learner = learner
        self.precision = precision
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: MatrixLike,
        y: Labels | None = None,
        *,
        pairs: ArrayLike | None = None,
        pair_labels: ArrayLike | None = None,
    ) -> Self:
        """Learn from rows whose identities are known, by labels or by pairs.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Or images, or texts, or whatever a pipeline as the learner takes.
        y : array-like of shape (n_samples,), default=None
            Each row's identity. Many may have only one or two rows.
        pairs : array-like of shape (n_pairs, 2), default=None
            Row numbers. Rows that "same" pairs connect are one identity, and all others differ, so
            list enough pairs to connect each. Rows that are in no pair are not used.
        pair_labels : array-like of shape (n_pairs,), default=None
            True or 1 for same; False, 0 or -1 for different. None means all same.

        Returns
        -------
        self
            If ``fit`` fails or is interrupted, the model stays as it was.
        """
        precision = check.number("precision", self.precision, positive=True, most=1, also=[None])
        seed = check.seed(self.random_state)
        with draft_of(self) as draft:
            learner = check_learner(self.learner, CSML(unseen_classes=True, random_state=seed), X)
            X = encoded_once(learner, check_input(X, learner, draft, reset=True))
            rows, codes = known_identities(count_rows(X), y, pairs, pair_labels)
            known = X if len(rows) == count_rows(X) else take_rows(X, rows)
            # As numbers, many small classes would look like measurements to the learner.
            similarity, features = Similarity.fit_without_blanks(learner, known, codes.astype(str))
            draft.learner_ = similarity.model
            collections = held_out_collections(similarity, known, features, codes, seed)
            draft._cut, tradeoff = choose_cut(collections, precision)
            best = tradeoff.best(precision)
            draft.threshold_ = float(tradeoff.cuts[best])
            draft.n_neighbors_ = draft._cut.n_neighbors
            draft.held_out_precision_ = float(tradeoff.precision[best])
            draft.held_out_recall_ = float(tradeoff.recall[best])
            draft.tradeoff_ = {
                "threshold": tradeoff.cuts,
                "precision": tradeoff.precision,
                "recall": tradeoff.recall,
            }
        return self

    def cluster(
        self,
        X: MatrixLike,
        *,
        must_link: ArrayLike | None = None,
        cannot_link: ArrayLike | None = None,
    ) -> Array:
        """Return a label for each row. A row that is like no other has a label of its own.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            A whole collection: a row is judged against how near its other neighbours are.
        must_link, cannot_link : array-like of shape (n_pairs, 2), default=None
            Row numbers of pairs that must, or must not, be in one cluster.

        Returns
        -------
        ndarray of shape (n_samples,)
            From 0, in the order of each cluster's first row. The clusters themselves do not depend
            on the rows' order.
        """
        return snapshot_of(self)._dendrogram(X, must_link, cannot_link).labels()

    def score(self, X: MatrixLike, y: Labels) -> float:
        """Cluster X, and return the F1 score over all pairs of its rows.

        For model selection, split by identity, for example with ``GroupKFold`` and ``groups=y``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Each row's true identity.

        Returns
        -------
        float
            From 0 to 1. It is 1 if no two rows share an identity, and none were merged.
        """
        labels = self.cluster(X)
        identities = encode_labels(y, len(labels))[1]
        (_, wrong), (missed, right) = pair_confusion_matrix(identities, labels)
        return float(2 * right / (2 * right + wrong + missed)) if wrong or missed else 1.0

    def uncertain_merges(
        self,
        X: MatrixLike,
        n_merges: int = 10,
        *,
        must_link: ArrayLike | None = None,
        cannot_link: ArrayLike | None = None,
    ) -> tuple[Array, Array]:
        """List the merges of ``cluster`` that came nearest to the threshold, for review.

        Pass the verdicts back as ``must_link`` and ``cannot_link``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        n_merges : int, default=10
            At most so many are listed.
        must_link, cannot_link : array-like of shape (n_pairs, 2), default=None

        Returns
        -------
        pairs : ndarray of shape (n_merges, 2)
            For each merge, the row numbers of the most similar two rows from its two sides.
        margins : ndarray of shape (n_merges,)
            How far each merge was above the threshold, ascending.
        """
        count = check.integer("n_merges", n_merges)
        return snapshot_of(self)._dendrogram(X, must_link, cannot_link).last_merges(count)

    def _dendrogram(
        self, X: MatrixLike, must_link: ArrayLike | None, cannot_link: ArrayLike | None
    ) -> Dendrogram:
        """Check a collection and its constraints, and run the linkage."""
        similarity = Similarity(self.learner_)
        with progress_bars(self.verbose):
            features = similarity.features(check_input(X, self.learner_, self))
            ids = features.ids()
            together = _check_links(must_link, "must_link", len(ids))
            apart = _check_links(cannot_link, "cannot_link", len(ids))
            points = points_of(similarity, features)
            return Dendrogram.of(
                points, ids, features.is_blank, self._cut, self.threshold_, together, apart
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = takes_sparse(self.learner)
        tags.target_tags.required = True
        return tags


def _check_links(pairs: ArrayLike | None, name: str, n_rows: int) -> Array:
    """Check constraints, of which there may be none."""
    if pairs is None or np.size(pairs) == 0:
        return np.empty((0, 2), np.intp)
    try:
        return check_pair_indices(pairs, n_rows)
    except ValueError as error:
        raise ValueError(
            f"{name} must hold pairs of row numbers from 0 to {n_rows - 1}, such as [[0, 1]]."
        ) from error
