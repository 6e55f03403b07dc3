"""IdentityClustering: its accuracy, how its cut holds on a larger collection, and its cost."""

import numpy as np
from common import (
    header,
    isolated,
    optional_file,
    peak_megabytes,
    per_class_split,
    row,
    run,
    seconds,
)
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.metrics.cluster import pair_confusion_matrix

from similarity_learn import IdentityClustering
from similarity_learn.retrieval import top_k


def pair_f1(truth, found):
    (_, extra), (missed, right) = pair_confusion_matrix(truth, found)
    return 200 * right / (2 * right + extra + missed)


def generated(n_items, width, seed=0):
    """Items in thirty families, most with a few rows, under a nuisance that all share."""
    rng = np.random.default_rng(seed)
    y = np.repeat(np.arange(n_items), rng.geometric(0.35, n_items))
    items = 0.7 * rng.normal(size=(30, width))[rng.integers(30, size=n_items)]
    items += rng.normal(size=(n_items, width))
    X = items.astype(np.float32)[y] + 0.75 * rng.standard_normal((len(y), width), np.float32)
    return X + rng.standard_normal((len(y), 4), np.float32) @ rng.standard_normal(
        (4, width), np.float32
    ), y


def collections(names, arguments):
    for name in names:
        if name == "generated":
            yield name, *generated(1650, 48)
        elif (file := optional_file(name, arguments)) is not None:
            rows = per_class_split(file["y"], 20, 0)[0]
            yield name, file["X"][rows].astype(float), file["y"][rows]


def splits(y, one_in):
    for seed in range(20, 23):
        yield np.random.default_rng(seed).permutation(y.max() + 1)[y] % one_in == 0


def accuracy(arguments):
    header("Pair F1, %", "Raw rows, cut on the test set", "`IdentityClustering()`", "It expects")
    for name, X, y in collections(("abt_buy", "orl", "pie", "banking77_minilm"), arguments):
        scores = []
        for train in splits(y, 2):
            model = IdentityClustering().fit(X[train], y[train])
            tree = linkage(X[~train] - X[train].mean(axis=0), "average", "cosine")
            cuts = np.quantile(tree[:, 2], np.linspace(0, 1, 300))
            raw = max(pair_f1(y[~train], fcluster(tree, cut, "distance")) for cut in cuts)
            expected = 200 / (1 / model.held_out_precision_ + 1 / model.held_out_recall_)
            scores.append([raw, pair_f1(y[~train], model.cluster(X[~train])), expected])
        row(name, *np.mean(scores, axis=0))


def larger(arguments):
    """The collection has ten times the training rows. Four rounds of 25 verdicts follow."""
    header(
        "Ten times the training rows",
        "Held-out F1",
        "F1",
        "After verdicts",
        "Precision",
        "`precision_`",
    )
    for name, X, y in collections(("abt_buy", "generated"), arguments):
        scores = []
        for train in splits(y, 11):
            model, rows, truth = IdentityClustering().fit(X[train], y[train]), X[~train], y[~train]
            expected = 200 / (1 / model.held_out_precision_ + 1 / model.held_out_recall_)
            before = pair_f1(truth, model.cluster(rows))
            for _ in range(4):
                pairs = model.review(rows, 25)
                model.calibrate(rows, pairs, truth[pairs[:, 0]] == truth[pairs[:, 1]])
            (_, extra), (_, right) = pair_confusion_matrix(truth, found := model.cluster(rows))
            precisions = 100 * right / (right + extra), 100 * model.precision_
            scores.append([expected, before, pair_f1(truth, found), *precisions])
        row(name, *np.mean(scores, axis=0))


def large_collection(n_rows):
    X, y = generated(n_rows // 2, 384)
    model = IdentityClustering().fit(X[-3000:], y[-3000:])
    X, y, found = X[:n_rows], y[:n_rows], []
    clustering = seconds(lambda: found.append(model.cluster(X)))
    return clustering, seconds(lambda: top_k(X)), peak_megabytes(), pair_f1(y, found[0])


def large(arguments):
    n_rows = 10_000 if arguments.quick else 100_000
    header("Generated rows", "`cluster`, s", "`top_k`, s", "Peak, MB", "Pair F1, %")
    row(f"{n_rows:,} × 384", *isolated(large_collection, n_rows))


if __name__ == "__main__":
    run(__doc__, {f.__name__: f for f in (accuracy, larger, large)})
