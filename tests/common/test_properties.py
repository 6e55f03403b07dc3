"""What must hold for any data."""

import numpy as np
import reference
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel
from support import assert_close, blobs

from similarity_learn import CSML, IEMMetricLearner, KernelCSML

START = {"reg": 0.1, "blend": {"whitened": 1, "identity": 0.3}}
STREAMING = [CSML(cv=2), CSML(2, solver="orthogonal", reg=0.1), CSML(standardize=True, **START)]
OTHERS = [
    CSML(2, solver="ratio_trace", reg=0.1, graph="knn", n_neighbors=2, weights="gaussian"),
    CSML(graph="epsilon", **START),
    KernelCSML(cv=2, **START),
    KernelCSML(cv=2, n_landmarks=6, **START),
    IEMMetricLearner(2, cv=2, **START),
]
models = st.sampled_from(STREAMING + OTHERS).map(clone)
seeds = st.integers(0, 2**16)
sizes = st.lists(st.integers(3, 12), min_size=2, max_size=5)
datasets = st.builds(blobs, sizes, st.integers(3, 30), seeds)


def assert_same_similarities(model, X, y, *other_fit, queries=None):
    expected = clone(model).fit(X, y).similarity(X)
    assert_close(model.fit(*other_fit).similarity(X if queries is None else queries), expected)


@given(models, datasets)
def test_the_similarity_is_the_formula_of_m(model, data):
    X, y = data
    queries = X[:5] + X.std(axis=0) * np.random.RandomState(0).randn(5, X.shape[1])
    inputs = queries
    if hasattr(model.fit(X, y), "landmarks_"):
        scale = 1 if model.scale_ is None else model.scale_
        inputs = rbf_kernel(queries * scale, model.landmarks_ * scale, model.gamma_)
    elif len(model.mean_) > X.shape[1]:
        inputs = np.c_[queries, np.ones(5)]
    inputs = inputs - model.mean_
    if isinstance(model, IEMMetricLearner):
        gaps = inputs[:, None] - inputs
        expected = np.exp(-np.sum(gaps @ model.M_ * gaps, axis=2) / model.width_)
    else:
        expected = reference.correlation(inputs, inputs, model.M_)
    assert_close(model.similarity(queries), expected)


@given(models, datasets, seeds)
def test_row_order_and_class_names_change_nothing(model, data, seed):
    (X, y), rng = data, np.random.RandomState(seed)
    order, names = rng.permutation(len(y)), rng.permutation(list("abcde"))
    assert_same_similarities(model, X, y, X[order], names[y[order]])


@given(models, datasets, st.floats(-8, 8))
def test_scale_changes_nothing(model, data, exponent):
    scaled = data[0] * 10**exponent
    assert_same_similarities(model, *data, scaled, data[1], queries=scaled)


@given(models, datasets, st.sampled_from([0.001, 0.01]))
def test_block_size_changes_nothing(model, data, mebibytes):
    expected = clone(model).fit(*data).similarity(data[0])
    with config_context(working_memory=mebibytes):
        assert_close(model.fit(*data).similarity(data[0]), expected)


@given(models, datasets, seeds)
def test_a_weight_is_a_number_of_copies(model, data, seed):
    X, y = data
    weights = np.random.RandomState(seed).randint(1, 4, len(y))
    weights[0] = 0
    assert_same_similarities(model, X.repeat(weights, 0), y.repeat(weights), X, y, weights)


@given(models, datasets)
def test_sparse_equals_dense(model, data):
    X, y = np.where(np.abs(data[0]) > 1, data[0], 0), data[1]
    assert_same_similarities(model, X, y, sparse.csr_array(X), y, queries=sparse.csc_matrix(X))


@given(st.sampled_from(STREAMING).map(clone), seeds, st.lists(st.integers(1, 599), max_size=6))
def test_streamed_equals_whole(model, seed, cuts):
    X, y = blobs((100, 200, 300), seed=seed)
    expected = clone(model).fit(X, y).M_
    for part in np.split(np.arange(600), sorted(set(cuts)))[::-1]:
        model.partial_fit(X[part], y[part])
    assert_close(model.M_, expected)
