"""The experiments of Liu et al. (2012): the Swiss roll, Statlog with its forces, and Isolet."""

import matplotlib.pyplot as plt
import numpy as np
from common import header, model_error, progress, row, run, save_figure
from protocols import ISOLET_WIDTHS, LIU, liu_splits
from sklearn.datasets import make_swiss_roll
from sklearn.manifold import Isomap
from sklearn.metrics import pairwise_distances_argmin
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

from similarity_learn import IEMMetricLearner
from similarity_learn.plot import EmbeddingDisplay


def learners(X, d):
    """The paper's program cannot be run. The nearest reading has its k_total and μ, no tether."""
    plain = {"init": "pca", "tether": 0, "gamma": 1 / (2 * X.var(axis=0).sum())}
    return {
        "MMI": IEMMetricLearner(d, n_neighbors="all", mu=0.5, **plain),
        "IEM, nearest to the paper": IEMMetricLearner(d, n_neighbors=6, **plain),
        "IEM, default": IEMMetricLearner(d),
    }


def swiss_roll(arguments):
    """Fit on one sample of the roll, and draw another."""
    size = 400 if arguments.quick else 2000
    X, position = make_swiss_roll(2 * size, random_state=0)
    y = np.where(position < np.median(position), "C1", "C2")  # the paper does not give its rule
    A, a, B, b = X[:size], y[:size], X[size:], y[size:]
    models = {"Isomap, for Kernel-Isomap": Isomap(n_neighbors=6), **learners(A, 2)}
    figure, axes = plt.subplots(1, 5, figsize=(18, 3.4), layout="constrained")
    EmbeddingDisplay(B[:, ::2], b).plot(axes[0]).ax_.set(
        title="Held-out rows of the roll, from above", xlabel="x", ylabel="z"
    )
    for ax, (name, model) in zip(axes[1:], progress(models.items(), "roll", 4), strict=True):
        EmbeddingDisplay(model.fit(A, a).transform(B), b).plot(ax).ax_.set_title(name)
    save_figure(figure, "liu-swiss-roll", arguments)


def by_force_direction(model, A, a, B):
    """Section 4.2: predict the class towards whose centre the net force points most nearly."""
    Z, Y, net = model.transform(A), model.transform(B), np.add(*model.forces(B))
    bearings = [(normalize(Z[a == c].mean(0) - Y) * net).sum(axis=1) for c in np.unique(a)]
    nearest = a[pairwise_distances_argmin(Y, Z)]  # for rows that feel no force
    return np.where(net.any(axis=1), np.unique(a)[np.argmax(bearings, axis=0)], nearest)


def statlog(arguments):
    A, a, B, b = next(liu_splits("statlog", arguments))
    figure, axes = plt.subplots(1, 3, figsize=(15, 4.4), layout="constrained")
    header("Statlog in 2-D, error, %", "1-NN", "By force direction")
    for ax, (name, model) in zip(axes, progress(learners(A, 2).items(), "statlog", 3), strict=True):
        wrong = model_error(model.fit(A, a), A, a, B, b, "euclidean")
        row(name, wrong, 100 * np.mean(by_force_direction(model, A, a, B) != b))
        EmbeddingDisplay.from_estimator(model, B, b, forces=True, ax=ax).ax_.set_title(name)
    A, B = ((X - A.mean(0)) / A.std(0) for X in (A, B))
    row(
        "NCA", model_error(NeighborhoodComponentsAnalysis(2).fit(A, a), A, a, B, b, "euclidean"), ""
    )
    save_figure(figure, "liu-statlog", arguments)


def isolet(arguments):
    results, svm = {}, []
    for data in liu_splits("isolet", arguments):
        for d in progress(ISOLET_WIDTHS, "isolet", len(ISOLET_WIDTHS)):
            for name, model in learners(data[0], d).items():
                wrong = model_error(model.fit(*data[:2]), *data, "euclidean")
                results.setdefault(name, {}).setdefault(d, []).append(wrong)
        svm.append(100 - 100 * SVC(C=10).fit(*data[:2]).score(*data[2:]))
    header(f"Isolet, error, %; splits: {len(svm)}", *(f"d = {d}" for d in ISOLET_WIDTHS))
    for name, errors in LIU.items():
        row(f"{name}, published", *errors)
    for name, errors in results.items():
        row(name, *map(np.mean, errors.values()))
    row("`SVC(C=10)` on all features", "", "", "", "", np.mean(svm))


if __name__ == "__main__":
    run(__doc__, {f.__name__: f for f in (swiss_roll, statlog, isolet)})
