"""What is left at "auto"."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut
from sklearn.preprocessing import normalize
from support import assert_close, blobs, held_out_error, neighbor_error

from similarity_learn import CSML
from similarity_learn._core.dataset import Dataset
from similarity_learn._core.folds import Plan, make_folds
from similarity_learn._core.judges import NeighborJudge, PairJudge
from similarity_learn._core.linear import LinearMap
from similarity_learn._core.rows import Rows
from similarity_learn._core.search import Request, evaluate, score_embedding
from similarity_learn._core.space import Options, View


@pytest.mark.parametrize(
    ("load", "share"), [(load_wine, 0.3), (load_breast_cancer, 0.6), (load_digits, 1.2)]
)
def test_defaults_hold_up_against_plain_cosine(load, share):
    X, y = load(return_X_y=True)
    Z = X - X[::2].mean(0)
    plain = neighbor_error(cosine_similarity(Z[1::2], Z[::2]), y[::2], y[1::2])
    assert held_out_error(CSML(), X, y) <= share * plain


@pytest.mark.parametrize(
    "params",
    [{}, {"n_components": 4}, {"reg": 0.5}, {"solver": "orthogonal"}, {"solver": "ratio_trace"},
     {"blend": {"discriminant": 1, "whitened": 2, "identity": 0, "n_neighbors": 2, "flat": True}},
     {"graph": "knn", "n_neighbors": (5, 20), "weights": ("gaussian", "binary")},
     {"standardize": True}, {"center": False}],
    ids=str,
)  # fmt: skip
def test_chosen_params_obey_the_user_and_refit_without_a_search(params):
    X, y = blobs()
    model = CSML(**params).fit(X, y)
    assert model.search_results_["params"]
    assert all(model.chosen_params_.get(name, value) == value for name, value in params.items())
    again = clone(model).set_params(**model.chosen_params_).fit(X, y)
    assert again.search_results_["params"] == []
    assert_close(again.components_, model.components_, 1e-9)


def test_the_report_starts_with_the_winner_and_covers_every_solver():
    model = CSML().fit(*blobs())
    table = model.search_results_
    assert len({len(column) for column in table.values()}) == 1
    assert {p["solver"] for p in table["params"]} == {"blend", "orthogonal", "ratio_trace"}
    assert table["params"][0]["reg"] == model.chosen_params_["reg"]
    finished = np.array(table["n_folds"]) == max(table["n_folds"])
    assert table["score"][0] >= np.array(table["score"])[finished].max() - 1e-6


def test_the_best_blends_at_full_width_are_the_ones_validated_narrow():
    table = pd.DataFrame(CSML(3).fit(*blobs(spread=0.6)).search_results_)
    wide = table[table.stage == "shortlist"]
    assert wide.score.iloc[2] > wide.score.iloc[-3]
    blends = [p for p in table.params[table.stage == "final"] if p["solver"] == "blend"]
    narrowed = [p for p in blends if p["blend"]["whitened"] or p["blend"]["identity"]]
    assert len(narrowed) == 3
    assert all(params | {"n_components": 3} in narrowed for params in wide.params[:3])


@pytest.mark.parametrize("solver", ["auto", "ratio_trace", "orthogonal"])
def test_two_classes_never_get_one_dimension(solver):
    assert CSML(solver=solver).fit(*blobs(sizes=(20, 20), spread=9)).n_components_ >= 2


def test_data_too_small_to_validate_gets_the_fallback():
    X, y = blobs(sizes=(1, 1, 1), width=4)
    model = CSML().fit(X, y, sample_weight=[2, 1, 1])
    assert model.search_results_["params"] == []
    assert model.chosen_params_["blend"]["identity"] > 0


@pytest.mark.parametrize(("cv", "n_folds"), [(3, 3), (GroupKFold(2), 2), (LeaveOneGroupOut(), 5)])
def test_the_users_cv_makes_the_folds(cv, n_folds):
    X, y = blobs()
    model = CSML(cv=cv).fit(X, y, groups=np.arange(len(y)) % 5)
    assert max(model.search_results_["n_folds"]) == n_folds


def dataset(X, y, **fields):
    return Dataset(Rows(X), y, np.ones(len(y)), **fields)


def held_rows(fold):
    return fold.probe.positions[fold.judge.queries]


def test_groups_stay_on_one_side():
    X, y = blobs()
    groups = np.arange(len(y)) % 7
    folds = make_folds(dataset(X, y, groups=groups), Plan(100))
    assert len(folds) == 4
    for fold in folds:
        assert not set(groups[fold.train.rows.positions]) & set(groups[held_rows(fold)])
        seen = y[fold.probe.positions]
        assert (
            (seen[:, None] == seen) == (fold.judge.classes[:, None] == fold.judge.classes)
        ).all()


def test_copies_of_a_row_stay_on_one_side_and_folds_are_bounded():
    X, y = blobs(sizes=(300, 300, 3))
    X, y = np.tile(X, (2, 1)), np.tile(y, 2)
    for fold in make_folds(dataset(X, y), Plan(90)):
        assert len(fold.train) <= 90
        assert cdist(X[fold.train.rows.positions], X[held_rows(fold)]).min() > 0
        assert set(y[fold.train.rows.positions]) == {0, 1, 2}


def test_unseen_classes_is_never_silently_ignored():
    X, y = blobs()
    with pytest.raises(ValueError, match="makes its own folds"):
        CSML(unseen_classes=True).fit(X, y, groups=y)
    with pytest.warns(UserWarning, match="at least four"):
        CSML(unseen_classes=True, cv=2).fit(X, y)


def test_unseen_classes_are_held_out_whole():
    X, y = blobs(sizes=(6,) * 9)
    folds = make_folds(dataset(X, y), Plan(100, unseen_classes=True))
    assert folds
    for fold in folds:
        assert not set(y[fold.train.rows.positions]) & set(y[fold.probe.positions])


@pytest.mark.parametrize("euclidean", [False, True])
@pytest.mark.parametrize("queries", [np.arange(24, 36), np.arange(24)], ids=["held out", "inside"])
def test_the_neighbor_score_is_the_mean_soft_margin(euclidean, queries):
    Z = np.random.RandomState(0).randn(36, 4)
    classes = np.r_[np.repeat([0, 1, 2], 8), np.arange(12) % 3]
    points = Z if euclidean else normalize(Z)
    distances = cdist(points[queries], points[:24])
    distances[distances == 0] = np.inf
    own = classes[queries, None] == classes[:24]
    p, q = (np.where(mask, distances, np.inf).min(1) for mask in (own, ~own))
    judge = NeighborJudge(classes, 24, queries, 0.0, euclidean)
    assert score_embedding(judge, Z) == pytest.approx(expit((q - p) / (q + p) / 0.02).mean(), 1e-4)


def test_the_pair_score_is_the_area_under_the_roc_curve():
    Z = normalize(np.random.RandomState(0).randn(40, 3))
    expected = roc_auc_score(np.arange(20) < 7, (Z[::2] * Z[1::2]).sum(1))
    assert score_embedding(PairJudge(np.arange(40).reshape(-1, 2), 7), Z) == pytest.approx(expected)


def test_shared_factorisations_score_as_separate_fits_do():
    X, y = blobs()
    fold, features = make_folds(dataset(X, y), Plan(100))[0], LinearMap(Options())
    request = Request({False: [View(False)], True: [View(True)]}, ("blend", "orthogonal"), reg=0.3)
    scores = evaluate(features, fold, request.candidates(request.all_views, 3))
    train = fold.train.rows.positions
    assert len(scores) > 60
    for candidate, score in scores.items():
        params = candidate.as_params() | {"n_components": candidate.n_components or "auto"}
        embedded = CSML(**params).fit(X[train], y[train]).transform(fold.probe.read())
        assert score == pytest.approx(score_embedding(fold.judge, embedded), abs=1e-7)
