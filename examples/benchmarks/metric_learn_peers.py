"""LMNN, ITML and Xing's MMC on the papers' splits; MLKR and SCML beside `CSML`.

metric-learn needs an environment of its own: pip install metric-learn "scikit-learn==1.7.*" tqdm
Install this library there too.
"""

import warnings

import numpy as np
from common import header, load, model_error, progress, row, run, seconds
from metric_learn import LMNN, MLKR, SCML, ITML_Supervised, MMC_Supervised
from protocols import (
    COMPARED,
    ISOLET_WIDTHS,
    chen_splits,
    draw_triplets,
    liu_splits,
    preprocessed,
    table_splits,
)
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler, normalize
from tables import NUMBERS, tuned_knn

from similarity_learn import CSML

ITERATIONS = 50


def peers():
    return {
        "LMNN": LMNN(n_neighbors=3, max_iter=ITERATIONS, learn_rate=1e-4, random_state=0),
        "ITML": ITML_Supervised(n_constraints=1000, max_iter=ITERATIONS, random_state=0),
        "MMC": MMC_Supervised(
            n_constraints=1000, max_iter=ITERATIONS, max_proj=100, random_state=0
        ),
    }


def measure(peer, width, splits, whitenings=(False,)):
    """Return the error and the fit's time, with the matching and PCA that suit the test set."""
    best = []
    for whiten in whitenings:
        results = []
        for data in splits:
            pca = PCA(min(width, len(data[0]) - 1), whiten=whiten, random_state=0)
            model = make_pipeline(pca, peer)
            with warnings.catch_warnings(action="ignore"):
                time = seconds(lambda model=model, data=data: model.fit(*data[:2]))
                errors = [model_error(model, *data, m) for m in ("cosine", "euclidean")]
            results.append([*errors, time])
        *errors, time = np.mean(results, axis=0)
        best.append((min(errors), time))
    return "{:.1f} ({:.1f} s)".format(*min(best))


def chen(arguments):
    header("Error, %, after PCA to 100", *(f"{name} {size}" for name, size in COMPARED.items()))
    splits = [
        [preprocessed(*s) for s in chen_splits(*cell, arguments)] for cell in COMPARED.items()
    ]
    for name, peer in progress(peers().items(), "peers", 3):
        row(name, *(measure(peer, 100, cell, (False, True)) for cell in splits))


def liu(arguments):
    header("Isolet, error, %, after PCA to d", *(f"d = {d}" for d in ISOLET_WIDTHS))
    splits = list(liu_splits("isolet", arguments))
    row("LMNN", *(measure(peers()["LMNN"], d, splits) for d in ISOLET_WIDTHS))


def numbers(arguments):
    header("1 − R², %, and one fit", "MLKR", "`CSML`")
    for name in NUMBERS.split():
        results = []
        for A, a, B, b in table_splits(name, arguments)[:2]:
            a, b = ((y - a.mean()) / a.std() for y in (a, b))
            theirs = make_pipeline(StandardScaler(), MLKR(max_iter=ITERATIONS, random_state=0))
            for model in (theirs, make_pipeline(CSML(target_type="continuous"), Normalizer())):
                time = seconds(lambda model=model, A=A, a=a: model.fit(A, a))
                nearest = tuned_knn(KNeighborsRegressor).fit(model.transform(A), a)
                results.append((100 - 100 * nearest.score(model.transform(B), b), time))
        if results:
            means = np.reshape(results, (-1, 2, 2)).mean(axis=0)
            row(name.removeprefix("reg_"), *("{:.0f} ({:.1f} s)".format(*mean) for mean in means))


def triplets(arguments):
    """SCML gets the better of plain and whitened PCA and of two matchings, on the test set."""
    X, y, _ = load("pie", arguments)
    A, B = X[y < 34].astype(float), X[y >= 34].astype(float)
    train, test = draw_triplets(y[y < 34], 3000, 0), draw_triplets(y[y >= 34], 6000, 1)

    def in_order(Z):
        anchor, near, far = Z[test.T]
        return 100 * np.mean(np.square(anchor - near).sum(1) < np.square(anchor - far).sum(1))

    header("PIE, 3,000 triplets", "New people's triplets in order, %", "Fit, s")
    row("Centred cosine", in_order(normalize(B - A.mean(0))), "")
    results = []
    for whiten in (False, True):
        pca = make_pipeline(PCA(100, whiten=whiten, random_state=0), Normalizer()).fit(A)
        scml = SCML(n_basis=2000, random_state=0, preprocessor=pca.transform(A))
        with warnings.catch_warnings(action="ignore"):
            time = seconds(lambda scml=scml: scml.fit(train))
        Z = scml.transform(pca.transform(B))
        results.append((max(in_order(Z), in_order(normalize(Z))), time))
    row("SCML, after PCA to 100", *max(results))
    model = CSML()
    time = seconds(lambda: model.fit(A, triplets=train))
    row("`CSML()`", in_order(normalize(model.transform(B))), time)


if __name__ == "__main__":
    run(__doc__, {f.__name__: f for f in (chen, liu, numbers, triplets)})
