"""Losses of listed pairs and triplets, with their gradients. ``losses.py`` has the conventions."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.utils.extmath import row_norms

from similarity_learn._learners.solve.supervision.losses import SMOOTHING, Objective, on_sphere
from similarity_learn._shared.arrays import Array, pair_products

# Maps the pairs' distances (n_pairs,) to a loss and its derivative with respect to each.
DistanceLoss = Callable[[Array], tuple[float, Array]]


def pair_loss(
    pairs: Array, same: Array, pair_weight: Array, start: Array, fixed: Array, sharpness: float
) -> Objective:
    """Return the logistic loss of labelled pairs (n_pairs, 2).

    The similar and the dissimilar pairs get the same total weight. The threshold lies midway
    between their mean distances in the embedding ``start``.
    """
    signs = np.where(same, 1.0, -1.0)
    shares = pair_weight / np.bincount(same, pair_weight)[same.astype(int)] / 2
    mean_distance = _pair_objective(pairs, fixed, lambda distances: (shares @ distances, shares))
    threshold, _ = mean_distance(start)

    def loss(distances: Array) -> tuple[float, Array]:
        excess = sharpness * signs * (distances - threshold)
        return float(shares @ np.logaddexp(0, excess)), shares * expit(excess) * sharpness * signs

    return _pair_objective(pairs, fixed, loss)


def triplet_loss(triplets: Array, weight: Array, fixed: Array, sharpness: float) -> Objective:
    """Return the logistic loss of d(anchor, nearer) - d(anchor, farther) for triplets (n, 3)."""
    shares = weight / weight.sum()

    def loss(distances: Array) -> tuple[float, Array]:
        near, far = np.split(distances, 2)
        excess = sharpness * (near - far)
        slopes = shares * expit(excess) * sharpness
        return float(shares @ np.logaddexp(0, excess)), np.r_[slopes, -slopes]

    return _pair_objective(as_pairs(triplets), fixed, loss)


def as_pairs(triplets: Array) -> Array:
    """Return all pairs (anchor, nearer), followed by all pairs (anchor, farther); (2 n, 2)."""
    return np.concatenate([triplets[:, [0, 1]], triplets[:, [0, 2]]])


def graded_loss(
    pairs: Array, grades: Array, weight: Array, fixed: Array, factor: float = 1.0
) -> Objective:
    """Return the loss factor * (1 + r), where r correlates the pairs' distances and grades."""
    shares = weight / weight.sum()
    grades = grades - shares @ grades
    grades /= np.sqrt(shares @ grades**2) or 1

    def loss(distances: Array) -> tuple[float, Array]:
        deviations = distances - shares @ distances
        std = np.sqrt(shares @ deviations**2) or 1
        correlation = float(shares @ (deviations * grades) / std)
        slopes = shares * (grades - correlation * deviations / std) / std
        return factor * (1 + correlation), factor * slopes

    return _pair_objective(pairs, fixed, loss)


def _pair_objective(pairs: Array, fixed: Array, loss: DistanceLoss) -> Objective:
    """Turn a loss of the pairs' distances on the unit sphere into an objective of the embedding."""
    first, second = pairs.T
    fixed_products = pair_products(fixed, first, second)
    fixed_norms = row_norms(fixed, squared=True)

    def unit_row_loss(U: Array, inverse_lengths: Array) -> tuple[float, Array, Array]:
        fixed_cosines = fixed_products * inverse_lengths[first] * inverse_lengths[second]
        distances = np.sqrt(2 + SMOOTHING - 2 * (pair_products(U, first, second) + fixed_cosines))
        value, slopes = loss(distances)
        slopes = -slopes / distances  # now with respect to the cosines
        G = sparse.coo_array((slopes, (first, second)), shape=(len(U), len(U)))
        fixed_radial = np.bincount(pairs.ravel(), np.repeat(slopes * fixed_cosines, 2), len(U))
        return value, G @ U + G.T @ U, fixed_radial

    return lambda Y: on_sphere(Y, fixed_norms, unit_row_loss)
