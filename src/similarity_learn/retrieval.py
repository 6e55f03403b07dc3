"""Exact top-k search and retrieval metrics, in blocks and without hidden cut-offs.

Every function compares rows by a fitted ``learner``'s similarity, or by the cosine if there is
none. Without a ``gallery``, each row queries all the others. The metrics count a gallery row as
relevant if it has the query's label, and leave out queries that have no relevant row.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator

from ._learners.base import BaseLearner
from ._typing import Labels, MatrixLike
from ._utils.arrays import Array
from ._utils.matches import Matches, best_cosines
from ._utils.memory import require_memory
from ._utils.rows import Rows
from ._validation import params as check
from ._validation.inputs import check_rows
from ._validation.labels import encode_labels
from ._wrappers import last_step, transforming_part

__all__ = ["map_at_r", "precision_at_k", "r_precision", "recall_at_k", "retrieval_scorer", "top_k"]


def _embed(
    X: MatrixLike, gallery: MatrixLike | None, learner: BaseEstimator | None
) -> tuple[Rows, Rows]:
    """Return the queries and the gallery as the learner maps them; one object if they are one."""
    have_columns = hasattr(X, "columns") and hasattr(gallery, "columns")
    if learner is None and have_columns and list(X.columns) != list(gallery.columns):  # type: ignore[union-attr]
        raise ValueError("X and the gallery differ in their columns. Use gallery[X.columns].")
    transformer = transforming_part(learner)

    def embed(rows: MatrixLike) -> Rows:
        return Rows(check_rows(rows if learner is None else transformer.transform(rows)))

    queries = embed(X)
    items = queries if gallery is None else embed(gallery)
    if queries.n_features != items.n_features:
        raise ValueError(
            f"X has {queries.n_features} features and the gallery has {items.n_features}. "
            "Embed both in the same way."
        )
    return queries, items


def _best_matches(queries: Rows, items: Rows, k: int, learner: BaseEstimator | None) -> Matches:
    """Search by the learner's own similarity, or by the cosine."""
    skip_self = items is queries
    available = len(items) - skip_self
    if k > available:
        raise ValueError(f"k={k} exceeds the {available} rows on offer to a query. Lower it.")
    step = last_step(learner)
    search = step._best_matches if isinstance(step, BaseLearner) else best_cosines
    return search(queries, items, k, skip_self)


def top_k(
    X: MatrixLike,
    gallery: MatrixLike | None = None,
    *,
    k: int = 10,
    learner: BaseEstimator | None = None,
) -> tuple[Array, Array]:
    """Find the k most similar gallery rows for each row of X; ties go to the earlier row.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_queries, n_features)
    gallery : array-like or sparse matrix of shape (n_gallery, n_features), default=None
    k : int, default=10
    learner : fitted learner, pipeline or verifier, default=None

    Returns
    -------
    similarities : ndarray of shape (n_queries, k)
        Descending.
    indices : ndarray of shape (n_queries, k)

    Examples
    --------
    >>> from similarity_learn.retrieval import top_k
    >>> top_k([[1, 0]], [[0, 1], [3, 4], [2, 0]], k=2)
    (array([[1. , 0.6]]), array([[2, 1]]))
    """
    queries, items = _embed(X, gallery, learner)
    matches = _best_matches(queries, items, check.integer("k", k), learner)
    require_memory(4 * len(queries) * k, f"Listing {k:,} matches", "Query in batches.")
    _, similarities, indices = zip(*matches, strict=True)
    return np.concatenate(similarities), np.concatenate(indices)


