"""The experiments of Chen et al. (2014): Tables 2 to 4, their comparators, and Figures 4 to 6."""

import time
from functools import partial

import baselines
import matplotlib.pyplot as plt
import numpy as np
from common import error, header, model_error, progress, row, run, save_figure
from protocols import CHEN, COMPARATORS, COMPARED, chen_splits, n_splits, preprocessed
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.manifold import Isomap
from sklearn.model_selection import GridSearchCV, ParameterGrid, StratifiedKFold
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.svm import SVC

from similarity_learn import (
    CSML,
    GeneralizedCorrelationClassifier,
    IEMMetricLearner,
    ImageEncoder,
    KernelCSML,
)

# The paper's largest training sets, and its d there for CSML and for kernel CSML
LARGEST = {"yale": (7, 15, 27), "pie": (30, 192, 203), "mnist": (300, 89, 90)}


def as_printed(X, kernel, **params):
    """The paper's setting; a dimension left at "auto" is chosen by threefold validation."""
    params |= {"solver": "orthogonal", "reg": 0, "center": False, "cv": 3}
    if not kernel:
        return CSML(**params)
    return KernelCSML(gamma=1 / (2 * X.var(axis=0).sum()), coef_reg=1e-3, **params)


def mean_over_splits(arguments, measure):
    """Yield each setting's name, its published errors, and the mean of what is measured."""
    for name, cells in CHEN.items():
        for size in list(cells)[: 1 if arguments.quick else None]:
            splits = progress(chen_splits(name, size, arguments), name, n_splits(name, arguments))
            yield f"{name}, {size}", cells[size], np.mean([measure(*data) for data in splits], 0)


def tables(arguments):
    """The defaults, on the pixels and behind the image encoder."""

    def measure(A, a, B, b):
        side = round(A.shape[1] ** 0.5)
        encoder = ImageEncoder().fit(A.reshape(-1, side, side))
        encoded = [encoder.transform(X.reshape(-1, side, side)) for X in (A, B)]
        return [
            [model_error(kind().fit(U, a), U, a, V, b) for U, V in ((A, B), encoded)]
            for kind in (CSML, KernelCSML)
        ]

    columns = ("published", "on pixels", "with the encoder")
    header("Error, %", *(f"{kind} {c}" for kind in ("CSML", "Kernel") for c in columns))
    for setting, published, ours in mean_over_splits(arguments, measure):
        row(setting, *(f"{error:.1f}" for error in np.c_[published, ours].ravel()))


def printed(arguments):
    """The paper's own setting."""

    def measure(*data):
        unit = preprocessed(*data)
        models = [as_printed(unit[0], kernel).fit(*unit[:2]) for kernel in (False, True)]
        return [[model_error(model, *unit), model.n_components_] for model in models]

    header("Error, %", "CSML as printed (d)", "Kernel as printed (d)")
    for setting, _, ours in mean_over_splits(arguments, measure):
        row(setting, *(f"{error:.1f} ({d:.0f})" for error, d in ours))


def after_pca(method, A, a, d, keep=0.98, **params):
    """Return a map from a linear method, run on a share of the variance."""
    pca = PCA(keep).fit(A)
    Z = pca.transform(A)[:, : max(len(A) - len(set(a)), 2)]
    W = method(Z, a, min(d, Z.shape[1]), **params)
    return lambda X: pca.transform(X)[:, : Z.shape[1]] @ W


def comparators_for(n_classes):
    """Return name -> (fit(A, a, **settings) -> map, matching, the settings to validate)."""
    narrow, widths = {"d": [n_classes - 1]}, {"d": [n_classes - 1, 2 * n_classes]}
    reduced = {"keep": [0.8, 0.98]}
    iterative = {"d": [2 * n_classes], "steps": [2, 8, 30], **reduced}

    def nca(Z, a, d):
        return (
            NeighborhoodComponentsAnalysis(d, init="pca", random_state=0)
            .fit(7 * Z, a)
            .components_.T
        )

    def lda(Z, a, d):
        return (
            LinearDiscriminantAnalysis(solver="eigen", shrinkage="auto").fit(Z, a).scalings_[:, :d]
        )

    def isomap(A, a, d):
        return Isomap(n_neighbors=min(15, len(A) - 1), n_components=d).fit(A).transform

    def mmi(A, a, d):
        return IEMMetricLearner(d, n_neighbors="all", mu=0.5, tether=0).fit(A, a).transform

    return {
        "Cosine": (lambda A, a: np.asarray, "cosine", {}),
        "PCA": (lambda A, a, d: PCA(d, random_state=0).fit(A).transform, "euclidean", widths),
        "LDA": (partial(after_pca, lda), "cosine", narrow | reduced),
        "NCA": (partial(after_pca, nca), "euclidean", widths),
        "Isomap": (isomap, "euclidean", narrow),
        "MMI": (mmi, "euclidean", narrow),
        "LPP": (partial(after_pca, baselines.lpp), "cosine", widths | reduced),
        "MFA": (partial(after_pca, baselines.mfa), "cosine", widths | reduced),
        "CDA": (partial(after_pca, baselines.cda), "cosine", iterative),
        "CEA": (partial(after_pca, baselines.cea), "cosine", iterative),
    }


