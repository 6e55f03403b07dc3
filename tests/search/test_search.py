"""What is left at "auto"."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut
from support import assert_close, blobs, held_out_error, neighbor_error

from similarity_learn import CSML
from similarity_learn._features.linear import LinearMap
from similarity_learn._features.space import FeatureParams, FixedParams
from similarity_learn._search.candidates import SearchSpace
from similarity_learn._search.evaluate import evaluate
from similarity_learn._search.folds import CVConfig, make_folds
from similarity_learn._supervision.scorers import score_embedding
from similarity_learn._validation.supervision import make_dataset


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
    [
        {},
        {"n_components": 4},
        {"reg": 0.5},
        {"solver": "orthogonal"},
        {"solver": "ratio_trace"},
        {
            "blend": {
                "discriminant": 1,
                "whitened": 2,
                "identity": 0,
                "n_neighbors": 2,
                "flat": True,
            }
        },
        {"graph": "knn", "n_neighbors": (5, 20), "weights": ("gaussian", "binary")},
        {"standardize": True},
        {"center": False},
    ],
    ids=str,
)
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


def test_shared_factorisations_score_as_separate_fits_do():
    X, y = blobs()
    fold, features = make_folds(make_dataset(X, y), CVConfig(100))[0], LinearMap(FixedParams())
    search_space = SearchSpace(
        [[FeatureParams(False)], [FeatureParams(True)]], ("blend", "orthogonal"), reg=0.3
    )
    scores = evaluate(features, fold, search_space.candidates(search_space.all_features, 3))
    train = fold.train.rows.positions
    assert len(scores) > 60
    for candidate, score in scores.items():
        params = candidate.as_params()
        embedded = CSML(**params).fit(X[train], y[train]).transform(fold.X_val.read())
        assert score == pytest.approx(score_embedding(fold.scorer, embedded), abs=1e-7)