def _mean_over_queries(
    per_query: Callable[[Array, Array], Array],
    X: MatrixLike,
    y: Labels,
    gallery: MatrixLike | None,
    gallery_labels: Labels | None,
    learner: BaseEstimator | None,
    k: int | None = None,
) -> float:
    """Average per_query(hits, number of relevant rows); without k, look as far as that number."""
    if (gallery is None) != (gallery_labels is None):
        raise ValueError("gallery and gallery_labels go together. Pass both, or neither.")
    queries, items = _embed(X, gallery, learner)
    names, own = encode_labels(y, len(queries))
    classes = own
    if gallery_labels is not None:
        gallery_names, classes = encode_labels(gallery_labels, len(items))
        codes = {name: code for code, name in enumerate(gallery_names.tolist())}
        own = np.array([codes.get(name, -1) for name in names.tolist()])[own]
    relevant = np.r_[np.bincount(classes), 0][own] - (gallery is None)
    if not relevant.any():
        raise ValueError("No query has a relevant row. Check that the gallery shares their labels.")
    total = 0.0
    for block, _, rows in _best_matches(queries, items, k or int(relevant.max()), learner):
        counted = relevant[block] > 0
        hits = (classes[rows] == own[block, None])[counted]
        count = relevant[block][counted]
        if k is None:
            hits &= np.arange(hits.shape[1]) < count[:, None]
        total += float(per_query(hits, count).sum())
    return total / int(np.count_nonzero(relevant))


def _share_of_relevant(hits: Array, relevant: Array) -> Array:
    return np.asarray(hits.sum(axis=1) / relevant)


def _average_precision(hits: Array, relevant: Array) -> Array:
    precisions = hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)
    return np.asarray(precisions.sum(axis=1, where=hits) / relevant)


def precision_at_k(
    X: MatrixLike,
    y: Labels,
    gallery: MatrixLike | None = None,
    gallery_labels: Labels | None = None,
    *,
    k: int = 1,
    learner: BaseEstimator | None = None,
) -> float:
    """Return the mean share of a query's top k rows that are relevant.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_queries, n_features)
    y : array-like of shape (n_queries,)
    gallery : array-like or sparse matrix of shape (n_gallery, n_features), default=None
    gallery_labels : array-like of shape (n_gallery,), default=None
    k : int, default=1
    learner : fitted learner or pipeline, default=None
    """
    sides = (X, y, gallery, gallery_labels)
    return _mean_over_queries(
        lambda hits, _: hits.mean(axis=1), *sides, learner, check.integer("k", k)
    )


def recall_at_k(
    X: MatrixLike,
    y: Labels,
    gallery: MatrixLike | None = None,
    gallery_labels: Labels | None = None,
    *,
    k: int = 1,
    learner: BaseEstimator | None = None,
) -> float:
    """Return the mean share of a query's relevant rows that are in its top k.

    Papers on deep metric learning often give this name to the share of queries with any hit;
    at k = 1 that is ``precision_at_k``, whose parameters these are.
    """
    sides = (X, y, gallery, gallery_labels)
    return _mean_over_queries(_share_of_relevant, *sides, learner, check.integer("k", k))


def r_precision(
    X: MatrixLike,
    y: Labels,
    gallery: MatrixLike | None = None,
    gallery_labels: Labels | None = None,
    *,
    learner: BaseEstimator | None = None,
) -> float:
    """Return the mean precision at R, each query's number of relevant rows.

    The parameters are those of ``precision_at_k``.
    """
    return _mean_over_queries(_share_of_relevant, X, y, gallery, gallery_labels, learner)


def map_at_r(
    X: MatrixLike,
    y: Labels,
    gallery: MatrixLike | None = None,
    gallery_labels: Labels | None = None,
    *,
    learner: BaseEstimator | None = None,
) -> float:
    """Return MAP@R: the precision at each hit in the top R, summed, over R, and averaged.

    R is a query's number of relevant rows. The parameters are those of ``precision_at_k``.
    """
    return _mean_over_queries(_average_precision, X, y, gallery, gallery_labels, learner)


def retrieval_scorer(
    metric: Callable[..., float] = map_at_r, **params: object
) -> Callable[..., float]:
    """Make a ``scoring=`` argument in which the held-out rows query each other.

    Parameters
    ----------
    metric : callable, default=map_at_r
        One of this module's metrics.
    **params
        For the metric, such as ``k``.
    """
    if not callable(metric):
        raise TypeError(f"metric must be a function such as map_at_r; got {metric!r}.")
    return partial(_score, partial(metric, **params))


def _score(
    metric: Callable[..., float], estimator: BaseEstimator, X: MatrixLike, y: Labels
) -> float:
    return metric(X, y, learner=estimator)
