"""Data and comparisons that the tests share."""

import tracemalloc

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose


def blobs(sizes=(14, 9, 22), width=6, seed=0, spread=1.5):
    """Shuffled, overlapping classes with features of unequal scale and a small offset."""
    rng = np.random.RandomState(seed)
    y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = spread * rng.randn(len(sizes), width)[y] + rng.randn(len(y), width)
    return X * rng.uniform(0.5, 2, width) + 0.5, y


def every_pair(y):
    pairs = np.column_stack(np.triu_indices(len(y), 1))
    return {"pairs": pairs, "pair_labels": y[pairs[:, 0]] == y[pairs[:, 1]]}


def assert_close(actual, expected, tolerance=1e-6):
    """Compare relative to the largest expected entry."""
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(
        actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(), equal_nan=False
    )


def assert_same_rows_up_to_sign(actual, expected, tolerance=1e-6):
    assert_close(actual * np.sign((actual * expected).sum(1))[:, None], expected, tolerance)


def neighbor_error(similarities, gallery_labels, labels):
    return np.mean(gallery_labels[similarities.argmax(1)] != labels)


def held_out_error(model, X, y):
    """Fit on the even rows, and classify the odd ones by the learned similarity."""
    model.fit(X[::2], y[::2])
    return neighbor_error(model.similarity(X[1::2], X[::2]), y[::2], y[1::2])


def largest_allocation(action):
    """Peak bytes while an action runs. It shows which arrays exist, and is not a benchmark."""
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def people(count=60, photos=6):
    """Many small classes under strong nuisance directions that all of them share."""
    rng = np.random.RandomState(0)
    y = np.repeat(np.arange(count), photos)
    nuisance = 3 * rng.randn(len(y), 3) @ rng.randn(3, 16)
    return rng.randn(count, 16)[y] + nuisance + 0.4 * rng.randn(len(y), 16), y


def customers(count, seed=0):
    """A raw table: gaps, skew, text, dates, booleans and an ordered category."""
    rng = np.random.RandomState(seed)
    columns = {
        "age": np.where(rng.rand(count) < 0.1, np.nan, rng.randint(18, 80, count)),
        "spend": rng.lognormal(3, 1, count).round(2),
        "plan": rng.choice(["basic", "silver", "gold"], count),
        "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.randint(900, size=count), "D"),
        "member": rng.rand(count) < 0.4,
        "size": pd.Categorical.from_codes(rng.randint(3, size=count), list("SML"), ordered=True),
    }
    return pd.DataFrame(columns)


def texts(n_classes, each):
    """A text has four of its class's five words, and one other, from a vocabulary of sixty."""
    rng = np.random.RandomState(0)
    y = np.repeat(np.arange(n_classes), each)
    own = [rng.choice(60, 5, replace=False) for _ in range(n_classes)]
    words = [np.r_[rng.permutation(own[label])[:4], rng.randint(60)] for label in y]
    return [" ".join(f"w{word}" for word in row) for row in words], y


def customer_records(n_people, share_again=0.3, seed=0):
    """Made-up people, some of whom were entered again with a slip and a gap; and who is who."""
    rng = np.random.RandomState(seed)
    syllables = [a + b for a in "bdfgklmnprstvz" for b in "aeiou"]

    def words(n_distinct, length):
        return rng.choice(
            ["".join(rng.choice(syllables, length)) for _ in range(n_distinct)], n_people
        )

    columns = {
        "first": words(60, 2),
        "last": words(n_people, 3),
        "street": [f"{rng.randint(1, 99)} {name} road" for name in words(n_people, 4)],
        "town": words(20, 3),
        "born": rng.randint(19400000, 20050000, n_people).astype(str),
    }
    rows = pd.DataFrame(columns).to_numpy(object)
    again = np.flatnonzero(rng.rand(n_people) < share_again)
    rows = np.r_[rows, np.array([with_a_slip(rows[i], rng) for i in again]).reshape(-1, 5)]
    return pd.DataFrame(rows, columns=list(columns)), np.r_[:n_people, again]


def with_a_slip(values, rng):
    values = np.array(values, object)
    slip, gap = rng.choice(len(values), 2, replace=False)
    place = rng.randint(len(values[slip]))
    values[slip], values[gap] = values[slip][:place] + values[slip][place + 1 :], None
    return values
