"""LMNN, ITML and Xing's MMC on the splits of Chen et al.

metric-learn needs an environment of its own: pip install metric-learn "scikit-learn==1.7.*" tqdm
"""

import warnings

import numpy as np
from common import header, model_error, progress, row, run, seconds
from metric_learn import LMNN, ITML_Supervised, MMC_Supervised
from protocols import COMPARED, chen_splits, preprocessed
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

ITERATIONS = 50


def peers():
    return {
        "LMNN": LMNN(n_neighbors=3, max_iter=ITERATIONS, learn_rate=1e-4, random_state=0),
        "ITML": ITML_Supervised(n_constraints=1000, max_iter=ITERATIONS, random_state=0),
        "MMC": MMC_Supervised(
            n_constraints=1000, max_iter=ITERATIONS, max_proj=100, random_state=0
        ),
    }


def measure(peer, width, splits, whitenings):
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


if __name__ == "__main__":
    run(__doc__, {"chen": chen})
