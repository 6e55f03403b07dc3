"""Tables on which a matcher that learns from its own table could go wrong."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from support import customer_records, with_a_slip

from similarity_learn import RecordMatcher

FRAME, WHO = customer_records(400)


def labels_of(frame):
    return RecordMatcher().fit_predict(frame)


@pytest.mark.parametrize("n_people", [1, 2, 12, 60, 1000])
def test_without_duplicates_nothing_is_merged(n_people):
    assert len(set(labels_of(customer_records(n_people, 0)[0]))) >= 0.995 * n_people


@pytest.mark.parametrize(("n_people", "share"), [(12, 0.4), (60, 0.3), (1000, 0.005), (200, 1)])
def test_few_or_many_duplicates_are_found(n_people, share):
    frame, who = customer_records(n_people, share)
    assert adjusted_rand_score(who, labels_of(frame)) > 0.85


def test_exact_copies_are_grouped_and_change_nothing_else():
    rows = np.r_[: len(FRAME), [0] * 300, 1:50]
    assert adjusted_rand_score(labels_of(FRAME)[rows], labels_of(FRAME.iloc[rows])) == 1
    assert not labels_of(FRAME.iloc[[0] * 30]).any()


@pytest.mark.parametrize("placeholder", ["unknown", "to be confirmed"])
def test_a_placeholder_in_many_rows_joins_nothing(placeholder):
    frame = FRAME.copy()
    frame.loc[WHO % 2 == 0, ["street", "town"]] = placeholder
    frame.loc[len(frame)] = frame.loc[len(frame) + 1] = [None, None, placeholder, placeholder, None]
    assert adjusted_rand_score(np.r_[WHO, -1, -2], labels_of(frame)) > 0.9


def test_empty_and_nearly_empty_records_stay_alone():
    vague = pd.DataFrame({"town": [None] * 50 + [FRAME.town[0]] * 50})
    labels = labels_of(pd.concat([FRAME, vague]))
    assert (np.bincount(labels)[labels[-100:]] == 1).all()
    assert adjusted_rand_score(WHO, labels[:-100]) > 0.95
    assert labels_of(vague[:3]).tolist() == [0, 1, 2]


def test_one_column():
    whole = FRAME.fillna("").agg(" ".join, axis=1).to_frame("all")
    assert adjusted_rand_score(WHO, labels_of(whole)) > 0.9


def test_two_rows():
    assert labels_of(FRAME.iloc[[WHO[-1], -1]]).tolist() == [0, 0]


@pytest.mark.parametrize("n_others", [0, len(FRAME)])
def test_one_huge_identity(n_others):
    rng = np.random.RandomState(0)
    person = ["margarethe", "oberholzer", "17 lindenallee", "winterthur", "19570311"]
    crowd = pd.DataFrame([with_a_slip(person, rng) for _ in range(500)], columns=FRAME.columns)
    labels = labels_of(pd.concat([crowd, FRAME[:n_others]]))
    assert np.mean(labels[:500] == np.median(labels[:500])) > 0.97
    assert adjusted_rand_score(WHO[:n_others], labels[500:]) > 0.95


def test_numbered_names_are_no_huge_identity():
    frame = pd.DataFrame({"name": [f"Customer no. {i}" for i in range(300)], "town": "Leeds"})
    assert len(set(labels_of(frame))) > 285


@pytest.mark.parametrize("n_sources", [6, 7, 12])
@pytest.mark.parametrize("are_sources_known", [False, True])
def test_everybody_is_in_many_tables(n_sources, are_sources_known):
    rng, who = np.random.RandomState(0), np.tile(np.arange(100), n_sources)
    rows = [with_a_slip(values, rng) for values in FRAME.to_numpy()[who]]
    sources = np.arange(len(who)) // 100 if are_sources_known else None
    labels = RecordMatcher(unique_sources=are_sources_known).fit_predict(rows, sources=sources)
    assert adjusted_rand_score(who, labels) > 0.85


@pytest.mark.parametrize("letters", ["ABCKMX", "K"])
def test_a_model_number_is_no_id(letters):
    rng = np.random.RandomState(0)
    codes = ["".join(rng.choice(list(letters), 3)) + f"-{n}" for n in rng.choice(9999, 300, False)]
    frame = pd.DataFrame({"sku": codes, "name": rng.choice(FRAME["last"][:60], 300)})
    assert len(set(labels_of(frame))) > 290


@pytest.mark.parametrize(
    "values",
    [["Cable 1.5 m", "Cable 15 m"], ["C++", "C#"], pd.array([2**60, 2**60 + 1, None], "Int64")],
)
def test_a_small_difference_is_no_copy(values):
    assert RecordMatcher().fit(pd.DataFrame({"x": values})).explain([[0, 1]]).agreement < 1


def test_a_table_without_candidates_takes_verdicts():
    model = RecordMatcher().fit([["Ada Okafor"], ["Ada Okafor"], ["Tomas Brandt"]])
    assert repr(model.explain(model.review())) == ""
    assert model.calibrate([[0, 2]], [False]).predict([["Ada Okafo"]]).tolist() == [0]
    with pytest.raises(ValueError, match="held text"):
        model.predict([[1.5]])
