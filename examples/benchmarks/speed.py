"""Time the learners beside their peers, and beside the floor that linear algebra sets."""

import timeit
import tracemalloc

import numpy as np
from common import (
    header,
    isolated,
    load,
    model_error,
    official_split,
    peak_megabytes,
    per_class_split,
    row,
    run,
    seconds,
)
from scipy import linalg, sparse
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from similarity_learn import CSML, GeneralizedCorrelationClassifier, KernelCSML

PRINTED_STEPS = 4


def mnist(arguments, size=None, dtype=np.float64):
    X, y, is_test = load("mnist", arguments)
    size = (size or 60_000) // 10 if arguments.quick else size
    A, a, B, b = official_split(X, y, is_test, size)
    return A.astype(dtype) / 255, a, B.astype(dtype) / 255, b


def scale_gamma(X):
    """SVC's default."""
    return float(1 / (X.shape[1] * X.var()))


def printed_algorithm(X, y, steps):
    """Algorithm 1 as printed: one unsymmetric eigenproblem (Eq. 31) for each direction."""
    delta = np.where(y[:, None] == y, 1.0, -1.0) - np.eye(len(y))
    inverse = linalg.inv(X.T @ X)
    ratio, W = inverse @ (X.T @ delta @ X), np.empty((X.shape[1], 0))
    for _ in range(steps):
        L = ratio - inverse @ W @ np.linalg.solve(W.T @ inverse @ W, W.T @ ratio)
        values, vectors = linalg.eig(L)
        W = np.column_stack([W, vectors[:, values.real.argmax()].real])


def fixed(arguments):
    header("Fixed parameters", "Ours, s", "Against", "Theirs, s", "Ours / theirs")

    def compare(name, ours, rivals):
        time = seconds(ours, 3)
        for rival, theirs in rivals.items():
            row(name, time, rival, theirs, time / theirs)

    def floor(X):
        return {"XᵀX + `eigh`": seconds(lambda: np.linalg.eigh(X.T @ X), 3)}

    X, y, _ = load("pie", arguments)
    train = per_class_split(y, 30, 0)[0]
    X, y = X[train].astype(np.float64) / 255, y[train]
    setup = seconds(lambda: printed_algorithm(X, y, 0))
    step = (seconds(lambda: printed_algorithm(X, y, PRINTED_STEPS)) - setup) / PRINTED_STEPS
    printed = {f"printed algorithm, extrapolated from {PRINTED_STEPS} steps": setup + 192 * step}
    model = CSML(192, solver="orthogonal", reg=0, center=False)
    compare("PIE 2040 × 1024, d = 192", lambda: model.fit(X, y), floor(X) | printed)
    compare("The same, kNN graph", lambda: model.set_params(graph="knn").fit(X, y), printed)

    model = CSML(40, solver="orthogonal", reg=1.0)
    for dtype in (np.float64, np.float32):
        A, a, B, _ = mnist(arguments, dtype=dtype)
        lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.1)
        rivals = floor(A) | {"LDA, `eigen`": seconds(lambda A=A, a=a, lda=lda: lda.fit(A, a))}
        compare(f"MNIST {len(A)} × 784, {dtype.__name__}", lambda A=A, a=a: model.fit(A, a), rivals)
    tracemalloc.start()
    model.fit(A, a)
    share = tracemalloc.get_traced_memory()[1] / A.nbytes
    tracemalloc.stop()

    ours = GeneralizedCorrelationClassifier().fit(A, a)
    theirs, answers = KNeighborsClassifier(1, metric="cosine").fit(A, a), []
    times = [seconds(lambda m=m: answers.append(m.predict(B))) for m in (ours, theirs)]
    row(f"`predict`, {len(B)} × {len(A)}", times[0], "cosine k-NN", times[1], times[0] / times[1])

    X, y, _, _ = mnist(arguments, 3000)
    gamma = scale_gamma(X)
    kernel_floor = {
        "kernel + `eigh`": seconds(lambda: np.linalg.eigh(rbf_kernel(X, gamma=gamma)), 2)
    }
    for solver, d in (("orthogonal", 40), ("ratio_trace", 9)):
        kernel = KernelCSML(d, solver=solver, reg=0.1, gamma=gamma)
        compare(
            f"Exact kernel, {len(X)} rows, {solver}", lambda m=kernel: m.fit(X, y), kernel_floor
        )
    print(f"\nThe float32 fit allocates at most {share:.0%} of the size of X.")
    print(f"The two classifiers differ on {np.sum(answers[0] != answers[1])} rows.")


