"""Losses that reward alike rows for lying close on the unit sphere, with their gradients.

An embedding comes in two parts: the columns Y (n, d) that the refinement moves, and the columns
``rest`` that it leaves alone. Distances are those between the whole rows, scaled to unit length.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.utils.extmath import row_norms

from .._utils.arrays import Array, reciprocal
from .._utils.memory import blocks
from .._utils.sampling import ROWS_PER_CLASS, rank_within_class, shuffle

# The softmax runs within batches of at most this many rows, so its time is linear in the rows.
BATCH_ROWS = 750
# Added to a row's probability before the logarithm, so that hopeless rows do not steer the fit.
PROBABILITY_FLOOR = 0.05
SMOOTHING = 1e-4  # added to squared distances: a distance has no gradient at zero
MAX_SHIFT = 25.0  # of the logits, which keeps their exponentials within float32
LEAST_WEIGHT = 1e-15  # of all a row's neighbours; it keeps a row that is far from all in range
SINGLE_PRECISION_ROWS = 400  # in larger batches, the passes over pairs are most of a fit

# From an embedding Y (n, d) to a value and its gradient (n, d)
Objective = Callable[[Array], tuple[float, Array]]


def softmax_loss(
    classes: Array, sample_weight: Array, rest: Array, sharpness: float, seed: int
) -> Objective:
    """Return the mean of -log(p + PROBABILITY_FLOOR) over the rows of a class.

    p is the weight of a row's own class among all other rows, under a softmax of
    -sharpness * distance. That is the probability of neighbourhood components analysis.
    """
    known = np.flatnonzero(classes >= 0)
    shares = sample_weight / sample_weight[known].sum()
    dtype = np.float32 if len(known) > SINGLE_PRECISION_ROWS else np.float64
    known = known[np.argsort(classes[known], kind="stable")]
    batches = [known[batch] for batch in _batches(classes[known], seed)]
    rests: list[Array] = [np.asarray(rest[rows], dtype) for rows in batches]
    rest_products = [part @ part.T if part.size else None for part in rests]

    def objective(Y: Array) -> tuple[float, Array]:
        total = 0.0
        gradient = np.zeros_like(Y)
        for rows, products in zip(batches, rest_products, strict=True):
            batch = (Y[rows].astype(dtype), products, classes[rows], shares[rows].astype(dtype))
            value, gradient[rows] = _batch_softmax(*batch, sharpness)
            total += value
        return total, gradient

    return objective


def _batches(classes: Array, seed: int) -> list[Array]:
    """Spread rows over batches, in runs of one class so that every row keeps some classmates."""
    n_batches = -(-len(classes) // BATCH_ROWS)
    runs = rank_within_class(classes, shuffle(len(classes), seed)) // ROWS_PER_CLASS
    batch = (runs + classes) % n_batches
    return [rows for k in range(n_batches) if len(rows := np.flatnonzero(batch == k)) > 1]


def _batch_softmax(
    Y: Array, rest_products: Array | None, classes: Array, shares: Array, sharpness: float
) -> tuple[float, Array]:
    """Return one batch's part of ``softmax_loss``, and its gradient (n, d). Classes are sorted."""
    rest_norms = 0 if rest_products is None else rest_products.diagonal()
    inverse_lengths = reciprocal(np.sqrt(row_norms(Y, squared=True) + rest_norms))
    U = Y * inverse_lengths[:, None]
    ones = np.ones((len(Y), 1), Y.dtype)
    gain = 2 * float(sharpness) ** 2  # (sharpness * distance)² = gain * (1 - cosine)
    left = np.hstack([-gain * U, gain * (1 + SMOOTHING / 2) * ones])
    right = np.hstack([U, ones])
    weighted = shares[:, None] * U
    total = 0.0
    # With G the gradient with respect to the cosines: Σ_j G_ij u_j, and Σ_j G_ij cosine_ij.
    # Factors of whole rows or columns of G go into the small matrices, to spare passes over it.
    pulls = np.zeros_like(Y)
    pulled = np.zeros_like(Y)
    radial = np.zeros_like(inverse_lengths)
    for tile in blocks(len(Y), 64 * Y.itemsize * len(Y), at_least=64):  # stays in the cache
        distances = left[tile] @ right.T  # all are times the sharpness
        if rest_products is not None:
            rest_cosines = rest_products[tile] * inverse_lengths
            rest_cosines *= -gain * inverse_lengths[tile, None]
            distances += rest_cosines
        np.sqrt(distances, out=distances)
        G = min(float(sharpness) / 2, MAX_SHIFT) - distances  # a softmax ignores the shift
        np.exp(G, out=G)
        np.fill_diagonal(G[:, tile], 0)

        first, last = classes[tile][[0, -1]]
        near = slice(*np.searchsorted(classes, [first, last + 1]))
        own = G[:, near] if first == last else G[:, near] * (classes[tile, None] == classes[near])
        sums = G @ shares + LEAST_WEIGHT
        p = (own @ shares[near] + LEAST_WEIGHT**2) / sums
        total -= float(shares[tile] @ np.log(p + PROBABILITY_FLOOR))

        G[:, near] -= own / p[:, None]
        G /= distances
        row_factors = gain / 2 * shares[tile] * p / (sums * (p + PROBABILITY_FLOOR))
        pulls[tile] = row_factors[:, None] * (G @ weighted)
        pulled += G.T @ (row_factors[:, None] * U[tile])
        if rest_products is not None:
            G *= rest_cosines
            radial[tile] -= row_factors * (G @ shares) / gain
            radial -= shares * (row_factors @ G) / gain
    pulls += shares[:, None] * pulled
    radial += np.einsum("ij,ij->i", pulls, U)
    return total, (pulls - radial[:, None] * U) * inverse_lengths[:, None]


