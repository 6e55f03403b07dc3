import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.metrics.pairwise import cosine_similarity, rbf_kernel
from support import assert_close, blobs, held_out_error

from similarity_learn import CSML, IEMMetricLearner, KernelCSML

MODELS = {
    "linear": (CSML(standardize="unit"), 6),
    "wide": (CSML(standardize=True), 80),
    "exact kernel": (KernelCSML(gamma=0.02), 6),
    "landmarks": (KernelCSML(gamma=0.02, n_landmarks=20), 6),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("shares", [{}, {"whitened": 1}], ids=["discriminant", "full rank"])
def test_the_offset_moves_the_last_column_and_nothing_else(name, shares):
    model, n_features = MODELS[name]
    X, y = blobs(width=n_features)
    X, y = np.r_[X, X[:2]], np.r_[y, y[:2]]
    plain = clone(model).set_params(reg=0.1, blend=shares).fit(X, y)
    moved = clone(plain).set_params(blend=shares | {"offset": 1.5}).fit(X, y)
    Z = moved.transform(X)
    d = plain.n_components_
    assert moved.n_components_ == d + (not shares)
    assert_close((Z - Z.mean(0))[:, :d], plain.transform(X))
    assert_close(np.abs(Z.mean(0)), np.eye(Z.shape[1])[-1] * 1.5 * np.sqrt(Z.var(0).sum()))
    assert_close(np.cov(Z.T, bias=True), np.diag(moved.eigenvalues_))
    inputs = X if isinstance(model, CSML) else rbf_kernel(X, moved.landmarks_, 0.02)
    assert_close(Z, (inputs - moved.mean_) @ moved.components_.T)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_longer_tail_of_the_last_column_points_away_from_the_origin(sign):
    X, y = blobs(width=2, sizes=(200, 200))
    X[:, 1] = sign * 0.1 * np.random.RandomState(0).exponential(size=400)
    blend = {"discriminant": 0, "identity": 1, "offset": 1}
    last = CSML(reg=0.1, blend=blend).fit_transform(X, y)[:, -1]
    assert last.mean() * np.mean((last - last.mean()) ** 3) > 0


def test_the_added_offset_column_acts_as_an_appended_constant_in_any_precision():
    X, y = blobs()
    Z = CSML(reg=0.1, blend={}).fit_transform(X, y)
    expected = cosine_similarity(np.c_[Z, np.full(len(Z), 1.5)])
    model = CSML(reg=0.1, blend={"offset": 1.5}).fit(X, y)
    assert_close(model.similarity(X), expected, 0.02)
    assert_close(model.similarity(X.astype(np.float32)), model.similarity(X), 1e-4)
    assert_close(model.similarity(sparse.csr_array(X)), model.similarity(X))


def test_the_default_separates_classes_along_one_ray():
    rng = np.random.RandomState(0)
    y = rng.randint(5, size=300)
    X = rng.randn(300, 4) + 5 * y[:, None]
    assert held_out_error(CSML(reg=0.1, blend={"whitened": 1}), X, y) > 0.1
    assert held_out_error(model := CSML(cv=2), X, y) < 0.02
    assert model.chosen_params_["blend"]["offset"] > 0
    assert held_out_error(CSML(), *load_iris(return_X_y=True)) < 0.06


@pytest.mark.parametrize("model", [CSML(center=False, cv=2), IEMMetricLearner(cv=2)], ids=repr)
def test_there_is_no_offset_without_a_centre_or_for_a_distance(model):
    assert model.fit(*blobs()).chosen_params_["blend"]["offset"] == 0
    with pytest.raises(ValueError, match="offset"):
        model.set_params(blend={"offset": 1}).fit(*blobs())
