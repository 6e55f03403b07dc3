import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.frozen import FrozenEstimator
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import assert_close, blobs, largest_allocation, people

from similarity_learn import CSML, GeneralizedCorrelationClassifier, IEMMetricLearner
from similarity_learn.retrieval import (
    hit_rate_at_k,
    map_at_r,
    mrr_at_k,
    ndcg_at_k,
    precision_at_k,
    r_precision,
    recall_at_k,
    retrieval_scorer,
    top_k,
)

X, y = blobs(sizes=(50, 30, 1, 9), spread=0.6)


def test_a_worked_case():
    # From the east the gallery ranks a b a a b, and from the north b a a b a.
    angles = np.radians([10, 20, 30, 40, 50])
    sides = (
        [[1, 0], [0, 1], [1, 1]],
        list("abc"),
        np.c_[np.cos(angles), np.sin(angles)],
        list("abaab"),
    )
    assert precision_at_k(*sides, k=4) == pytest.approx((3 / 4 + 2 / 4) / 2)
    assert recall_at_k(*sides, k=1) == pytest.approx((1 / 3 + 1 / 2) / 2)
    assert r_precision(*sides) == pytest.approx((2 / 3 + 1 / 2) / 2)
    assert map_at_r(*sides) == pytest.approx(((1 + 2 / 3) / 3 + 1 / 2) / 2)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_rows_that_query_each_other_match_a_loop(form):
    rho, expected = cosine_similarity(X), []
    for i in np.flatnonzero(y != 2):
        hits = [y[j] == y[i] for j in np.argsort(-rho[i]) if j != i]
        top = hits[: sum(hits)]
        expected.append(sum(np.mean(top[: r + 1]) for r in np.flatnonzero(top)) / len(top))
    with config_context(working_memory=0.01):
        assert map_at_r(form(X), y) == pytest.approx(np.mean(expected))


@pytest.mark.parametrize("kind", [CSML, IEMMetricLearner])
@pytest.mark.parametrize("k", [3, 40])
def test_top_k_ranks_by_the_learners_similarity(kind, k):
    steps = StandardScaler(), kind(3, cv=2), GeneralizedCorrelationClassifier()
    pipeline = make_pipeline(*steps).fit(X, y)
    queries = blobs(seed=1)[0]
    full = pipeline[1].similarity(pipeline[0].transform(queries), pipeline[0].transform(X))
    similarities, rows = top_k(queries, X, k=k, learner=pipeline)
    wrapped = make_pipeline(FrozenEstimator(pipeline[:2]))
    assert_array_equal(top_k(queries, X, k=k, learner=wrapped)[1], rows)
    assert_array_equal(rows, np.argsort(-full, 1)[:, :k])
    assert_close(similarities, np.take_along_axis(full, rows, 1))


def test_scorers_drive_a_search():
    scoring = {
        "map": retrieval_scorer(),
        "p": pickle.loads(pickle.dumps(retrieval_scorer(precision_at_k, k=2))),
    }
    learner = CSML(blend={"discriminant": 0, "whitened": 1})
    search = GridSearchCV(learner, {"reg": [1e3, 0.01]}, scoring=scoring, refit="map", cv=3)
    assert search.fit(*people()).best_params_ == {"reg": 0.01}


def test_validating_on_unseen_classes_keeps_what_they_need():
    rows, names = people(count=48, photos=10)
    seen = names < 8
    narrow = CSML(reg=0.01, blend={"flat": True}).fit(rows[seen], names[seen])
    model = CSML(unseen_classes=True).fit(rows[seen], names[seen])
    scores = [map_at_r(rows[~seen], names[~seen], learner=m) for m in (None, narrow, model)]
    assert scores == sorted(scores)


def test_a_large_gallery_needs_neither_the_whole_matrix_nor_a_cut_off():
    labels = np.arange(4000) % 2
    rows = np.eye(2)[labels] + 0.01 * np.random.RandomState(0).randn(4000, 2)
    with config_context(working_memory=2):
        assert largest_allocation(lambda: r_precision(rows, labels)) < 4000**2
    assert recall_at_k(rows[:2], labels[:2], rows, labels, k=2000) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: map_at_r(X, np.arange(90)), "No query has a relevant row"),
        (lambda: map_at_r(X, y, X), "go together"),
        (lambda: top_k(X, k=90), "exceeds the 89"),
        (lambda: precision_at_k(X, y, k=0), "k must be"),
        (lambda: top_k(X, X[:, :2]), "features"),
        (lambda: top_k(pd.DataFrame(X), pd.DataFrame(X).iloc[:, ::-1]), "columns"),
        (lambda: top_k(X * np.nan), "NaN"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("form", [np.array, sparse.coo_matrix])
def test_a_worked_case_of_graded_judgements(form):
    # The first query ranks the gallery 0 1 2 3, and the second 3 2 1 0. The third has no answer.
    angles = np.radians([10, 20, 30, 40])
    gains = form([[0, 1, 0, 3], [2, 0, 0, 0], [0, 0, 0, 0]])
    sides = [[1, 0], [0, 1], [1, 1]], gains, np.c_[np.cos(angles), np.sin(angles)]
    second = 1 / np.log2(3)
    assert ndcg_at_k(*sides, k=2) == pytest.approx(second / (3 + second) / 2)
    assert mrr_at_k(*sides, k=4) == pytest.approx((1 / 2 + 1 / 4) / 2)
    assert mrr_at_k(*sides, k=4, sample_weight=[3, 1, 9]) == pytest.approx((3 / 2 + 1 / 4) / 4)
    assert hit_rate_at_k(*sides, k=3) == 0.5
    assert recall_at_k(*sides, k=2) == r_precision(*sides) == 0.25
    assert map_at_r(*sides) == 0.125


@pytest.mark.parametrize("metric", [ndcg_at_k, mrr_at_k, hit_rate_at_k, precision_at_k, map_at_r])
def test_labels_equal_their_matrix_of_judgements(metric):
    same = sparse.csr_array(y[:, None] == y)
    assert metric(X, same) == pytest.approx(metric(X, y))
    assert metric(X[:30], same[:30, 30:], X[30:]) == pytest.approx(
        metric(X[:30], y[:30], X[30:], y[30:])
    )
