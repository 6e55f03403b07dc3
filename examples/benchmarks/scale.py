"""Time and memory on sparse text, on many rows and on many pairs."""

import tempfile
from pathlib import Path

import numpy as np
from common import allocated, generate, header, isolated, load, peak_megabytes, row, run, seconds
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from similarity_learn import CSML, GeneralizedCorrelationClassifier, draw_pairs

PAPER = {"n_components": 16, "solver": "orthogonal", "reg": 0.1}
BATCH = 50_000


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
    n = 200_000 if arguments.quick else 1_000_000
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


if __name__ == "__main__":
    run(__doc__, {f.__name__: f for f in (text, long, pairs)})
