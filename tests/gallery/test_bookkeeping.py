"""Labels, weights and columns, as users hold them."""

import datetime
import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from support import assert_close, blobs

from similarity_learn import CSML, GalleryClassifier, load, save

X, y = blobs(sizes=(12,) * 5, spread=5)
FRAME = pd.DataFrame(X, columns=list("abcdef"))
DATES = np.datetime64("2020-01-01", "ns") + y * np.timedelta64(1, "D")
QUICK = {"reg": 0.1, "blend": {"whitened": 1}}


def gallery(labels, **params):
    return GalleryClassifier("passthrough", **params).fit(X, labels)


@pytest.mark.parametrize(
    "given", [[3, 4], (3, 4), {3, 4}, pd.Series([3, 4]), pd.DataFrame([3, 4]), np.array([3.0, 4])]
)
def test_remove_takes_any_list_of_labels(given):
    assert gallery(y).remove(given).classes_.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("given", "message"),
    [(np.arange(5) == 3, "mask"), ([False, True], "mask"), (np.eye(2), "one column")],
)
def test_remove_refuses_what_is_no_list_of_labels(given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gallery(y).remove(given)


def test_a_float_label_keeps_large_ids_apart():
    model = gallery(2**60 + y).enroll(X[:3] + 50, [7.0] * 3)
    assert model.predict(X).tolist() == (2**60 + y).tolist()
    stream = CSML(**QUICK).partial_fit(X, 2**60 + y).partial_fit(X[:3] + 50, [7.0] * 3)
    assert_close(stream.M_, CSML(**QUICK).fit(np.r_[X, X[:3] + 50], np.r_[y, [7] * 3]).M_)


@pytest.mark.parametrize(
    "first", [DATES.min(), pd.Timestamp("2020-01-01"), datetime.date(2020, 1, 1)], ids=type
)
def test_a_date_is_one_label_in_every_type(first):
    model = gallery(DATES, false_accept_rate=0.1)
    assert model.predict(X[y == 0][:1])[0] == DATES.min()
    assert len(model.enroll(X[:1], [first]).classes_) == 5
    assert model.remove(first).classes_.tolist() == np.unique(DATES)[1:].tolist()
    expected = CSML(unknown_label=0, **QUICK).fit(X, y).M_
    assert_close(CSML(unknown_label=first, **QUICK).fit(X, DATES).M_, expected)
    expected = CSML(class_weight={0: 9}, **QUICK).fit(X, y).M_
    assert_close(CSML(class_weight={first: 9}, **QUICK).fit(X, DATES).M_, expected)


def test_a_date_as_the_strangers_label_survives_a_file():
    label = np.datetime64("1999-01-01", "ns")
    save(gallery(DATES, false_accept_rate=0.1, stranger_label=label), file := io.BytesIO())
    model = load(io.BytesIO(file.getvalue()))
    assert (model.stranger_label_, model.predict(X).dtype) == (label, DATES.dtype)


def test_tuples_of_any_length_are_labels():
    names = [("tools",), ("tools", "saws"), ("toys", 1.5), ("x",), ("y", 2)]
    labels = pd.Series([names[label] for label in y])
    model = gallery(labels)
    assert model.score(X, labels) == 1
    assert model.remove(names[1]).remove(names[3:]).classes_.tolist() == [names[0], names[2]]
    expected = CSML(unknown_label=1, **QUICK).fit(X, y).M_
    assert_close(CSML(unknown_label=names[1], **QUICK).fit(X, labels).M_, expected)


def test_a_single_group_is_no_group():
    with pytest.warns(UserWarning, match="only one group"):
        model = GalleryClassifier("passthrough").fit(X, y, groups=np.zeros(60))
    assert_close(model.predict_proba(X), gallery(y).predict_proba(X))


def test_weights_reach_every_step_that_takes_them():
    weights = 1 + 5 * (y == 0)
    model = GalleryClassifier(make_pipeline(StandardScaler(), CSML(**QUICK))).fit(X, y, weights)
    assert_close(model.learner_[0].mean_, np.average(X, axis=0, weights=weights))


def test_columns_behind_a_pipeline_are_aligned_or_refused():
    model = GalleryClassifier(make_pipeline(FunctionTransformer(np.asarray), CSML(**QUICK)))
    model.fit(dd.from_pandas(FRAME, npartitions=2), y)
    assert_close(model.predict_proba(FRAME.iloc[:, ::-1]), model.predict_proba(FRAME))
    with pytest.raises(ValueError, match=r"lacks the columns \['a'\]"):
        model.predict(FRAME.rename(columns={"a": "z"}))
