"""Time and memory on large, wide, sparse and many-class data."""

import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from common import allocated, generate, header, isolated, load, peak_megabytes, row, run, seconds
from protocols import draw_triplets
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import RidgeClassifier
from sklearn.neighbors import kneighbors_graph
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
    triplets = draw_triplets(y, len(same), 0)
    fit = allocated(lambda: CSML().fit(X, triplets=triplets))
    row(f"`CSML()` on {len(triplets):,} triplets", *fit)


def ranking(arguments):
    X, y, is_test = load("mnist", arguments)
    step = 10 if arguments.quick else 1
    X, y = X[~is_test][::step].astype(np.float32), y[~is_test][::step]
    floor = 10 * seconds(lambda: [(block @ X.T).max() for block in np.array_split(X[::10], 12)])
    header(f"{len(X):,} rows query each other", "Seconds", "Times their products alone")
    time = seconds(lambda: map_at_r(X, y))
    row("`map_at_r`", time, time / floor)

    n = 40_000 // step
    header(f"{n:,} normal rows", "kNN-graph `CSML`, s", "`kneighbors_graph`, s")
    for width in (4, 8, 32):
        X = np.random.default_rng(0).standard_normal((n, width))
        model = CSML(2, solver="orthogonal", reg=0.1, graph="knn")
        ours = seconds(lambda X=X, model=model: model.fit(X, np.arange(n) % 10))
        row(f"{width} features", ours, seconds(lambda X=X: kneighbors_graph(X, 10)))


def sweep(arguments):
    """Fit at the defaults on both sides of each size at which the route changes."""
    counts, topics, _ = word_counts(arguments)
    order = np.random.default_rng(0).permutation(len(topics))
    frequent = np.argsort(-np.ravel((counts > 0).sum(axis=0)))
    words = TfidfTransformer(sublinear_tf=True).fit_transform(counts)[order][:, frequent]

    def text(n, width):
        return words[:n, :width], topics[order][:n], {}

    def labels(n, width):
        return *generate(n, width, 10), {}

    def judged(n, width):
        X, y = generate(n, width, 10)
        return X, None, dict(zip(("pairs", "pair_labels"), draw_pairs(y, n), strict=True))

    def both_sides(*sizes):
        return [size + step for size in sizes for step in (0, 1)]

    small = both_sides(150, 400, 1000)
    series = [
        (CSML, text, both_sides(1000, 6000), [8000]),
        (CSML, text, [3000], [*both_sides(1000), 6001, 22_000]),
        (CSML, labels, [*small, 2400, 6000, 20_000], [32]),
        (CSML, labels, [500], both_sides(32, 500, 1500)),
        (CSML, labels, both_sides(2048), [3000]),
        (CSML, judged, [400, 1500, 6000, 30_000], [32]),
        (CSML, judged, [1000], both_sides(4096)),
        (KernelCSML, labels, [*both_sides(150, 440, 1333, 3000), 6000], [32]),
        (KernelCSML, labels, [500], both_sides(2000)),
        (KernelCSML, judged, [400, *both_sides(800), 1500, 3001], [32]),
        (IEMMetricLearner, labels, [*both_sides(440, 1000, 2000), 3001], [32]),
    ]
    header("Learner", "Data", "Rows", "Features", "Fit, s", "Worst ratio to a larger input")
    for kind, make, rows, widths in series:
        times = []
        for n, width in product(rows[: 2 if arguments.quick else None], widths):
            X, y, others = make(n, width)
            times.append(
                seconds(lambda X=X, y=y, others=others, kind=kind: kind().fit(X, y, **others))
            )
        worst = max(time / min(times[k + 1 :]) for k, time in enumerate(times[:-1]))
        cells = (
            ", ".join(f"{v:.4g}" if v < 1e4 else str(v) for v in values)
            for values in (rows, widths, np.round(times, 1))
        )
        row(f"`{kind.__name__}()`", make.__name__, *cells, worst)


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
    run(__doc__, {f.__name__: f for f in (text, long, classes, pairs, ranking, sweep, growth)})
