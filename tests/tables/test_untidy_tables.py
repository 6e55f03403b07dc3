"""The table estimators on text, many levels, the calendar, skew, and rows unlike those of fit."""

import numpy as np
import pandas as pd
import pytest
from support import assert_close

from similarity_learn import SimilarCasesClassifier, SimilarCasesRegressor


@pytest.fixture
def rng():
    return np.random.RandomState(0)


def score_on_the_rest(table, y, n_train=300):
    model = SimilarCasesRegressor().fit(table[:n_train], y[:n_train])
    return model.score(table[n_train:], y[n_train:])


def coverage_of(model, rows, truth):
    low, high = model.predict_interval(rows).T
    return np.mean((low <= truth) & (truth <= high))


def test_the_words_of_a_text_count(rng):
    words = rng.choice(["oak", "pine", "gold", "tin", "red", "old", "new", "big"], (500, 4))
    table = pd.DataFrame({"title": [f"{' '.join(row)} lot {i}" for i, row in enumerate(words)]})
    assert score_on_the_rest(table, 1.0 * (words == "gold").any(axis=1)) > 0.8


def test_levels_beyond_the_frequent_ones_count(rng):
    city = rng.permutation(np.arange(600) % 100)
    table = pd.DataFrame({"city": pd.Categorical(city)})
    assert score_on_the_rest(table, rng.randn(100)[city] + 0.1 * rng.randn(600), 400) > 0.9


def test_the_weekday_and_the_season_count(rng):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.randint(2000, size=500), "D")
    y = (days.day_of_week > 4) + np.sin(days.day_of_year / 58) + 0.1 * rng.randn(500)
    assert score_on_the_rest(pd.DataFrame({"day": days}), np.asarray(y)) > 0.9


def test_a_rare_outcome_keeps_its_rate_among_equal_rows():
    kinds = np.repeat(["a", "b"], 1000)[:, None]
    y = np.r_[np.arange(1000) < 40, np.arange(1000) < 500]
    model = SimilarCasesClassifier().fit(kinds, y)
    assert model.predict_proba([["a"], ["b"]])[:, 1] == pytest.approx([0.04, 0.5], abs=0.01)
    assert y[model.kneighbors([["a"]], 30, return_distance=False)].mean() < 0.2


def test_counts_are_never_below_zero(rng):
    X = rng.randn(400, 2)
    model = SimilarCasesRegressor().fit(X[:200], rng.poisson(np.exp(1.5 * X[:200, 0] - 1)))
    assert min(model.predict(X).min(), model.predict_interval(X).min()) >= 0


@pytest.mark.parametrize("wild", [lambda y: -9999, np.sum], ids=["sentinel", "total"])
def test_one_wild_outcome_is_left_out(rng, wild):
    X = rng.rand(101, 2)
    y = 5 + X[:100, 0] + 0.05 * rng.randn(100)
    with pytest.warns(UserWarning, match="left out"):
        model = SimilarCasesRegressor().fit(X, np.r_[y, wild(y)])
    assert_close(model.predict(X), SimilarCasesRegressor().fit(X[:100], y).predict(X))


def test_intervals_hold_on_later_dates_and_an_unseen_season_is_far(rng):
    table = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=300, freq="7D")})
    y = np.arange(300) / 20 + 0.1 * rng.randn(300)
    assert (
        coverage_of(SimilarCasesRegressor().fit(table[:250], y[:250]), table[250:], y[250:]) > 0.8
    )
    spring = SimilarCasesRegressor().fit(table[:20], y[:20])
    assert spring.is_far(table.iloc[[10, 40]]).tolist() == [False, True]


def test_intervals_hold_for_a_new_level_and_a_first_missing_value(rng):
    maker = np.arange(600) // 10
    table = pd.DataFrame({"maker": pd.Categorical(maker), "size": rng.randn(600)})
    y = rng.randn(60)[maker] + table["size"].to_numpy() + 0.1 * rng.randn(600)
    model = SimilarCasesRegressor().fit(table[:300], y[:300])
    assert coverage_of(model, table[300:], y[300:]) > 0.75
    assert coverage_of(model, table[:300].assign(size=np.nan), y[:300]) > 0.75


def test_useless_levels_get_no_credit_and_cases_can_be_looked_up(rng):
    columns = {name: pd.Categorical(rng.randint(50, size=300)) for name in "abc"}
    table = pd.DataFrame({"x": rng.randn(300), **columns})
    table.index = pd.MultiIndex.from_product([list("pqr"), range(100)])
    model = SimilarCasesRegressor().fit(table, table.x + 0.5 * rng.randn(300))
    assert model.feature_importances_[0] > 0.9
    distances, rows = model.kneighbors(table[:2], 5)
    explanation = model.explain(table[:2], 5)
    assert_close(explanation.apartness, distances)
    assert table.loc[list(explanation.case_index[0])].equals(table.iloc[rows[0]])
