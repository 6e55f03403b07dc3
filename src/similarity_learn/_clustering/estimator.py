"""Group new rows as the known ones were grouped."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from similarity_learn._clustering.cuts import Cut, choose_cut
from similarity_learn._clustering.linkage import (
    Merges,
    Points,
    as_points,
    average_linkage,
    components,
)
from similarity_learn._learners.csml import CSML
from similarity_learn._shared.arrays import Array, number_by_first_row
from similarity_learn._shared.checks import params as check
from similarity_learn._shared.checks.inputs import count_rows, take_rows
from similarity_learn._shared.checks.labels import encode_labels
from similarity_learn._shared.checks.pairs import check_pair_indices, check_pair_labels
from similarity_learn._shared.drafts import draft_of, snapshot_of
from similarity_learn._shared.nearest import MatchParams, exclude_own_group
from similarity_learn._shared.reporting import warn
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.sampling import content_ids, number_by_content, shuffle
from similarity_learn._shared.sklearn_bases import BaseEstimator
from similarity_learn._shared.types import Labels, MatrixLike, RandomStateLike
from similarity_learn._shared.wrapping.held_out import (
    LearnerLike,
    Similarity,
    check_input,
    check_learner,
    class_splits,
    held_out_folds,
    takes_sparse,
)

# The best cut depends on a collection's size, so the held-out ones are as large as they can be:
# halves. They are drawn twice, unless that already gives so many rows.
N_DRAWS = 2
ENOUGH_ROWS = 3000
MAX_FOLD_ROWS = 4000
MIN_IDENTITIES = 4  # with two or more rows: two to learn from, and two to hold out


class _Clustered(NamedTuple):
    """A collection's rows, sorted by content, and how they merged."""

    order: Array  # the number in X of each
    points: Points
    start: Array  # the clusters before any merge
    merges: Merges
    cut: float


