"""Subclasses, pipelines and other wrappers agree with the model inside."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from support import assert_close, blobs

from similarity_learn import CSML, IEMMetricLearner, KernelCSML, draw_pairs
from similarity_learn import GeneralizedCorrelationClassifier as Nearest
from similarity_learn.retrieval import map_at_r, precision_at_k, retrieval_scorer, top_k

X, y = blobs(spread=0.7)
START = {"reg": 0.1, "blend": {"whitened": 1}}


@pytest.mark.parametrize(("kind", "params"), [(CSML, {}), (IEMMetricLearner, {"gamma": 0.1})])
def test_every_comparison_honours_an_overridden_transform(kind, params):
    class Squashed(kind):
        def transform(self, X):
            return super().transform(np.tanh(X))

    rows = np.tanh(X)
    model = Squashed(**START, **params).fit(rows, y)
    plain = kind(**START, **params).fit(rows, y)
    assert_close(model.similarity(X), plain.similarity(rows))
    assert_close(model.distance(X, X[:3]), plain.distance(rows, rows[:3]))
    assert_close(model.pair_similarity(X, X[::-1]), plain.pair_similarity(rows, rows[::-1]))
    assert model.get_metric()(X[0], X[1]) == pytest.approx(plain.distance(rows)[0, 1])
    assert_close(top_k(X, learner=model)[0], top_k(rows, learner=plain)[0])


class Sampler(BaseEstimator):
    """As those of imbalanced-learn, it acts only in fit."""

    def fit_resample(self, X, y):
        return X, y


def test_retrieval_looks_through_every_wrapper():
    scaler = StandardScaler().fit(X)
    learner = CSML(**START).fit(scaler.transform(X), y)
    expected = top_k(scaler.transform(X), learner=learner)[0]
    whole = make_pipeline(StandardScaler(), CSML(**START), Nearest()).fit(X, y)
    for model in [
        FrozenEstimator(whole),
        make_pipeline(FrozenEstimator(whole)),
        GridSearchCV(whole, {"csml__reg": [0.1]}, cv=2).fit(X, y),
        make_pipeline(scaler, make_pipeline(learner, LogisticRegression())),
        Pipeline([("a", scaler), ("b", Sampler()), ("c", learner), ("d", "passthrough")]),
    ]:
        assert_close(top_k(X, learner=model)[0], expected)
    with pytest.raises(TypeError, match="no transform"):
        top_k(X, learner=LogisticRegression().fit(X, y))


def test_retrieval_takes_a_classifiers_matrix():
    factors = np.arange(1.0, 7)
    expected = top_k(X * factors)[0]
    weighted = Nearest(M=np.diag(factors**2))
    assert_close(top_k(X, learner=weighted.fit(X, y))[0], expected)
    unchanged = StandardScaler(with_mean=False, with_std=False)
    assert_close(top_k(X, learner=make_pipeline(unchanged, weighted).fit(X, y))[0], expected)
    assert_close(top_k(X, learner=Nearest().fit(X, y))[0], top_k(X)[0])


def test_an_exported_matrix_keeps_columns_in_any_units():
    rows = X * 10.0 ** np.arange(-9, 9, 3)
    model = CSML(standardize="unit", **START).fit(rows, y)
    alone = Nearest(M=model.M_).fit(rows - model.mean_, y)
    assert_close(alone.kneighbors(n_neighbors=5)[0], np.sort(model.distance(rows))[:, 1:6])


def test_several_scorers_take_the_queries_weights():
    weights = 1 + np.arange(45) % 3
    scoring = {"map": retrieval_scorer(), "first": retrieval_scorer(precision_at_k)}
    split = [(np.arange(25), np.arange(25, 45))]
    search = GridSearchCV(CSML(**START), {}, scoring=scoring, refit=False, cv=split)
    found = search.fit(X, y, sample_weight=weights).cv_results_["mean_test_first"][0]
    best = top_k(X[25:], k=1, learner=CSML(**START).fit(X[:25], y[:25], weights[:25]))[1][:, 0]
    hits = y[25:][best] == y[25:]
    # Older releases of scikit-learn do not pass the weights on to scorers.
    assert found in (pytest.approx(np.average(hits, weights=weights[25:])), hits.mean())


def test_unlabelled_rows_are_no_class():
    partial = np.where(np.arange(45) < 15, -1, y)
    pairs, same = draw_pairs(partial, 200, unknown_label=-1)
    assert pairs.min() == 15
    assert ((y[pairs[:, 0]] == y[pairs[:, 1]]) == same).all()
    model = CSML(unknown_label=-1, **START).fit(X, partial)
    each_alone = np.where(partial < 0, 100 + np.arange(45), y)
    assert map_at_r(X, partial, learner=model) == map_at_r(model.transform(X), each_alone)


def test_arrow_tables_have_names():
    table = pa.table(dict(zip("abcdef", X.T, strict=True)))
    reordered = table.select(list("fedcba"))
    assert top_k(table.slice(0, 3), table, k=1)[1].ravel().tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="differ in their columns"):
        top_k(table, reordered)
    with pytest.raises(ValueError, match="differ in their columns"):
        KernelCSML(landmarks=reordered, gamma=0.1, **START).fit(table, y)
