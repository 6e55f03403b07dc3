"""Close calls between matches do not depend on rounding."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize
from support import blobs

from similarity_learn import CSML, GeneralizedCorrelationClassifier, IEMMetricLearner
from similarity_learn._shared.nearest import smallest
from similarity_learn.retrieval import map_at_r, top_k

X, y = blobs(sizes=(51, 50), width=70)
START = {"reg": 0.1, "blend": {"whitened": 1}}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("k", [2, 30])
@pytest.mark.parametrize(
    "learner", [None, CSML(**START), IEMMetricLearner(gamma=1e-3, max_iter=0, **START)], ids=repr
)
def test_copies_rank_in_their_order_whatever_the_batch(dtype, k, learner):
    learner = learner and learner.fit(X, y)
    queries = (X + 0.3 * np.random.RandomState(0).randn(*X.shape)).astype(dtype)
    gallery = np.tile(X, (3, 1)).astype(dtype)
    distinct = top_k(queries, gallery[:101], k=10, learner=learner)[1]
    expected = (distinct[:, :, None] + [0, 101, 202]).reshape(101, -1)[:, :k]
    for rows in (slice(None), slice(7), slice(100, 101)):
        assert_array_equal(top_k(queries[rows], gallery, k=k, learner=learner)[1], expected[rows])


@pytest.mark.parametrize("offset", [0, 30, 3000])
def test_single_precision_finds_the_neighbors_and_distances_of_double(offset):
    rows = (X + offset).astype(np.float32)
    unit = normalize(rows.astype(float))
    distances = cdist(unit, unit)
    found, indices = GeneralizedCorrelationClassifier().fit(rows, y).kneighbors(rows, 5)
    assert_array_equal(indices, distances.argsort(1)[:, :5])
    assert (found[:, 0] == 0).all()
    np.testing.assert_allclose(found, np.sort(distances)[:, :5], rtol=1e-4)
    assert_array_equal(top_k(rows, k=4)[1], indices[:, 1:])


def test_long_rankings_withstand_an_offset():
    rows, labels = blobs(sizes=(150, 150))
    rows = (rows + 3000).astype(np.float32)
    assert map_at_r(rows, labels) == pytest.approx(map_at_r(rows.astype(float), labels))


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("length", [1e-30, 1, 1e30])
def test_rows_of_any_length_and_zero_rows(form, length):
    gallery = form(np.float32([[0, 0], [3, 4], [1, 0], [2, 0]]) * np.float32(length))
    cosines, rows = top_k(form(np.float32([[1, 0], [0, 0]])), gallery, k=4)
    assert rows.tolist() == [[2, 3, 1, 0], [0, 1, 2, 3]]
    np.testing.assert_allclose(cosines, [[1, 1, 0.6, 0], [0, 0, 0, 0]], rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("digits", [0, 9])
def test_a_long_ranking_is_that_of_a_stable_sort(dtype, digits):
    values = np.random.RandomState(0).randn(20, 200).round(digits).astype(dtype)
    columns, found = smallest(values.copy(), 120)
    assert (columns == np.argsort(values, axis=1, kind="stable")[:, :120]).all()
    assert (found == np.sort(values, axis=1)[:, :120]).all()
