import io
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from support import assert_close

import similarity_learn as sl
from similarity_learn import CSML, IEMMetricLearner, KernelCSML, load, save

RNG = np.random.RandomState(0)
y = np.arange(150) % 3
# Only the first two features part the classes, and the last never varies.
X = np.c_[RNG.randn(150, 2) + 4 * np.eye(3)[y, :2], RNG.randn(150, 4), np.ones(150)]
UNITS = np.array([1e-4, 1e5, 1, 1e7, 1e-3, 10, 3])
FIXED = {"reg": 0.1, "blend": {"identity": 0.1}, "standardize": "unit"}
WITH_OFFSET = CSML(**FIXED | {"blend": {"identity": 0.1, "offset": 1.5}}, refine=True)


@pytest.mark.parametrize(
    "learner",
    [
        WITH_OFFSET,
        KernelCSML(gamma=0.05, **FIXED),
        KernelCSML(kernel="exponential", gamma=0.1, n_landmarks=40, **FIXED),
        IEMMetricLearner(2, gamma=0.05, tol=0.1, **FIXED),
    ],
    ids=["linear", "kernel", "landmarks", "iem"],
)
def test_importances_find_the_features_in_any_units_and_survive_a_file(learner):
    importances = clone(learner).fit(X, y).feature_importances_
    assert importances.sum() == pytest.approx(1)
    assert importances[:2].min() > 2 * importances[2:].max()
    assert importances[-1] == 0
    model = clone(learner).fit(sparse.csr_array(X * UNITS), y)
    save(model, file := io.BytesIO(), resumable=False)
    assert_close(load(io.BytesIO(file.getvalue())).feature_importances_, importances, 1e-3)
    assert SelectFromModel(learner).fit(X, y).get_support(indices=True).tolist() == [0, 1]


@pytest.mark.parametrize(
    "learner", [CSML(**FIXED), KernelCSML(kernel="linear", **FIXED)], ids=["formula", "probed"]
)
def test_an_importance_is_how_far_shuffling_a_feature_moves_the_output(learner):
    learner.fit(X, y)
    moves = np.zeros(7)
    for j, shift in np.ndindex(7, 150):
        shuffled = X.copy()
        shuffled[:, j] = np.roll(X[:, j], shift)
        moves[j] += np.square(learner.transform(shuffled) - learner.transform(X)).sum()
    assert_close(learner.feature_importances_, moves / moves.sum())


def test_a_stream_has_the_importances_of_a_fit():
    stream = CSML(**FIXED).partial_fit(np.r_[X, X], np.r_[y, y])
    assert_close(stream.feature_importances_, CSML(**FIXED).fit(X, y).feature_importances_)


def test_importances_that_cannot_be_had_say_why():
    assert not hasattr(CSML(), "feature_importances_")
    precomputed = KernelCSML(kernel="precomputed", reg=0.1, blend={}).fit(X @ X.T, y)
    with pytest.raises(AttributeError, match="no features"):
        precomputed.feature_importances_  # noqa: B018
    old = load(Path(__file__).parents[1] / "fixtures/format1/csml.simlearn")
    with pytest.raises(AttributeError, match="Refit"):
        old.feature_importances_  # noqa: B018
    del old.feature_names_in_
    A, B = X[:5, :4], X[5:10, :4]
    assert_close(old.pair_contributions(A, B).sum(axis=1), old.pair_similarity(A, B))


@pytest.mark.parametrize("learner", [CSML(**FIXED), WITH_OFFSET], ids=["centred", "offset"])
def test_contributions_add_up_are_free_of_units_and_stay_readable(learner):
    A, B = X[:75], X[:74:-1]
    model = clone(learner).fit(X, y)
    shares = model.pair_contributions(A, B)
    assert_close(shares.sum(axis=1), model.pair_similarity(A, B))
    assert_close(model.pair_contributions(sparse.csr_array(B), A), shares)
    assert np.abs(shares).max() < 1.5
    assert_close(model.fit(X * UNITS, y).pair_contributions(A * UNITS, B * UNITS), shares)
    with pytest.raises(ValueError, match="same number"):
        model.pair_contributions(A, X)


def test_under_a_diagonal_metric_a_contribution_is_the_product_of_the_two_values():
    model = CSML(reg=0.1, blend={"discriminant": 0, "identity": 1}, standardize=False).fit(X, y)
    U = X - X.mean(axis=0)
    U /= np.linalg.norm(U, axis=1, keepdims=True)
    assert_close(model.pair_contributions(X[:9], X[9:18]), U[:9] * U[9:18])


@pytest.mark.parametrize(
    "kind",
    [
        CSML,
        KernelCSML,
        IEMMetricLearner,
        sl.GeneralizedCorrelationClassifier,
        sl.PairVerifier,
        sl.RetrievalAdapter,
    ],
)
def test_every_parameter_has_its_own_entry_in_the_docstring(kind):
    section = kind.__doc__.split("Parameters\n")[1].split("Attributes\n")[0]
    assert set(re.findall(r"^ *(\w+) : ", section, re.MULTILINE)) == set(kind().get_params())
    assert "As in" not in section
