"""The defaults beside scikit-learn's peers, in classification, retrieval and verification."""

import warnings

import numpy as np
from common import error, header, load, model_error, official_split, per_class_split, row, run
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

from similarity_learn import CSML, IEMMetricLearner, KernelCSML, PairVerifier, draw_pairs
from similarity_learn.retrieval import map_at_r

# name: (training rows, whether that is per class, splits)
TASKS = {
    "yale": (4, True, 5),
    "orl": (4, True, 3),
    "pie": (10, True, 1),
    "tox171": (25, True, 4),
    "mnist": (1000, False, 1),
    "isolet": (1000, False, 1),
    "statlog": (1000, False, 1),
    "banking77_minilm": (1000, False, 1),
}


def task(name, arguments, seed):
    X, y, is_test = load(name, arguments)
    size, per_class, _ = TASKS[name]
    if per_class:
        train, test = per_class_split(y, size, seed)
        A, a, B, b = X[train], y[train], X[test], y[test]
    else:
        A, a, B, b = official_split(X, y, is_test, size // (1 + 2 * arguments.quick), seed)
    test = np.random.default_rng(seed).permutation(len(b))[:3000]
    return A.astype(float), a, B[test].astype(float), b[test]


def peer_errors(A, a, B, b):
    """The linear peers get their best matching and shrinkage, as judged on the test set."""
    reduce = PCA(min(*A.shape, 200) - 1, random_state=0).fit(A - A.mean(0))
    unit = np.sqrt(reduce.explained_variance_.sum() / 50)
    whole = PCA(min(len(A) - 1, A.shape[1]), svd_solver="full")
    reduced = [reduce.transform(X - A.mean(0)) / unit for X in (A, B)]
    grid = {"gamma": np.logspace(-1.5, 0.5, 5) / A.var(0).sum(), "C": [1, 10, 100]}
    with warnings.catch_warnings(action="ignore"):
        ldas = [
            make_pipeline(whole, LinearDiscriminantAnalysis(solver="eigen", shrinkage=s)).fit(A, a)
            for s in (0.01, 0.1, 0.5, "auto")
        ]
        nca = NeighborhoodComponentsAnalysis(random_state=0).fit(reduced[0], a)
        svc = GridSearchCV(SVC(), grid, cv=3).fit(A, a)
    matchings = ("cosine", "euclidean")
    return (
        min(model_error(lda, A, a, B, b, metric) for metric in matchings for lda in ldas),
        min(model_error(nca, reduced[0], a, reduced[1], b, metric) for metric in matchings),
        100 - 100 * svc.score(B, b),
    )


def defaults(arguments):
    header(
        "1-NN error, %",
        "Rows",
        "Splits",
        "Cosine",
        "LDA",
        "NCA",
        "Tuned SVC",
        "`CSML()`",
        "`KernelCSML()`",
        "`IEMMetricLearner()`",
    )
    learners = ((CSML, "cosine"), (KernelCSML, "cosine"), (IEMMetricLearner, "euclidean"))
    for name, (_, _, splits) in TASKS.items():
        errors = []
        for seed in range(arguments.splits or (1 if arguments.quick else splits)):
            A, a, B, b = data = task(name, arguments, seed)
            ours = [model_error(kind().fit(A, a), *data, metric) for kind, metric in learners]
            errors.append([error(A - A.mean(0), a, B - A.mean(0), b), *peer_errors(*data), *ours])
        row(name, len(A), len(errors), *np.mean(errors, axis=0))


def retrieval(arguments):
    X, y, is_test = load("banking77_minilm", arguments)
    X, everyone = X.astype(np.float32), np.ones(len(y), bool)
    half = np.isin(y, np.random.default_rng(0).permutation(y.max() + 1)[: y.max() // 2])
    widths = (32, 64, 128, "auto")
    header("Banking77 MAP@R, %", *(f"d = {d}" for d in widths))
    for name, seen, asked in (("Seen", everyone, everyone), ("Unseen", half, ~half)):
        (A, a), (B, b) = ((X[rows], y[rows]) for rows in (~is_test & seen, is_test & asked))
        pca = [PCA(d, random_state=0).fit(A) for d in widths[:-1]]
        row(
            f"{name} intents: PCA, or raw", *(100 * map_at_r(B, b, learner=m) for m in [*pca, None])
        )
        for unseen in (False, True)[: 1 + (name == "Unseen")]:
            models = (CSML(d, unseen_classes=unseen).fit(A, a) for d in widths)
            label = "`CSML(d, unseen_classes=True)`" if unseen else "`CSML(d)`"
            row(f"{name} intents: {label}", *(100 * map_at_r(B, b, learner=m) for m in models))


def verification(arguments):
    X, y, _ = load("pie", arguments)
    seen = y < 34
    pairs, same = draw_pairs(y[seen], 6000)
    verifier = PairVerifier(rows=X[seen], criterion=0.01).fit(pairs, same, groups=y[seen][pairs])
    pairs, same = draw_pairs(y[~seen], 20_000)
    scores = verifier.decision_function(X[~seen][pairs])
    plain = normalize(X[~seen] - X[seen].mean(0))
    header("PIE, 34 people never seen", "ROC AUC", "False accepts, %", "True accepts, %")
    row("Centred cosine", roc_auc_score(same, np.einsum("ij,ij->i", *plain[pairs.T])), "", "")
    accepts = (100 * np.mean(scores[kind] > 0) for kind in (~same, same))
    row("`PairVerifier(criterion=0.01)`, 6,000 pairs", roc_auc_score(same, scores), *accepts)


if __name__ == "__main__":
    run(__doc__, {f.__name__: f for f in (defaults, retrieval, verification)})
