"""Exact top-k search and retrieval metrics, in blocks and without hidden cut-offs.

Every function compares rows by a fitted ``learner``'s similarity, or by the cosine if there is
none. Without a ``gallery``, each row queries all the others. The metrics count a gallery row as
relevant if it has the query's label, and leave out queries that have no relevant row.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from . import _parameters as check
from ._core.arrays import Array
from ._core.energy import potential
from ._core.matches import most_similar, nearest, unit_gallery
from ._core.memory import require_memory
from ._core.rows import Rows
from ._iem import IEMMetricLearner
from ._inputs import check_rows, output_dtype, transforming_part
from ._labels import encode_labels

__all__ = ["map_at_r", "precision_at_k", "r_precision", "recall_at_k", "retrieval_scorer", "top_k"]


class _Search:
    """Queries and a gallery, as the learner maps them."""

    def __init__(self, X: Any, gallery: Any, learner: Any) -> None:
        if learner is None and hasattr(X, "columns") and hasattr(gallery, "columns"):
            _require_same_columns(X, gallery)
        learner = transforming_part(learner)
        last = _last_step(learner)

        def embed(rows: Any) -> Rows:
            return Rows(check_rows(rows if learner is None else learner.transform(rows)))

        self.width = last.width_ if isinstance(last, IEMMetricLearner) else None
        self.skip_self = gallery is None
        self.queries = embed(X)
        self.gallery = self.queries if gallery is None else embed(gallery)
        if self.queries.width != self.gallery.width:
            raise ValueError(
                f"X has {self.queries.width} features and the gallery has {self.gallery.width}. "
                "Embed both in the same way."
            )

    def matches(self, k: Any) -> Iterator[tuple[slice, Array, Array]]:
        available = len(self.gallery) - self.skip_self
        if (k := check.integer("k", k)) > available:
            raise ValueError(f"k={k} exceeds the {available} rows on offer to a query. Lower it.")
        if self.width is None:
            unit = unit_gallery(self.gallery, output_dtype(self.gallery.source))
            return most_similar(self.queries, unit, k, self.skip_self)
        found, width = nearest(self.queries, self.gallery.read(), k, self.skip_self), self.width
        return ((block, potential(squared, width), rows) for block, squared, rows in found)


def _last_step(model: Any) -> Any:
    """Look through pipelines and wrappers for the step whose similarity counts."""
    if isinstance(model, FrozenEstimator):
        return _last_step(model.estimator)
    model = transforming_part(model)
    return _last_step(model[-1]) if isinstance(model, Pipeline) else model


def _require_same_columns(X: Any, gallery: Any) -> None:
    if list(X.columns) != list(gallery.columns):
        raise ValueError("X and the gallery differ in their columns. Use gallery[X.columns].")


def top_k(X: Any, gallery: Any = None, *, k: int = 10, learner: Any = None) -> tuple[Array, Array]:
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
    search = _Search(X, gallery, learner)
    matches = search.matches(k)
    require_memory(4 * len(search.queries) * k, f"Listing {k:,} matches", "Query in batches.")
    _, similarities, indices = zip(*matches, strict=True)
    return np.concatenate(similarities), np.concatenate(indices)


def _mean_over_queries(
    per_query: Callable[[Array, Array], Array], X: Any, y: Any, gallery: Any, gallery_labels: Any,
    learner: Any, k: int | None = None,
) -> float:  # fmt: skip
    """Average per_query(hits, number of relevant rows); without k, look as far as that number."""
    if (gallery is None) != (gallery_labels is None):
        raise ValueError("gallery and gallery_labels go together. Pass both, or neither.")
    search = _Search(X, gallery, learner)
    names, own = encode_labels(y, len(search.queries))
    classes = own
    if gallery is not None:
        gallery_names, classes = encode_labels(gallery_labels, len(search.gallery))
        codes = {name: code for code, name in enumerate(gallery_names.tolist())}
        own = np.array([codes.get(name, -1) for name in names.tolist()])[own]
    relevant = np.r_[np.bincount(classes), 0][own] - search.skip_self
    if not relevant.any():
        raise ValueError("No query has a relevant row. Check that the gallery shares their labels.")
    total = 0.0
    for block, _, rows in search.matches(relevant.max() if k is None else k):
        counted = relevant[block] > 0
        hits, count = (classes[rows] == own[block, None])[counted], relevant[block][counted]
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
    X: Any, y: Any, gallery: Any = None, gallery_labels: Any = None, *, k: int = 1,
    learner: Any = None,
) -> float:  # fmt: skip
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
    X: Any, y: Any, gallery: Any = None, gallery_labels: Any = None, *, k: int = 1,
    learner: Any = None,
) -> float:  # fmt: skip
    """Return the mean share of a query's relevant rows that are in its top k.

    Papers on deep metric learning often give this name to the share of queries with any hit;
    at k = 1 that is ``precision_at_k``, whose parameters these are.
    """
    sides = (X, y, gallery, gallery_labels)
    return _mean_over_queries(_share_of_relevant, *sides, learner, check.integer("k", k))


def r_precision(
    X: Any, y: Any, gallery: Any = None, gallery_labels: Any = None, *, learner: Any = None
) -> float:
    """Return the mean precision at R, each query's number of relevant rows.

    The parameters are those of ``precision_at_k``.
    """
    return _mean_over_queries(_share_of_relevant, X, y, gallery, gallery_labels, learner)


def map_at_r(
    X: Any, y: Any, gallery: Any = None, gallery_labels: Any = None, *, learner: Any = None
) -> float:
    """Return MAP@R: the precision at each hit in the top R, summed, over R, and averaged.

    R is a query's number of relevant rows. The parameters are those of ``precision_at_k``.
    """
    return _mean_over_queries(_average_precision, X, y, gallery, gallery_labels, learner)


def retrieval_scorer(
    metric: Callable[..., float] = map_at_r, **params: Any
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


def _score(metric: Callable[..., float], estimator: Any, X: Any, y: Any) -> float:
    return metric(X, y, learner=estimator)
