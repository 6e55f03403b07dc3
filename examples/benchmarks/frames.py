"""The table estimators on raw frames, beside CatBoost and scikit-learn. It needs catboost."""

import sys

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from common import header, isolated, peak_megabytes, row, run, seconds
from sklearn import ensemble
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from similarity_learn import SimilarCasesClassifier, SimilarCasesRegressor, TableEncoder


def frames(arguments, most=1000):
    """Yield each file's name, up to so many training rows, and up to 2,000 others."""
    paths = sorted((arguments.data / "frames").glob("*.parquet")) if arguments.data else []
    if not paths:
        sys.exit("This section needs frames/NAME.parquet under --data.")
    for path in paths:
        X = pd.read_parquet(path).sample(frac=1, random_state=7)[: most + 2000]
        y = X.pop("target").to_numpy()
        y = (
            y.astype(float)
            if path.stem.startswith("reg_")
            else np.unique(y, return_inverse=True)[1]
        )
        size = min(most, int(0.6 * len(X)))
        yield path.stem.removeprefix("reg_"), X[:size], y[:size], X[size:], y[size:]


def for_catboost(X):
    text = [name for name in X if X[name].dtype.kind not in "fiubM"]
    dates = {name: X[name].astype("int64") for name in X if X[name].dtype.kind == "M"}
    return X.assign(**dates, **{name: X[name].astype(object).fillna("NA") for name in text}), text


def measure(A, a, B, b):
    """Return the losses of both predictions and both kinds of cases, and both times."""
    is_number = a.dtype.kind == "f"
    columns = np.eye(1 if is_number else max(a.max(), b.max()) + 1)
    known, truth = (y[:, None] if is_number else columns[y] for y in (a, b))

    def loss(predicted):
        return 100 * ((predicted - truth) ** 2).sum() / ((known.mean(axis=0) - truth) ** 2).sum()

    def loss_of(model, X):
        if is_number:
            return loss(model.predict(X)[:, None])
        return loss(model.predict_proba(X) @ columns[model.classes_])

    ours = SimilarCasesRegressor() if is_number else SimilarCasesClassifier()
    prepared, text = for_catboost(A)
    kind = CatBoostRegressor if is_number else CatBoostClassifier
    iterations = 300 if len(columns) > 12 else 1000
    theirs = kind(
        iterations, verbose=0, thread_count=1, allow_writing_files=False, cat_features=text
    )
    times = seconds(lambda: ours.fit(A, a)), seconds(lambda: theirs.fit(prepared, a))

    forest = ensemble.RandomForestClassifier(min_samples_leaf=3, random_state=0)
    if is_number:
        forest = ensemble.RandomForestRegressor(
            max_features=0.4, min_samples_leaf=5, random_state=0
        )
    encoder = make_pipeline(TableEncoder(), forest).fit(A, a)[0]
    seen, asked = (forest.apply(encoder.transform(X)) for X in (A, B))
    leaves = OneHotEncoder(handle_unknown="ignore").fit(seen)
    shared = (leaves.transform(asked) @ leaves.transform(seen).T).toarray()
    cases = ours.kneighbors(B, 10, return_distance=False), np.argsort(-shared)[:, :10]
    predictions = loss_of(ours, B), loss_of(theirs, for_catboost(B)[0])
    return *predictions, *(loss(known[rows].mean(axis=1)) for rows in cases), *times


def small(arguments):
    header("Loss", "Ours", "CatBoost", "Our ten cases", "A forest's", "Our fit, s", "CatBoost's, s")
    table = []
    for name, *data in frames(arguments):
        table.append(measure(*data))
        row(name, *table[-1])
    row("Geometric mean", *np.exp(np.log(table).mean(axis=0)))


def intervals(arguments):
    """The peer's intervals are conformal too, from a quarter of the training rows."""
    header("90% intervals", "Ours cover, %", "Boosting's cover, %", "Our width / boosting's")
    for name, A, a, B, b in frames(arguments):
        if a.dtype.kind == "f":
            low, high = SimilarCasesRegressor().fit(A, a).predict_interval(B).T
            cut = 3 * len(a) // 4
            peer = make_pipeline(TableEncoder(), ensemble.HistGradientBoostingRegressor())
            errors = np.abs(peer.fit(A[:cut], a[:cut]).predict(A[cut:]) - a[cut:])
            radius = np.quantile(errors, 0.9, method="higher")
            covered = (low <= b) & (b <= high), np.abs(peer.predict(B) - b) <= radius
            row(name, *(100 * each.mean() for each in covered), np.mean(high - low) / (2 * radius))


def large(arguments):
    header("Squared error", "Rows", "Ours / scikit-learn's boosting")
    for name, A, a, B, b in frames(arguments, 20_000):
        if len(a) > 5000:
            is_number = a.dtype.kind == "f"
            ours = SimilarCasesRegressor() if is_number else SimilarCasesClassifier()
            kind = (
                ensemble.HistGradientBoostingRegressor
                if is_number
                else ensemble.HistGradientBoostingClassifier
            )
            models = ours.fit(A, a), make_pipeline(TableEncoder(), kind(random_state=0)).fit(A, a)
            found = [m.predict(B) if is_number else m.predict_proba(B)[:, 1] for m in models]
            row(name, f"{len(a):,}", np.mean((found[0] - b) ** 2) / np.mean((found[1] - b) ** 2))


def generated(n_rows, is_number, is_untidy):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.lognormal(size=(n_rows, 12))).add_prefix("x")
    X = X.assign(**{f"c{j}": rng.choice(list("abcdef"), n_rows) for j in range(4)})
    y = np.log(X.x0 * X.x1) + np.sin(X.x2) * (X.c0 < "c") + 0.3 * rng.normal(size=n_rows)
    if is_untidy:
        words, shop = rng.zipf(1.3, (n_rows, 6)) % 5000, rng.integers(10_000, size=n_rows)
        X["title"] = [" ".join(f"w{word}" for word in title) for title in words]
        X["shop"] = pd.Categorical(shop)
        y += (words == 7).any(axis=1) + rng.normal(size=10_000)[shop]
    model = SimilarCasesRegressor() if is_number else SimilarCasesClassifier()
    fitting = seconds(lambda: model.fit(X, y if is_number else y > 0))
    one = X[:1]
    calls = (lambda: model.predict(one)), (lambda: model.explain(one))
    return fitting, peak_megabytes(), *(1000 * seconds(call, 5) for call in calls)


def growth(arguments):
    header("16 columns", "Rows", "Fit, s", "Peak, MB", "One `predict`, ms", "One `explain`, ms")
    kinds = {
        "Regression": (True, False),
        "Two classes": (False, False),
        "Regression, with a text and 10,000 levels": (True, True),
    }
    for name, kind in kinds.items():
        for n_rows in (5000, 10_000) if arguments.quick else (20_000, 200_000):
            row(name, f"{n_rows:,}", *isolated(generated, n_rows, *kind))


if __name__ == "__main__":
    run(__doc__, {f.__name__: f for f in (small, intervals, large, growth)})