class IdentityClustering(BaseEstimator):
    """Group rows by identity, as some other rows are grouped already.

    It deduplicates a catalogue, sorts photos by person, or finds new intents in a log. ``fit``
    learns a similarity, and where to cut an average linkage, on identities that it holds out.

    Parameters
    ----------
    learner : transformer or "passthrough", default=None
        As for ``GalleryClassifier``. None learns a ``CSML(unseen_classes=True)``.
    precision : float, default=None
        The share of the pairs within a cluster that should be right, on the held-out identities.
        A higher one costs recall. None takes the best F1.
    random_state : int, RandomState or None, default=0
        Seeds the folds and the default learner.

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
        Clusters merge while their mean similarity, less their crowding, is above this. ``cluster``
        adjusts it to how crowded the new collection is. A handful of rows has a cut of its own.
    n_neighbors_ : int
        A row's crowding is its mean similarity to so many nearest rows. With 0 it has none.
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
    ) -> None:
        self.learner = learner
        self.precision = precision
        self.random_state = random_state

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
            Or whatever a pipeline as the learner takes, such as texts.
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
            learner = check_learner(self.learner, CSML(unseen_classes=True, random_state=seed))
            X = check_input(X, draft, learner, fits=True)
            rows, codes = _identities(count_rows(X), y, pairs, pair_labels)
            known = X if len(rows) == count_rows(X) else take_rows(X, rows)
            # As numbers, many small classes would look like measurements to the learner.
            similarity = Similarity.fit(learner, known, codes.astype(str))
            draft.learner_ = similarity.model
            collections = _held_out_collections(similarity, known, codes, seed)
            draft._cut, tradeoff = choose_cut(collections, precision)
            best = tradeoff.best(precision)
            draft.threshold_ = float(tradeoff.cuts[best])
            draft.n_neighbors_ = draft._cut.n_neighbors
            draft.held_out_precision_ = float(tradeoff.precision[best])
            draft.held_out_recall_ = float(tradeoff.recall[best])
            draft.tradeoff_ = dict(zip(("threshold", "precision", "recall"), tradeoff, strict=True))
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
        found = snapshot_of(self)._clustered(X, must_link, cannot_link)
        merged = components(found.start[found.merges.pairs], found.start.max() + 1)
        labels = merged[found.start][np.argsort(found.order)]
        return number_by_first_row(labels)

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
        found = snapshot_of(self)._clustered(X, must_link, cannot_link)
        merges = found.start[found.merges.pairs]
        steps = np.arange(len(merges))[::-1][:count]
        pairs = np.empty((len(steps), 2), np.intp)
        for place, step in enumerate(steps):
            before = components(merges[:step], found.start.max() + 1)
            rows = np.flatnonzero(np.isin(before[found.start], before[merges[step]]))
            sides = before[found.start[rows]]
            search = MatchParams(1, exclude_own_group(sides, sides))
            similarities, others = found.points.take(rows).nearest(np.arange(len(rows)), search)
            pairs[place] = rows[[similarities.argmax(), others[similarities.argmax(), 0]]]
        return np.sort(found.order[pairs], axis=1), found.merges.heights[steps] - found.cut

    def _clustered(
        self, X: MatrixLike, must_link: ArrayLike | None, cannot_link: ArrayLike | None
    ) -> _Clustered:
        """Run the linkage."""
        X = check_input(X, self, self.learner_, fits=False)
        similarity = Similarity(self.learner_)
        ids = content_ids(Rows(similarity.inputs(X)))
        order = np.argsort(ids, kind="stable")
        ids, places = ids[order], np.argsort(order)
        together = places[_links(must_link, "must_link", len(ids))]
        apart = places[_links(cannot_link, "cannot_link", len(ids))]
        start = _start(ids, together, apart)
        if (is_torn := start[apart[:, 0]] == start[apart[:, 1]]).any():
            raise ValueError(
                f"cannot_link parts the rows {order[apart[is_torn.argmax()]].tolist()}, which are "
                "one row or are connected by must_link. Drop one of those pairs."
            )

        firsts = np.unique(ids, return_index=True)[1]
        distinct = _points(similarity, X).take(order[firsts])  # copies do not make a row crowded
        points, cut = self._cut.applied(distinct, self.threshold_)
        points = points if len(firsts) == len(ids) else points.take(ids)
        return _Clustered(order, points, start, average_linkage(points, cut, start, apart), cut)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = takes_sparse(self.learner)
        tags.target_tags.required = True
        return tags


def _identities(
    n_rows: int, y: Labels | None, pairs: ArrayLike | None, pair_labels: ArrayLike | None
) -> tuple[Array, Array]:
    """Return the numbers of the rows whose identity is known, and those identities as codes."""
    if y is None and pairs is None:
        raise ValueError(
            "This estimator requires y to be passed, but the target y is None. Pass each row's "
            "identity as y, or pairs with pair_labels."
        )
    if y is not None and (pairs is not None or pair_labels is not None):
        raise ValueError("Got both y and pairs. Pass only one; labels of pairs are pair_labels.")
    if y is not None:
        rows, codes = np.arange(n_rows), encode_labels(y, n_rows)[1]
    else:
        listed = check_pair_indices(np.asanyarray(pairs), n_rows)
        same = check_pair_labels(
            np.ones(len(listed)) if pair_labels is None else pair_labels, len(listed)
        )
        chains = components(listed[same], n_rows)
        is_torn = ~same & (chains[listed[:, 0]] == chains[listed[:, 1]])
        if is_torn.any():
            warn(
                f"{is_torn.sum()} pairs that are marked different, such as "
                f"{listed[is_torn.argmax()].tolist()}, are connected by pairs that are marked "
                "same, and count as one identity. Correct the wrong pairs."
            )
        rows = np.unique(listed)
        codes = np.unique(chains[rows], return_inverse=True)[1]
    if (count := int(np.count_nonzero(np.bincount(codes) > 1))) < MIN_IDENTITIES:
        raise _too_few(count, n_rows)
    return rows, codes


def _too_few(count: int, n_rows: int) -> ValueError:
    return ValueError(
        f"The cut is measured on held-out identities, which takes at least {MIN_IDENTITIES} that "
        f"have two or more different rows; got {count} (n_samples={n_rows}). Add identities."
    )


def _points(similarity: Similarity, X: MatrixLike) -> Points:
    return as_points(similarity.outputs(X), is_euclidean=similarity.width is not None)


def _held_out_collections(
    similarity: Similarity, X: MatrixLike, codes: Array, seed: int
) -> list[tuple[Points, Array]]:
    """Return halves of the identities, each as a learner of the other half maps it."""
    ids = content_ids(Rows(similarity.inputs(X)))
    classes = number_by_content(codes, ids, np.ones(len(codes)))
    distinct = np.unique(np.c_[classes, ids], axis=0, return_index=True)[1]
    classes = classes[distinct]
    if (count := int(np.count_nonzero(np.bincount(classes) > 1))) < MIN_IDENTITIES:
        raise _too_few(count, len(codes))

    def refit(train: Array) -> Similarity:
        return similarity.refit(take_rows(X, distinct[train]), classes[train].astype(str))

    splits = [
        split
        for draw in range(N_DRAWS)
        for split in class_splits(classes, 2, (seed + draw) % 2**32)
    ]
    collections = []
    for fold in held_out_folds(splits, refit, ENOUGH_ROWS):
        truth = np.unique(classes[fold.held_out], return_inverse=True)[1]
        truth = shuffle(int(truth.max()) + 1, seed)[truth]
        kept = np.argsort(truth, kind="stable")[:MAX_FOLD_ROWS]  # whole identities, at random
        rows = take_rows(X, distinct[fold.held_out[kept]])
        collections.append((_points(fold.similarity, rows), truth[kept]))
    return collections


def _links(pairs: ArrayLike | None, name: str, n_rows: int) -> Array:
    """Check constraints, of which there may be none."""
    if pairs is None or np.size(pairs) == 0:
        return np.empty((0, 2), np.intp)
    try:
        return check_pair_indices(pairs, n_rows)
    except ValueError as error:
        raise ValueError(
            f"{name} must hold pairs of row numbers from 0 to {n_rows - 1}, such as [[0, 1]]."
        ) from error


def _start(ids: Array, together: Array, apart: Array) -> Array:
    """Return the first clusters: what must be together, and copies that nothing keeps apart."""
    named = np.r_[apart, together] if len(apart) else apart  # a copy could connect any of these
    is_copy = (ids[1:] == ids[:-1]) & ~np.isin(ids[1:], ids[named])
    copies = np.flatnonzero(is_copy)[:, None] + np.arange(2)
    return components(np.r_[together, copies], len(ids))
