"""The splits, and the papers' published errors, shared with the script that runs metric-learn."""

import numpy as np
from common import load, official_split, optional_file, per_class_split
from sklearn.datasets import load_iris
from sklearn.preprocessing import normalize

# Chen et al., Tables 2 to 4: training rows per class -> errors of CSML and of kernel CSML
CHEN = {
    "yale": {
        2: (40.3, 37.4),
        3: (29.4, 28.7),
        4: (22.7, 23.1),
        5: (17.8, 15.9),
        6: (13.4, 10.2),
        7: (11.7, 9.6),
    },
    "pie": {5: (30.4, 31.8), 10: (16.8, 17.1), 20: (9.2, 6.5), 30: (6.1, 4.3)},
    "mnist": {
        50: (9.4, 8.7),
        100: (5.3, 4.7),
        150: (3.6, 2.4),
        200: (1.9, 2.2),
        250: (1.3, 1.5),
        300: (1.2, 1.1),
    },
}
# The column of each table on which the comparators run, and their published errors there
COMPARED = {"yale": 4, "pie": 10, "mnist": 50}
COMPARATORS = {
    "PCA": (47.4, 64.8, 16.1),
    "LDA": (27.1, 29.7, 12.4),
    "LPP": (27.3, 29.6, 10.7),
    "MFA": (28.4, 28.2, 10.5),
    "CDA": (26.8, 23.5, 11.6),
    "CEA": (25.2, 22.1, 12.1),
}
# Liu et al., Table 1
ISOLET_WIDTHS = (17, 51, 85, 119, 172)
LIU = {
    "LMNN": (17.65, 7.84, 6.64, 5.93, 5.13),
    "Multiclass SVM": ("", "", "", "", 3.40),
    "MMI": (23.25, 15.22, 12.13, 6.45, 5.84),
    "IEM": (14.00, 6.25, 5.56, 4.83, 3.96),
}


def n_splits(name, arguments):
    return arguments.splits or (8 if name == "yale" and not arguments.quick else 1)


def chen_splits(name, size, arguments):
    """Yield A, a, B, b with `size` training rows per class."""
    X, y, is_test = load(name, arguments)
    if name == "mnist":  # section 7.3: a pool of 500 images per digit
        pool = per_class_split(y[~is_test], 500, 0)[0]
        X, y = X[~is_test][pool], y[~is_test][pool]
    path = arguments.data / "yale_splits.npz" if arguments.data and name == "yale" else None
    for seed in range(n_splits(name, arguments)):
        train, test = per_class_split(y, size, seed)
        if path and path.exists():
            train = np.load(path)[f"train{size}"][seed]
            test = np.setdiff1d(np.arange(len(y)), train)
        yield X[train].astype(float), y[train], X[test].astype(float), y[test]


def preprocessed(A, a, B, b):
    """Chen et al. centre the rows, then scale them to unit length."""
    return normalize(A - A.mean(0)), a, normalize(B - A.mean(0)), b


def liu_splits(name, arguments):
    """Yield a random subset of the training rows, with the whole test set."""
    X, y, is_test = load(name, arguments)
    size = 400 if arguments.quick else {"isolet": 2000, "statlog": 1800}[name]
    for seed in range(n_splits(name, arguments)):
        yield official_split(X.astype(float), y, is_test, size, seed)


def table_splits(name, arguments):
    """Return splits A, a, B, b of a table: 1,000 rows or fewer to train; small ones split more."""
    if name == "iris":
        X, y = load_iris(return_X_y=True)
    elif file := optional_file(f"tables/{name}", arguments):
        X, y = file["X"].astype(float), file["y"]
    else:
        return []
    size = min(1000, int(0.6 * len(y)))
    count = 2 if size == 1000 else 4 if size > 200 else 10
    splits = []
    for seed in range(arguments.splits or (1 if arguments.quick else count)):
        train, test = np.split(
            np.random.default_rng(seed).permutation(len(y))[: size + 2000], [size]
        )
        splits.append((X[train], y[train], X[test], y[test]))
    return splits
