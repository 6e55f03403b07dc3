"""Time and memory on large, wide, sparse and many-class data."""

import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
from common import generate, header, isolated, load, peak_megabytes, row, run, seconds
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from similarity_learn import (
    CSML,
    GeneralizedCorrelationClassifier,
    IEMMetricLearner,
    KernelCSML,
    draw_pairs,
)
from similarity_learn.retrieval import map_at_r

PAPER = {"n_components": 16, "solver": "orthogonal", "reg": 0.1}
BATCH = 50_000


def allocated(action):
    """Return the seconds that an action takes, and the most megabytes that it allocates."""
    tracemalloc.start()
    time = seconds(action)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return time, peak


def word_counts(arguments):
    path = arguments.data / "news20.npz" if arguments.data else None
    if path and path.exists():
        with np.load(path) as file:
            return sparse.load_npz(path), file["y"], file["is_test"]
    print("No news20.npz: using GENERATED data of its shape. Errors mean nothing.")
    rng, y = np.random.default_rng(0), np.arange(18_846) % 20
    words = (rng.zipf(1.2, (len(y), 100)) + 1000 * y[:, None] * (np.arange(100) < 5)) % 22_383
    entries = np.arange(len(y)).repeat(100).astype(np.int32), words.ravel().astype(np.int32)
    return sparse.csr_array((np.ones(words.size), entries)), y, np.arange(len(y)) >= 11_314


def _text(arguments, name):
    X, y, is_test = word_counts(arguments)
    tfidf = TfidfTransformer(sublinear_tf=True).fit(X[~is_test])
    A, B = tfidf.transform(X[~is_test]), tfidf.transform(X[is_test])
    model = {
        "`CSML()` + cosine 1-NN": make_pipeline(CSML(), GeneralizedCorrelationClassifier()),
        "cosine 1-NN": GeneralizedCorrelationClassifier(),
        "`RidgeClassifier`": RidgeClassifier(),
        "`LinearSVC`": LinearSVC(),
    }[name]
    time = seconds(lambda: model.fit(A, y[~is_test]))
    return time, 100 - 100 * model.score(B, y[is_test]), peak_megabytes()


def text(arguments):
    header("20 newsgroups, sublinear TF-IDF", "Fit, s", "Error, %", "Peak of the process, MB")
    for name in ("`CSML()` + cosine 1-NN", "cosine 1-NN", "`RidgeClassifier`", "`LinearSVC`"):
        row(name, *isolated(_text, arguments, name))


def long(arguments):
    n = 200_000 if arguments.quick else 5_000_000
    block, labels = generate(BATCH, 256, 100)
    starts, y = range(0, n, BATCH), np.tile(labels, n // BATCH)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.bin"
        with path.open("wb") as file:
            for start in starts:
                (block + np.float32(start / n)).tofile(file)
        X = np.memmap(path, np.float32, "r", shape=(n, 256))
        batches = [(X[start : start + BATCH], y[start : start + BATCH]) for start in starts]

        def stream():
            model = CSML(**PAPER)
            for batch in batches:
                model.partial_fit(*batch)
            return model.components_

        floor = seconds(lambda: sum(rows.T @ rows for rows, _ in batches), 2)
        header(f"{n:,} × 256, float32", "Seconds", "Times the blocks' XᵀX", "Allocated, MB")
        for name, action in {
            "memory map": lambda: CSML(**PAPER).fit(X, y),
            "stream": stream,
        }.items():
            time = seconds(action, 2)
            row(name, time, time / floor, allocated(action)[1])


def classes(arguments):
    X, y = generate(50_000, 512, 10_000)
    X = X.astype(np.float64)
    floor = seconds(lambda: np.linalg.eigh(X.T @ X), 3)
    header("50,000 × 512, 10,000 classes, d = 128", "Seconds", "Times XᵀX + `eigh`")
    for solver in ("ratio_trace", "orthogonal"):
        time = seconds(lambda solver=solver: CSML(128, solver=solver, reg=0.1).fit(X, y), 3)
        row(solver, time, time / floor)


def pairs(arguments):
    X, y, is_test = load("mnist", arguments)
    step = 10 if arguments.quick else 1
    X, y = X[~is_test][::step].astype(np.float32), y[~is_test][::step]
    listed, same = draw_pairs(y, 1_000_000 // step)
    header(f"{len(X):,} × 784, float32", "Seconds", "Allocated beyond X, MB")
    row(
        f"`CSML()` on {len(same):,} pairs",
        *allocated(lambda: CSML().fit(X, pairs=listed, pair_labels=same)),
    )
    row("`map_at_r`", *allocated(lambda: map_at_r(X, y)))


def growth(arguments):
    kernel = {"gamma": 1e-5, "n_landmarks": 300}
    models = {
        "`CSML()`": CSML(),
        "`CSML`, global graph": CSML(**PAPER),
        "`CSML`, kNN graph": CSML(graph="knn", **PAPER),
        "`CSML`, ε graph": CSML(graph="epsilon", radius=110, **PAPER),
        "`CSML`, global Gaussian weights": CSML(weights="gaussian", width=1e5, **PAPER),
        "`KernelCSML`, 300 landmarks": KernelCSML(**kernel, **PAPER),
        "`IEMMetricLearner`, 300 landmarks": IEMMetricLearner(2, reg=0.1, blend={}, **kernel),
        "Classifier, fit + 2,000 queries": GeneralizedCorrelationClassifier(),
    }
    sizes = (600, 6000) if arguments.quick else (4000, 40_000)
    X, y = generate(sizes[1], 32, 10)
    header(
        "Rows × 32",
        *(f"{n:,}: {unit}" for n in sizes for unit in ("s", "MB")),
        "Growth: time",
        "memory",
    )
    for name, model in models.items():

        def use(n, model=model):
            model.fit(X[:n], y[:n])
            return model.predict(X[:2000]) if hasattr(model, "predict") else None

        results, per_iteration = [], []
        for n in sizes:
            results.append(allocated(lambda n=n, use=use: use(n)))
            per_iteration.append(results[-1][0] / getattr(model, "n_iter_", 1))
        row(name, *results[0], *results[1], *np.divide(results[1], results[0]))
        if hasattr(model, "n_iter_"):
            row(
                "… whole fit per iteration",
                per_iteration[0],
                "",
                per_iteration[1],
                "",
                per_iteration[1] / per_iteration[0],
                "",
            )


if __name__ == "__main__":
    run(__doc__, {f.__name__: f for f in (text, long, classes, pairs, growth)})
