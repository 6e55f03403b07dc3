"""Feature relevance inside a kernel: the diagonal form of a recursive feature machine.

The method is that of Radhakrishnan, Beaglehole, Pandit and Belkin. Fit kernel ridge regression to
the targets, scale each feature by the fit's mean squared gradient along it, and repeat.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from sklearn.utils.extmath import row_norms

from similarity_learn._learners.solve.data.dataset import Dataset
from similarity_learn._shared.arrays import (
    Array,
    Matrix,
    dense,
    inner,
    origin_near,
    reciprocal,
    squared_distances,
    subtract,
)
from similarity_learn._shared.memory import blocks

MAX_ROWS = 2000  # that the regression uses, because its time is cubic in them
# The gradient is averaged over about this many rows times features, so wide data uses fewer rows.
GRADIENT_ENTRIES = 100_000
MIN_GRADIENT_ROWS = 100
# The ridge of the regression. Its kernel is exp(-‖x - z‖ / mean distance), whatever the learner's
# is. That kernel needs no tuning, so the same feature scale serves every gamma.
RIDGE = 0.1
# A feature's factor is (its squared gradient over the mean of all features' + FLOOR) ** POWER. The
# floor lets a feature recover in a later round. The power is half of the published method's.
FLOOR = 0.01
POWER = 0.25


def stretch_by_relevance(data: Dataset, feature_scale: Array, seed: int) -> Array:
    """Run one round on deduplicated data, and return the new feature scale (n_features,).

    The rows' total variance is preserved, so that a given gamma keeps its meaning.
    """
    data = data.take(np.flatnonzero(data.strata >= 0)).sample(MAX_ROWS, seed)
    shares = data.sample_weight / data.sample_weight.sum()
    X = data.rows.scaled(feature_scale).read()
    X = subtract(X, origin_near(X))
    variances = shares @ (X * X) - (shares @ X) ** 2
    varies = variances > 0
    if not varies.any():
        return feature_scale
    Y = data.supervision.regression_targets(seed)
    gradients = _squared_gradients(X, Y - shares @ Y, shares, np.flatnonzero(varies))
    factors = np.ones(len(variances))
    factors[varies] = (gradients / (gradients.mean() or 1) + FLOOR) ** POWER
    normalization = np.sqrt(variances.sum() / (variances @ factors**2))
    return np.asarray(feature_scale * factors * normalization)


def _squared_gradients(X: Matrix, Y: Array, shares: Array, columns: Array) -> Array:
    """Return the regression's mean squared gradient along the given columns, up to a factor."""
    norms = row_norms(X, squared=True)
    squared = squared_distances(inner(X, X), norms, norms)
    squared[squared < 1e-12 * norms.mean()] = 0  # duplicate rows differ only by rounding
    distances = np.sqrt(squared)
    K = np.exp(distances / -(shares @ distances @ shares))
    ridge = RIDGE * (1 - shares @ K @ shares) / (shares * len(K))
    coefficients = cho_solve(cho_factor(K + np.diag(ridge), check_finite=False), Y)

    # The gradient at row i is Σ_l coefficient_l K_il (x_l - x_i) / distance_il.
    n_rows = max(GRADIENT_ENTRIES // len(columns), MIN_GRADIENT_ROWS)
    sampled = slice(None, None, max(len(K) // n_rows, 1))
    K = K[sampled] * reciprocal(distances[sampled])
    squared_gradients = np.zeros(len(columns))
    for part in blocks(len(columns), 8 * len(shares)):
        block = dense(X[:, columns[part]])
        for coefficient in coefficients.T:
            gradient = (
                K @ (coefficient[:, None] * block) - (K @ coefficient)[:, None] * block[sampled]
            )
            squared_gradients[part] += shares[sampled] @ gradient**2
    return squared_gradients
