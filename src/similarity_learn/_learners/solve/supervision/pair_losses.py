"""Losses of listed pairs and triplets, with their gradients. ``losses.py`` has the conventions."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.utils.extmath import row_norms

from similarity_learn._learners.solve.supervision.losses import SMOOTHING, Objective, on_sphere
from similarity_learn._shared.arrays import Array, pair_products

# From the pairs' distances (n_pairs,) to a loss and its slope along each
OfDistances = Callable[[Array], tuple[float, Array]]


def pair_loss(
    pairs: Array, same: Array, pair_weight: Array, start: Array, rest: Array, sharpness: float
) -> Objective:
    """Return the logistic loss of judged pairs (n_pairs, 2), with both kinds weighing the same.

    The threshold lies midway between the two kinds' mean distances under ``start``.
    """
    signs = np.where(same, 1.0, -1.0)
    shares = pair_weight / np.bincount(same, pair_weight)[same.astype(int)] / 2
    threshold = _of_pairs(pairs, rest, lambda distances: (shares @ distances, shares))(start)[0]

    def loss(distances: Array) -> tuple[float, Array]:
        excess = sharpness * signs * (distances - threshold)
        return float(shares @ np.logaddexp(0, excess)), shares * expit(excess) * sharpness * signs

    return _of_pairs(pairs, rest, loss)


def triplet_loss(triplets: Array, weight: Array, rest: Array, sharpness: float) -> Objective:
    """Return the logistic loss of how much farther each triplet's nearer row is than its other."""
    shares = weight / weight.sum()

    def loss(distances: Array) -> tuple[float, Array]:
        near, far = np.split(distances, 2)
        excess = sharpness * (near - far)
        slopes = shares * expit(excess) * sharpness
        return float(shares @ np.logaddexp(0, excess)), np.r_[slopes, -slopes]

    return _of_pairs(as_pairs(triplets), rest, loss)


def as_pairs(triplets: Array) -> Array:
    """Return the anchors with their nearer rows, then with their farther ones; (2 n, 2)."""
    return np.concatenate([triplets[:, [0, 1]], triplets[:, [0, 2]]])


def graded_loss(
    pairs: Array, grades: Array, weight: Array, rest: Array, factor: float = 1.0
) -> Objective:
    """Return a factor times one plus the correlation of the pairs' distances with their grades."""
    shares = weight / weight.sum()
    grades = grades - shares @ grades
    grades /= np.sqrt(shares @ grades**2) or 1

    def loss(distances: Array) -> tuple[float, Array]:
        gaps = distances - shares @ distances
        spread = np.sqrt(shares @ gaps**2) or 1
        correlation = float(shares @ (gaps * grades) / spread)
        slopes = shares * (grades - correlation * gaps / spread) / spread
        return factor * (1 + correlation), factor * slopes

    return _of_pairs(pairs, rest, loss)


def _of_pairs(pairs: Array, rest: Array, loss: OfDistances) -> Objective:
    """Turn a loss of the pairs' distances on the unit sphere into one of the embedding."""
    first, second = pairs.T
    rest_products = pair_products(rest, first, second)
    rest_norms = row_norms(rest, squared=True)

    def of_unit_rows(U: Array, inverse_lengths: Array) -> tuple[float, Array, Array]:
        rest_cosines = rest_products * inverse_lengths[first] * inverse_lengths[second]
        distances = np.sqrt(2 + SMOOTHING - 2 * (pair_products(U, first, second) + rest_cosines))
        value, slopes = loss(distances)
        slopes = -slopes / distances  # along the cosines
        G = sparse.coo_array((slopes, (first, second)), shape=(len(U), len(U)))
        along_rest = np.bincount(pairs.ravel(), np.repeat(slopes * rest_cosines, 2), len(U))
        return value, G @ U + G.T @ U, along_rest

    return lambda Y: on_sphere(Y, rest_norms, of_unit_rows)