def validated_error(fit, matching, grid, A, a, B, b):
    def trial(settings, A, a, B, b):
        embed = fit(A, a, **settings)
        return error(embed(A), a, embed(B), b, matching)

    def validated(settings):
        folds = StratifiedKFold(3).split(A, a)
        return sum(trial(settings, A[i], a[i], A[j], a[j]) for i, j in folds)

    grid = ParameterGrid(grid)
    return trial(min(grid, key=validated) if len(grid) > 1 else grid[0], A, a, B, b)


def comparators(arguments):
    results = {}
    for name, size in COMPARED.items():
        for data in progress(chen_splits(name, size, arguments), name, n_splits(name, arguments)):
            A, a, B, b = unit = preprocessed(*data)
            found = {
                m: validated_error(*how, *unit) for m, how in comparators_for(len(set(a))).items()
            }
            svc = GridSearchCV(SVC(), {"gamma": [0.03, 0.3, 1], "C": [10, 1000]}, cv=3).fit(A, a)
            for method, value in (found | {"SVM": 100 - 100 * svc.score(B, b)}).items():
                results.setdefault(method, {}).setdefault(name, []).append(value)
    header(
        "Error, %",
        *(f"{name} {size}: {c}" for name, size in COMPARED.items() for c in ("published", "here")),
    )
    for method, errors in results.items():
        here = [np.mean(errors[name]) for name in COMPARED]
        pairs = zip(COMPARATORS.get(method, [""] * 3), here, strict=True)
        row(method, *(cell for pair in pairs for cell in pair))


def panels(title, xlabel, ylabel):
    figure, axes = plt.subplots(1, 3, figsize=(12, 3.5), layout="constrained")
    figure.suptitle(title)
    for ax in axes:
        ax.set(xlabel=xlabel, ylabel=ylabel)
    return figure, dict(zip(CHEN, axes, strict=True))


def first_split(name, size, arguments, axes):
    for ax in axes:
        ax[name].set_title(f"{name}, {size} per class")
    A, a, B, b = preprocessed(*next(chen_splits(name, size, arguments)))
    test = np.random.default_rng(0).permutation(len(b))[:2000]
    return A, a, B[test], b[test]


def figures(arguments):
    curves, by_width = panels("Error against dimension, as printed", "d", "Test error, %")
    fourth, by_k = panels(
        "Figure 4: local graphs, as printed", "Neighbours in both graphs", "Test error, %"
    )
    fifth, best = panels(
        "Figure 5: the best d, picked on test data", "Neighbours that vote", "Best d"
    )
    sixth, cost = panels("Figure 6: CPU time of one fit", "", "Seconds")
    for name, (size, *published) in progress(LARGEST.items(), "figures", 3):
        A, a, B, b = first_split(
            name, COMPARED[name] if arguments.quick else size, arguments, (by_width, best, cost)
        )
        small, times = first_split(name, COMPARED[name], arguments, (by_k,)), {}
        for kernel, d, label, look in zip(
            (False, True), published, ("CSML", "Kernel CSML"), ("o-", "s--"), strict=True
        ):
            ks = (1, 3, 10, 30)
            local = (
                as_printed(small[0], kernel, n_components=d, graph="knn", n_neighbors=k) for k in ks
            )
            by_k[name].semilogx(
                ks, [model_error(m.fit(*small[:2]), *small) for m in local], look, label=label
            )

            start = time.process_time()
            as_printed(A, kernel, n_components=d).fit(A, a)
            times[label] = time.process_time() - start
            model = as_printed(A, kernel, n_components=min(2 * d, len(A) - 1)).fit(A, a)
            widths, votes = np.linspace(2, model.n_components_, 12).astype(int), (1, 3, 5, 7)
            U, V = model.transform(A), model.transform(B)
            errors = np.array(
                [
                    [
                        100
                        - 100
                        * GeneralizedCorrelationClassifier(k).fit(U[:, :w], a).score(V[:, :w], b)
                        for w in widths
                    ]
                    for k in votes
                ]
            )
            by_width[name].plot(widths, errors[0], look, label=label)
            best[name].plot(votes, widths[errors.argmin(axis=1)], look, label=label)
        for method in ("LPP", "MFA", "CDA", "CEA"):
            start = time.process_time()
            after_pca(getattr(baselines, method.lower()), A, a, published[0])
            times[method] = time.process_time() - start
        cost[name].bar([label.replace(" ", "\n") for label in times], times.values(), log=True)
        for axes in (by_width, by_k, best):
            axes[name].legend()
    for figure, name in (
        (curves, "dimension"),
        (fourth, "figure4"),
        (fifth, "figure5"),
        (sixth, "figure6"),
    ):
        save_figure(figure, f"chen-{name}", arguments)


if __name__ == "__main__":
    plt.style.use("tableau-colorblind10")
    run(__doc__, {f.__name__: f for f in (tables, printed, comparators, figures)})
