"""Losses that reward alike rows for lying close on the unit sphere, with their gradients.

An embedding comes in two parts: the columns Y (n, d) that the refinement moves, and the columns
``rest`` that it leaves alone. Distances are those between the whole rows, scaled to unit length.
The arithmetic has the precision of ``rest``.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.utils.extmath import row_norms

from similarity_learn._shared.arrays import Array, reciprocal
from similarity_learn._shared.memory import blocks
from similarity_learn._shared.sampling import ROWS_PER_CLASS, rank_within_class, shuffle

# The softmax runs within batches of at most this many rows, so its time is linear in the rows.
BATCH_ROWS = 750
# Added to a row's probability before the logarithm, so that hopeless rows do not steer the fit.
PROBABILITY_FLOOR = 0.05
SMOOTHING = 1e-4  # added to squared distances: a distance has no gradient at zero
MAX_SHIFT = 25.0  # of the logits, which keeps their exponentials within float32
LEAST_WEIGHT = 1e-15  # of all a row's neighbours; it keeps a row that is far from all in range

# From an embedding Y (n, d) to a value and its gradient (n, d)
Objective = Callable[[Array], tuple[float, Array]]
# From the moving columns U (n, d) of the unit rows, and the factors (n,) that scaled them: a value,
# its gradient with respect to U, and the product (n,) of the fixed columns with their gradient
OnSphere = Callable[[Array, Array], tuple[float, Array, Array | float]]
# From a tile of a batch, and its rows' weights G (tile, batch) for their neighbours: the tile's
# loss, and factors (tile,). G is overwritten, so that the loss's slope along the logit of row i for
# row j is factor_i * G_ij * share_j.
Criterion = Callable[[slice, Array], tuple[float, Array]]


def on_sphere(Y: Array, rest_norms: Array | float, loss: OnSphere) -> tuple[float, Array]:
    """Return a loss of the rows at unit length, and its gradient (n, d) with respect to Y.

    With u = y / ‖(y, rest)‖ and g the gradient with respect to the whole unit row, that is
    (g - (g · u) u) / ‖(y, rest)‖: only the part of g along the sphere counts.
    """
    inverse_lengths = reciprocal(np.sqrt(row_norms(Y, squared=True) + rest_norms))
    U = Y * inverse_lengths[:, None]
    value, gradient, along_rest = loss(U, inverse_lengths)
    radial = np.einsum("ij,ij->i", gradient, U) + along_rest
    return value, (gradient - radial[:, None] * U) * inverse_lengths[:, None]


def softmax_loss(
    classes: Array, sample_weight: Array, rest: Array, sharpness: float, seed: int
) -> Objective:
    """Return the mean of -log(p + PROBABILITY_FLOOR) over the rows of a class.

    p is the weight of a row's own class among all other rows, under a softmax of
    -sharpness * distance. That is the probability of neighbourhood components analysis.
    """

    def criterion(rows: Array, shares: Array) -> Criterion:
        return partial(_own_class_term, classes[rows], shares)

    return _batched_loss(criterion, classes, sample_weight, rest, sharpness, seed)


def regression_loss(
    targets: Array, strata: Array, sample_weight: Array, rest: Array, sharpness: float, seed: int
) -> Objective:
    """Return the mean squared error of predicting each row's targets (n, t) from the other rows.

    They are averaged under a softmax of -sharpness * distance, as in Weinberger and Tesauro's
    metric learning for kernel regression.
    """

    def criterion(rows: Array, shares: Array) -> Criterion:
        return partial(_squared_error_term, targets[rows].astype(shares.dtype), shares)

    return _batched_loss(criterion, strata, sample_weight, rest, sharpness, seed)


def _own_class_term(classes: Array, shares: Array, tile: slice, G: Array) -> tuple[float, Array]:
    """The criterion of ``softmax_loss``. The classes are sorted."""
    first, last = classes[tile][[0, -1]]
    near = slice(*np.searchsorted(classes, [first, last + 1]))
    own = G[:, near] if first == last else G[:, near] * (classes[tile, None] == classes[near])
    sums = G @ shares + LEAST_WEIGHT
    p = (own @ shares[near] + LEAST_WEIGHT**2) / sums
    G[:, near] -= own / p[:, None]
    value = -float(shares[tile] @ np.log(p + PROBABILITY_FLOOR))
    return value, shares[tile] * p / (sums * (p + PROBABILITY_FLOOR))


def _squared_error_term(
    targets: Array, shares: Array, tile: slice, G: Array
) -> tuple[float, Array]:
    """The criterion of ``regression_loss``."""
    sums = G @ shares + LEAST_WEIGHT
    predicted = G @ (shares[:, None] * targets) / sums[:, None]
    errors = predicted - targets[tile]
    G *= errors @ targets.T - np.einsum("ij,ij->i", errors, predicted)[:, None]
    return float(shares[tile] @ row_norms(errors, squared=True)), 2 * shares[tile] / sums


def _batched_loss(
    criterion: Callable[[Array, Array], Criterion],
    strata: Array,
    sample_weight: Array,
    rest: Array,
    sharpness: float,
    seed: int,
) -> Objective:
    """Sum a criterion over batches. It is made from a batch's rows and their shares."""
    known = np.flatnonzero(strata >= 0)
    dtype = rest.dtype
    all_shares: Array = (sample_weight / sample_weight[known].sum()).astype(dtype)
    known = known[np.argsort(strata[known], kind="stable")]
    batches = []
    for batch in _batches(strata[known], seed):
        rows = known[batch]
        fixed: Array = np.asarray(rest[rows], dtype)
        products = fixed @ fixed.T if fixed.size else None
        shares = all_shares[rows]
        loss = partial(_batch_softmax, products, shares, criterion(rows, shares), sharpness)
        batches.append((rows, row_norms(fixed, squared=True), loss))

    def objective(Y: Array) -> tuple[float, Array]:
        total = 0.0
        gradient = np.zeros_like(Y)
        for rows, rest_norms, loss in batches:
            value, gradient[rows] = on_sphere(Y[rows].astype(dtype), rest_norms, loss)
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
    rest_products: Array | None,
    shares: Array,
    criterion: Criterion,
    sharpness: float,
    U: Array,
    inverse_lengths: Array,
) -> tuple[float, Array, Array]:
    """Return one batch's part of a loss, as ``OnSphere``."""
    ones = np.ones((len(U), 1), U.dtype)
    gain = 2 * float(sharpness) ** 2  # (sharpness * distance)² = gain * (1 - cosine)
    left = np.hstack([-gain * U, gain * (1 + SMOOTHING / 2) * ones])
    right = np.hstack([U, ones])
    weighted = shares[:, None] * U
    total = 0.0
    # With G the gradient with respect to the cosines: Σ_j G_ij u_j, and Σ_j G_ij cosine_ij.
    # Factors of whole rows or columns of G go into the small matrices, to spare passes over it.
    pulls = np.zeros_like(U)
    pulled = np.zeros_like(U)
    radial = np.zeros_like(inverse_lengths)
    for tile in blocks(len(U), 64 * U.itemsize * len(U), at_least=64):  # stays in the cache
        distances = left[tile] @ right.T  # all are times the sharpness
        if rest_products is not None:
            rest_cosines = rest_products[tile] * inverse_lengths
            rest_cosines *= -gain * inverse_lengths[tile, None]
            distances += rest_cosines
        np.sqrt(distances, out=distances)
        G = min(float(sharpness) / 2, MAX_SHIFT) - distances  # a softmax ignores the shift
        np.exp(G, out=G)
        np.fill_diagonal(G[:, tile], 0)

        value, row_factors = criterion(tile, G)
        total += value
        G /= distances
        row_factors *= gain / 2
        pulls[tile] = row_factors[:, None] * (G @ weighted)
        pulled += G.T @ (row_factors[:, None] * U[tile])
        if rest_products is not None:
            G *= rest_cosines
            radial[tile] -= row_factors * (G @ shares) / gain
            radial -= shares * (row_factors @ G) / gain
    return total, pulls + shares[:, None] * pulled, radial
