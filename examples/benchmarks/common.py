"""Data, timing and tables for the benchmarks. docs/benchmarks.md describes the data files."""

import argparse
import multiprocessing
import os
import platform
import sys
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import sklearn
from sklearn.datasets import fetch_openml
from sklearn.preprocessing import normalize

# name: (rows, features, classes, rows of the official training set)
SHAPES = {
    "yale": (165, 1024, 15, None),
    "orl": (400, 1024, 40, None),
    "pie": (11_554, 1024, 68, None),
    "tox171": (171, 5748, 4, None),
    "mnist": (70_000, 784, 10, 60_000),
    "isolet": (7797, 617, 26, 6238),
    "statlog": (6435, 36, 6, 4435),
    "banking77_minilm": (13_083, 384, 77, 10_003),
}
OPENML_IDS = {"mnist": 554, "isolet": 300, "statlog": 182}


def parse_arguments(description, sections):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; default all")
    parser.add_argument("--data", type=Path, metavar="DIR", help="folder of the data files")
    parser.add_argument("--openml", action="store_true", help="fetch missing sets from OpenML")
    parser.add_argument("--quick", action="store_true", help="fewer rows and splits")
    parser.add_argument("--splits", type=int, help="random splits per cell of an accuracy table")
    parser.add_argument("--figures", type=Path, default=Path("figures"), metavar="DIR")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(sections):
        parser.error(f"unknown section {unknown.pop()!r}; choose from {', '.join(sections)}")
    if arguments.data and not arguments.data.is_dir():
        parser.error(f"--data {arguments.data} is not a folder")
    return arguments


def run(description, sections):
    """Run the sections that the command line names."""
    sys.stdout.reconfigure(encoding="utf-8")  # the tables hold Greek letters
    arguments = parse_arguments(description, sections)
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, "
        f"NumPy {np.__version__}, scikit-learn {sklearn.__version__}"
    )
    for name in arguments.sections or sections:
        print(f"\n## {name}\n", flush=True)
        sections[name](arguments)


def load(name, arguments):
    """Return X, y and the mask of the official test rows: from a file, OpenML, or generated."""
    rows, features, classes, n_train = SHAPES[name]
    path = arguments.data / f"{name}.npz" if arguments.data else None
    if path and path.exists():
        with np.load(path) as file:
            if missing := {"X", "y", *(["is_test"] if n_train else [])} - set(file):
                sys.exit(f"{path} lacks the array {missing.pop()!r}.")
            X, y = file["X"], file["y"].ravel()
            is_test = file["is_test"].ravel().astype(bool) if n_train else None
    else:
        if arguments.openml and name in OPENML_IDS:
            X, y = fetch_openml(data_id=OPENML_IDS[name], return_X_y=True, as_frame=False)
            if X.shape != (rows, features):
                print(f"OpenML's {name} has shape {X.shape}, so its split is NOT the official one.")
        else:
            print(f"No {name}.npz: using GENERATED data of its shape. Errors mean nothing.\n")
            X, y = generate(rows, features, classes)
        is_test = np.arange(len(y)) >= n_train if n_train else None
    return X, np.unique(y, return_inverse=True)[1], is_test


def optional_file(name, arguments):
    """Return the arrays of a set that has no generated substitute, or None if it is missing."""
    path = arguments.data / f"{name}.npz" if arguments.data else None
    if path is None or not path.exists():
        print(f"No {name}.npz: skipped.")
        return None
    with np.load(path) as file:
        return dict(file)


def generate(rows, features, classes, seed=0):
    """Overlapping classes in the range of pixels, with a decaying spectrum."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(rows) % classes
    X = rng.standard_normal((rows, features), np.float32)
    X += 0.4 * rng.standard_normal((classes, features), np.float32)[y]
    X *= 40 * np.arange(1, features + 1, dtype=np.float32) ** -0.3
    return X + 128, y


def per_class_split(y, size, seed):
    """Return `size` training rows of each class, and the other rows."""
    rng = np.random.default_rng(seed)
    train = np.concatenate([rng.permutation(np.flatnonzero(y == c))[:size] for c in np.unique(y)])
    return train, np.setdiff1d(np.arange(len(y)), train)


def official_split(X, y, is_test, size=None, seed=0):
    """Return a random subset of the training set and the whole test set: A, a, B, b."""
    train = np.random.default_rng(seed).permutation(np.flatnonzero(~is_test))[:size]
    return X[train], y[train], X[is_test], y[is_test]


def error(A, a, B, b, metric="cosine"):
    """Return the 1-NN error, in percent, of the rows B against the gallery A."""
    A, bias = (normalize(A), 0) if metric == "cosine" else (A, (A * A).sum(axis=1) / 2)
    found = [(B[start : start + 500] @ A.T - bias).argmax(1) for start in range(0, len(B), 500)]
    return 100 * np.mean(a[np.concatenate(found)] != b)


def model_error(model, A, a, B, b, metric="cosine"):
    """Return the 1-NN error after a fitted transformer."""
    return error(model.transform(A), a, model.transform(B), b, metric)


def seconds(action, repeats=1):
    """Return the least CPU time of some runs. Other programs disturb it less than the clock."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        action()
        times.append(time.process_time() - start)
    return min(times)


def allocated(action):
    """Return the seconds that an action takes, and the most megabytes that it allocates."""
    tracemalloc.start()
    time = seconds(action)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return time, peak


def peak_megabytes():
    """Return the peak resident memory of this process; NaN on Windows."""
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage would include the parent's peak
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    if sys.platform == "win32":
        return float("nan")
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def isolated(function, *arguments):
    """Call a function in a new process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def header(*cells):
    print(f"\n| {' | '.join(map(str, cells))} |\n|{'---|' * len(cells)}", flush=True)


def row(*cells):
    texts = [f"{c:.3g}" if isinstance(c, float | np.floating) and c < 1000 else c for c in cells]
    texts = [f"{c:,.0f}" if isinstance(c, float | np.floating) else str(c) for c in texts]
    print(f"| {' | '.join(texts)} |", flush=True)


def progress(steps, label, total):
    """Show a bar on a terminal."""
    from tqdm import tqdm

    return tqdm(steps, label, total, leave=False, disable=None)


def save_figure(figure, name, arguments):
    arguments.figures.mkdir(parents=True, exist_ok=True)
    figure.savefig(path := arguments.figures / f"{name}.png", dpi=80)
    print(f"\nWrote {path}")
