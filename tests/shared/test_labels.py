"""Labels keep their identity, whatever holds them."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import assert_close, blobs

from similarity_learn import CSML, GeneralizedCorrelationClassifier, draw_pairs, load, save

X, y = blobs()
PAPER = {"n_components": 2, "solver": "ratio_trace", "reg": 0.1}
IDS = np.array([2**60, 2**60 + 1, 5])[y].tolist()  # the first two are one float
GAPPED = [None] * 9 + IDS[9:]


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series(IDS, dtype="Int64"),
        pd.Series(IDS, dtype="category"),
        pd.array(IDS, dtype="UInt64"),
        pl.Series(IDS),
        [-5 if label == 5 else label + 2**63 for label in IDS],
        pd.Series(y == 1, dtype="boolean"),
    ],
)
def test_labels_come_back_as_they_were_given(labels, tmp_path):
    save(GeneralizedCorrelationClassifier().fit(X, labels), tmp_path / "model")
    found, given = load(tmp_path / "model").predict(X).tolist(), np.array(list(labels), object)
    assert found == given.tolist()
    assert isinstance(found[0], int)  # bool included


@pytest.mark.parametrize(
    "labels", [pd.Series(GAPPED, dtype="Int64"), pl.Series(GAPPED), GAPPED, [np.nan] * 9 + IDS[9:]]
)
def test_large_ids_stay_apart_beside_missing_labels(labels):
    expected = CSML(unknown_label=-1, **PAPER).fit(X, np.r_[[-1] * 9, y[9:]])
    assert_close(CSML(unknown_label=np.nan, **PAPER).fit(X, labels).M_, expected.M_)


@pytest.mark.parametrize("copies", [1, 10])
def test_a_stream_keeps_signed_and_unsigned_ids_apart(copies):
    rows, ids, model = np.tile(X, (copies, 1)), np.tile(IDS, copies), CSML(**PAPER)
    model.partial_fit(rows, ids.astype(np.uint64)).partial_fit(rows, ids)
    assert_close(model.M_, CSML(**PAPER).fit(X, y).M_)


def test_a_batch_of_another_kind_of_label_changes_nothing():
    model = CSML(**PAPER).partial_fit(X, np.datetime64("2020-01-01") + y.astype("m8[D]"))
    with pytest.raises(ValueError, match="mix numeric and date"):
        model.partial_fit(X, y)
    assert_close(model.M_, CSML(**PAPER).fit(X, y).M_)


def test_not_a_time_is_a_missing_label():
    with pytest.raises(ValueError, match="missing labels"):
        CSML().fit(
            X,
            np.where(y, np.datetime64("2020-01-01") + y.astype("m8[D]"), np.datetime64("NaT", "D")),
        )


@pytest.mark.parametrize(("labels", "unknown"), [((y - 1).astype(str), -1), (y - 1, "-1")])
def test_an_unknown_label_of_the_wrong_type_is_refused(labels, unknown):
    with pytest.raises(ValueError, match="of another type"):
        CSML(unknown_label=unknown).fit(X, labels)


def test_labels_that_cannot_be_saved_are_named_as_the_cause(tmp_path):
    model = CSML(**PAPER).partial_fit(X, [datetime.date(2020, 1, 1 + day) for day in y])
    with pytest.raises(TypeError, match="labels of the type date"):
        save(model, tmp_path / "model")


def test_pairs_in_a_nullable_frame():
    pairs, same = draw_pairs(y, 100)
    frame, nullable = pd.DataFrame(pairs).convert_dtypes(), pd.Series(same, dtype="boolean")
    expected = CSML(**PAPER).fit(X, pairs=pairs, pair_labels=same)
    assert_close(CSML(**PAPER).fit(X, pairs=frame, pair_labels=nullable).M_, expected.M_)


def test_groups_that_cannot_split():
    with pytest.raises(TypeError, match="groups mixes types"):
        CSML().fit(X, y, groups=[1, "a", 2] * 15)
    with pytest.warns(UserWarning, match="only one group") as caught:
        model = CSML(cv=2).fit(X, y, groups=np.zeros(45))
    assert caught[0].filename == __file__
    assert_close(model.M_, CSML(cv=2).fit(X, y).M_)