def side_by_side(data, models, metric="cosine"):
    A, a, B, b = data
    for name, model in models.items():
        time = seconds(lambda model=model: model.fit(A, a))
        if hasattr(model, "predict"):
            wrong = 100 - 100 * model.score(B, b)
        elif name.startswith("NCA"):  # the peer gets the better of the two matchings
            wrong = min(model_error(model, *data, matching) for matching in ("cosine", "euclidean"))
        else:
            wrong = model_error(model, *data, metric)
        row(len(A), name, time, wrong)


def search(arguments):
    header("MNIST rows", "Model", "Fit, s", "Error, %")
    for size in (3000, 10_000):
        models = {"`CSML()`": CSML(), "NCA": NeighborhoodComponentsAnalysis(random_state=0)}
        side_by_side(mnist(arguments, size), models)


def small(arguments):
    header("Fit at the defaults, ms", "`CSML()`", "NCA", "`CSML()` / NCA")
    for load_set in (load_iris, load_wine, load_digits):
        X, y = load_set(return_X_y=True)
        scaled = StandardScaler().fit_transform(X)
        ours = seconds(lambda X=X, y=y: CSML().fit(X, y), 3)
        theirs = seconds(lambda X=scaled, y=y: NeighborhoodComponentsAnalysis().fit(X, y), 3)
        row(load_set.__name__.removeprefix("load_"), 1e3 * ours, 1e3 * theirs, ours / theirs)


def serving(arguments):
    def compare(name, model, one, product):
        times = [min(timeit.repeat(f, number=1)) for f in (lambda: model.transform(one), product)]
        row(name, *(1e3 * time for time in times))

    header("One row", "`transform`, ms", "The bare products, ms")
    X, y, _, _ = mnist(arguments, 3000)
    one = X[:1]
    linear = CSML(reg=0.1, blend={"whitened": 1}).fit(X, y)
    compare("`CSML`, 784 features", linear, one, lambda: one @ linear.components_.T)
    kernel = KernelCSML(reg=0.1, blend={"n_axes": 0}, gamma=scale_gamma(X)).fit(X, y)
    compare("`KernelCSML`, 3,000 landmarks", kernel, one, lambda: one @ X.T @ kernel.components_.T)
    words = sparse.random_array((len(y) // 5, 2**17), density=5e-4, format="csr")
    wide = CSML(reg=0.1, blend={"whitened": 1}).fit(words, y[: words.shape[0]])
    line, matrix = words[:1], np.ascontiguousarray(wide.components_.T)
    compare("`CSML`, 131,072 sparse features", wide, line, lambda: line @ matrix)


def kernel_search(arguments):
    header("MNIST rows", "Model", "Fit, s", "Error, %")
    data = mnist(arguments, 3000)
    grid = {"gamma": scale_gamma(data[0]) * np.logspace(-1, 1, 5), "C": [1, 10, 100]}
    side_by_side(
        data, {"`KernelCSML()`": KernelCSML(), "SVC, 5 γ × 3 C": GridSearchCV(SVC(), grid, cv=3)}
    )


def _full_mnist(arguments, name):
    A, a, B, b = mnist(arguments, dtype=np.float32)
    gamma, m = scale_gamma(A), 300 if arguments.quick else 3000
    nearest = GeneralizedCorrelationClassifier()
    model = {
        "fixed": make_pipeline(
            KernelCSML(9, solver="ratio_trace", reg=0.01, gamma=gamma, n_landmarks=m),
            nearest,
        ),
        "nystroem": make_pipeline(
            Nystroem(gamma=gamma, n_components=m, random_state=0),
            LinearDiscriminantAnalysis(solver="eigen", shrinkage=1e-3),
            nearest,
        ),
        "svc": SVC(C=10),
    }[name]
    found = []
    time = seconds(lambda: found.append(model.fit(A, a).predict(B)))
    return time, 100 * np.mean(found[0] != b), peak_megabytes()


def full_mnist(arguments):
    header("All of MNIST, float32", "Fit + predict, s", "Error, %", "Peak of the process, MB")
    for key, name in {
        "fixed": "`KernelCSML`, fixed ratio trace, 3,000 landmarks",
        "nystroem": "`Nystroem` + LDA, 3,000 landmarks",
        "svc": "`SVC(C=10)`",
    }.items():
        row(name, *isolated(_full_mnist, arguments, key))


if __name__ == "__main__":
    run(
        __doc__,
        {f.__name__: f for f in (fixed, search, small, serving, kernel_search, full_mnist)},
    )