def pair_loss(
    pairs: Array, same: Array, pair_weight: Array, start: Array, rest: Array, sharpness: float
) -> Objective:
    """Return the logistic loss of judged pairs (n_pairs, 2), with both kinds weighing the same.

    The threshold lies midway between the two kinds' mean distances under ``start``.
    """
    first, second = pairs.T
    signs = np.where(same, 1.0, -1.0)
    shares = pair_weight / np.bincount(same, pair_weight)[same.astype(int)] / 2
    rest_products = _pair_products(rest, first, second)
    rest_norms = row_norms(rest, squared=True)

    def on_sphere(Y: Array) -> tuple[Array, Array, Array]:
        inverse_lengths = reciprocal(np.sqrt(row_norms(Y, squared=True) + rest_norms))
        cosines = _pair_products(Y, first, second) + rest_products
        cosines *= inverse_lengths[first] * inverse_lengths[second]
        return inverse_lengths, cosines, np.sqrt(2 + SMOOTHING - 2 * cosines)

    threshold = shares @ on_sphere(start)[2]

    def objective(Y: Array) -> tuple[float, Array]:
        inverse_lengths, cosines, distances = on_sphere(Y)
        excess = sharpness * signs * (distances - threshold)
        slopes = -shares * expit(excess) * sharpness * signs / distances  # along the cosines
        G = sparse.coo_array((slopes, (first, second)), shape=(len(Y), len(Y)))
        U = Y * inverse_lengths[:, None]
        radial = np.bincount(pairs.ravel(), np.repeat(slopes * cosines, 2), len(Y))
        gradient = (G @ U + G.T @ U - radial[:, None] * U) * inverse_lengths[:, None]
        return float(shares @ np.logaddexp(0, excess)), gradient

    return objective


def _pair_products(Y: Array, first: Array, second: Array) -> Array:
    """Return the inner product of each pair of rows, (n_pairs,)."""
    products = np.empty(len(first))
    for block in blocks(len(first), 128 * Y.shape[1]):
        products[block] = np.einsum("ij,ij->i", Y[first[block]], Y[second[block]])
    return products
