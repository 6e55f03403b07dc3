"""The papers' formulas written out literally and slowly. Nothing here uses the library."""

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist


def graph_matrix(X, y, same, kind="global", k=None, radius=None, weights="binary", width=None):
    """Sections 4.2 and 4.3 of Chen et al."""
    n, squared = len(X), cdist(X, X, "sqeuclidean")
    joined = np.zeros((n, n), bool)
    for i in range(n):
        others = [j for j in range(n) if j != i and (y[j] == y[i]) == same]
        if kind == "knn":
            others = sorted(others, key=lambda j: squared[i, j])[:k]
        elif kind == "epsilon":
            others = [j for j in others if squared[i, j] <= radius**2]
        joined[i, others] = joined[others, i] = True
    if callable(weights):
        return joined * weights(squared)
    if weights == "gaussian":
        return joined * np.exp(-squared / (width or squared[joined].mean()))
    return joined * 1.0


def delta(X, y, graph="global", n_neighbors=None, radius=None, weights="binary", width=None):
    sides = [
        v if isinstance(v, tuple) else (v, v) for v in (graph, n_neighbors, radius, weights, width)
    ]
    intrinsic, penalty = zip(*sides, strict=True)
    return graph_matrix(X, y, True, *intrinsic) - graph_matrix(X, y, False, *penalty)


def algorithm_1(numerator, denominator, count, metric=None):
    """Maximise the ratio over an explicit orthogonal complement of the earlier directions."""
    size = len(numerator)
    metric = np.eye(size) if metric is None else metric
    found, ratios = np.empty((0, size)), []
    for _ in range(count):
        free = linalg.null_space(found @ metric) if len(found) else np.eye(size)
        values, vectors = linalg.eigh(free.T @ numerator @ free, free.T @ denominator @ free)
        w = free @ vectors[:, -1]
        found = np.vstack([found, w / np.sqrt(w @ metric @ w)])
        ratios.append(values[-1])
    return np.array(ratios), found


def blend_metric(X, y, reg, discriminant=1, whitened=0, identity=0, flat=False):
    X = X - X.mean(0)
    means = np.array([X[y == label].mean(0) for label in y])
    within, between, eye = (X - means).T @ (X - means), means.T @ means, np.eye(X.shape[1])
    C = within + reg * np.trace(X.T @ X) / X.shape[1] * eye
    metrics = [linalg.inv(C) - linalg.inv(C + between), linalg.inv(C), eye]
    if flat:
        values, vectors = linalg.eigh(between, C)
        metrics[0] = vectors[:, values > 1e-9] @ vectors[:, values > 1e-9].T
    units = [M / np.mean(np.einsum("ij,jk,ik->i", X, M, X)) for M in metrics]
    return discriminant * units[0] + whitened * units[1] + identity * units[2]


def correlation(X, Y, M):
    """Eq. 14."""
    return np.array([[x @ M @ z / np.sqrt(x @ M @ x * (z @ M @ z)) for z in Y] for x in X])
