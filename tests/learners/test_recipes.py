"""The ways, given in the guide, to make other tools honour ρ."""

import pickle

import numpy as np
import pytest
import reference
from numpy.testing import assert_array_equal
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from support import assert_close, blobs

from similarity_learn import CSML, GeneralizedCorrelationClassifier
from similarity_learn.retrieval import map_at_r

X, y = blobs(sizes=(30, 25, 35), spread=0.5)
QUERIES = blobs(seed=1)[0]


@pytest.fixture(scope="module")
def model():
    return CSML(reg=0.1, blend={"whitened": 1}).fit(X, y)


def test_similarity_is_equation_14_and_distance_its_chord(model):
    rho = reference.correlation(QUERIES - model.mean_, X - model.mean_, model.M_)
    assert_close(model.similarity(QUERIES, X), rho)
    assert_close(model.pair_similarity(QUERIES, X[:45]), np.diag(rho))
    assert_close(model.distance(QUERIES, X), np.sqrt(2 - 2 * rho))
    assert_close(model.transform(X), (X - model.mean_) @ model.components_.T)
    assert_array_equal(model.M, model.M_)


def test_three_ways_for_k_neighbors_to_honour_the_correlation(model):
    expected = make_pipeline(model, GeneralizedCorrelationClassifier()).fit(X, y).predict(QUERIES)
    for classifier in (
        make_pipeline(model, Normalizer(), KNeighborsClassifier(1)),
        make_pipeline(model, KNeighborsClassifier(1, metric="cosine")),
        KNeighborsClassifier(1, metric=pickle.loads(pickle.dumps(model.get_metric()))),
    ):
        assert_array_equal(classifier.fit(X, y).predict(QUERIES[:8]), expected[:8])
    euclidean = make_pipeline(model, KNeighborsClassifier(1)).fit(X, y)
    assert (euclidean.predict(QUERIES) != expected).any()


def test_clustering_by_the_correlation_finds_classes_that_noise_hides():
    rows, classes = blobs(sizes=(40, 40, 40), spread=4)
    rows = np.c_[rows, 60 * np.random.RandomState(1).randn(120, 3)]
    means = KMeans(3, n_init=3, random_state=0)
    assert adjusted_rand_score(classes, means.fit_predict(rows)) < 0.2
    learner = CSML().fit(rows[::2], classes[::2])
    found = make_pipeline(Normalizer(), means).fit_predict(learner.transform(rows[1::2]))
    assert adjusted_rand_score(classes[1::2], found) > 0.9
    linkage = AgglomerativeClustering(3, metric="precomputed", linkage="average")
    found = linkage.fit_predict(learner.distance(rows[1::2]))
    assert adjusted_rand_score(classes[1::2], found) > 0.9


def test_pairs_across_sites_keep_the_learner_from_learning_the_site():
    def drawn(agreement, seed):
        rng = np.random.RandomState(seed)
        labels = np.arange(400) % 2
        site = np.where(rng.rand(400) < agreement, labels, 1 - labels)
        return (
            rng.randn(400, 6)
            + np.outer(labels, [2, 0, 0, 0, 0, 0])
            + np.outer(site, [0, 9, 9, 0, 0, 0]),
            labels,
            site,
        )

    (rows, labels, site), (new, truth, _) = drawn(0.95, 0), drawn(0.5, 1)
    pairs = np.random.RandomState(2).randint(400, size=(20_000, 2))
    same_class, same_site = (np.equal(*values[pairs.T]) for values in (labels, site))
    telling = same_class != same_site
    across = CSML().fit(rows, pairs=pairs[telling], pair_labels=same_class[telling])
    assert (
        map_at_r(new, truth, learner=across)
        > map_at_r(new, truth, learner=CSML().fit(rows, labels)) + 0.1
    )
