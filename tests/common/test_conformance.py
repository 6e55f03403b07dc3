"""scikit-learn's contracts away from the defaults, which test_every_estimator.py covers."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks, estimator_html_repr
from support import assert_close, blobs, every_pair, largest_allocation

from similarity_learn import (
    CSML,
    BaseLearner,
    GalleryClassifier,
    GeneralizedCorrelationClassifier,
    IEMMetricLearner,
    KernelCSML,
)

pytestmark = pytest.mark.usefixtures("one_fold")

X, y = blobs()
START = {"reg": 0.1, "blend": {"whitened": 1}}
QUICK = [CSML(**START), KernelCSML(gamma=0.05, **START), IEMMetricLearner(gamma=0.05, **START)]
MODES = [
    CSML(solver="orthogonal", reg=0, center=False),
    CSML(solver="ratio_trace", reg=0.1, graph="knn", weights="gaussian", class_weight="balanced"),
    CSML(graph="epsilon", **START),
    KernelCSML(n_landmarks=8, gamma=0.1, **START),
    KernelCSML(kernel="precomputed", **START),
    KernelCSML(solver="orthogonal", gamma=0.1, reg=0, coef_reg=1e-3, center=False),
    IEMMetricLearner(n_neighbors="all", mu=0.5, gamma=0.1, **START),
    IEMMetricLearner(n_neighbors=6, init="pca", gamma=0.1, n_landmarks=8),
    GeneralizedCorrelationClassifier(n_neighbors=3),
    GeneralizedCorrelationClassifier(n_neighbors="auto"),
    GalleryClassifier("passthrough"),
]


# Several checks ask for one dimension.
@pytest.mark.filterwarnings("ignore::similarity_learn.OneDimensionWarning")
@estimator_checks.parametrize_with_checks(MODES)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("learner", QUICK, ids=repr)
def test_pairs_pass_through_a_pipeline_with_and_without_routing(learner):
    pairs = every_pair(y)
    expected = clone(learner).fit(X, **pairs).transform(X)
    pipeline = make_pipeline(clone(learner))
    named = {f"{pipeline.steps[0][0]}__{name}": value for name, value in pairs.items()}
    assert_close(pipeline.fit(X, **named).transform(X), expected)
    with config_context(enable_metadata_routing=True):
        routed = make_pipeline(clone(learner).set_fit_request(pairs=True, pair_labels=True))
        assert_close(routed.fit_transform(X, **pairs), expected)


def test_weights_and_groups_are_routed():
    extras = {"sample_weight": 1 + np.arange(len(y)) % 3, "groups": np.arange(len(y)) % 4}
    learner = CSML(cv=GroupKFold(2))
    with config_context(enable_metadata_routing=True):
        routed = clone(learner).set_fit_request(sample_weight=True, groups=True)
        pipeline = make_pipeline(routed, GeneralizedCorrelationClassifier()).fit(X, y, **extras)
    assert_close(pipeline[0].M_, learner.fit(X, y, **extras).M_)


class Scaled(CSML):
    """A downstream learner with one more parameter."""

    def __init__(self, factor=1.0, n_components=3, reg=0.1, solver="orthogonal"):
        super().__init__(n_components, reg=reg, solver=solver)
        self.factor = factor

    def fit(self, X, y):
        self.rows_seen_ = len(X)
        return super().fit(X, y)

    def transform(self, X):
        return self.factor * super().transform(X)


def test_a_subclass_survives_clone_a_parallel_search_and_pickle():
    pipeline = make_pipeline(Scaled(), GeneralizedCorrelationClassifier())
    search = GridSearchCV(pipeline, {"scaled__factor": [0.0, 2.0]}, cv=3, n_jobs=2).fit(X, y)
    best = pickle.loads(pickle.dumps(search.best_estimator_[0]))
    assert (best.factor, best.rows_seen_) == (2.0, len(X))
    assert_close(best.transform(X), 2 * CSML(3, reg=0.1, solver="orthogonal").fit_transform(X, y))


@pytest.mark.parametrize("learner", QUICK, ids=repr)
def test_a_fitted_pipeline_serves_several_threads(learner):
    pipeline = make_pipeline(clone(learner), GeneralizedCorrelationClassifier()).fit(X, y)
    batches = [blobs(seed=seed)[0] for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(
            list(pool.map(pipeline.predict, batches)), list(map(pipeline.predict, batches))
        )


def test_showing_a_model_does_not_build_its_matrix():
    model = CSML(2, solver="orthogonal", reg=0.1).fit(*blobs(width=3000))
    shown = largest_allocation(lambda: (dir(model), repr(model), estimator_html_repr(model)))
    assert shown < 8 * 3000**2 / 4 < largest_allocation(lambda: model.M_)


@pytest.mark.parametrize("learner", QUICK, ids=repr)
def test_completion_offers_the_matrix_of_a_fitted_model(learner):
    assert isinstance(learner, BaseLearner)
    assert not {"M", "M_", "components_"} & set(dir(learner))
    assert {"M", "M_", "components_", "similarity"} <= set(dir(clone(learner).fit(X, y)))
