"""Learning the kernel's column scales s and its other settings, by maximum marginal likelihood.

log s is the sum of three parameters: one shared by all features, one for the original column, and
one for the encoded feature. So a column's features are scaled alike, unless the data says
otherwise. The optimiser is Rprop (Riedmiller and Braun).
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit
from sklearn.utils.extmath import row_norms

from similarity_learn._shared.arrays import Array, squared_distances
from similarity_learn._shared.reporting import track
from similarity_learn._tables.process import Likelihood
from similarity_learn._tables.records import Records

# The precisions of the normal priors. They are weak, so that the data decides wherever it can.
SHARED_PRIOR = 0.1  # on the four parameters in START
COLUMN_PRIOR = 0.2
FEATURE_PRIOR = 1.0
# The starting values of logit m, and of the logs of the noise level, the group variance and the
# shared scale
START = (0.0, -2.0, -1.0, -0.7)
FIRST_STEP = 0.4
MAX_STEP = 1.0
STEP_GROWTH, STEP_SHRINKAGE = 1.2, 0.5  # Riedmiller and Braun's factors
SINGLE_PRECISION_ROWS = 300  # more rows are solved in float32
MAX_DISTANCE = 30.0  # keeps e⁻ʳ clear of slow, subnormal numbers
ZERO_GRADIENT = 1e-7  # a smaller gradient is rounding error, so its sign is ignored


class KernelSettings(NamedTuple):
    """The hyperparameters of the Gaussian process."""

    smoothness: float  # m: from the exponential kernel at 0 to Matérn 3/2 at 1
    noise_level: float  # the noise variance, divided by the kernel's amplitude
    group_variance: float  # of the random effect that the rows of one group share
    scale: Array  # s


@dataclass(frozen=True)
class Layout:
    """How the parameter vector x maps to a kernel's settings.

    x holds the four parameters in START, then one for each column, and then one for each feature.
    """

    columns: Array  # (n_features,): each feature's original column
    n_columns: int
    unit: float  # the square root of the features' total variance

    @classmethod
    def of(cls, records: Records, columns: Array, n_columns: int) -> Self:
        """Return the layout for these records."""
        return cls(columns, n_columns, float(np.sqrt(records.X.var(axis=0).sum())) or 1.0)

    def start(self, earlier: Array | None = None) -> Array:
        """Return the first x. An ``earlier`` x gives the shared and the columns' parameters."""
        x: Array = np.r_[START, np.zeros(self.n_columns + len(self.columns))]
        if earlier is not None:
            x[: len(START) + self.n_columns] = earlier[: len(START) + self.n_columns]
        return x

    def settings(self, x: Array) -> KernelSettings:
        """Return the settings that x stands for."""
        shared, of_columns, of_features = np.split(x, [len(START), len(START) + self.n_columns])
        scale = np.exp(shared[3] + of_columns[self.columns] + of_features) / self.unit
        noise_level, group_variance = np.exp(shared[1:3]).tolist()
        return KernelSettings(float(expit(shared[0])), noise_level, group_variance, scale)

    def prior_gradient(self, x: Array) -> Array:
        """Return the gradient of the log prior at x."""
        sizes = [len(START), self.n_columns, len(self.columns)]
        precisions = np.repeat([SHARED_PRIOR, COLUMN_PRIOR, FEATURE_PRIOR], sizes)
        return np.asarray(precisions * (self.start() - x))


def add_group_effect(K: Array, groups: Array | None, variance: float) -> None:
    """Add each group's random effect to K, so that no column is scaled up to identify groups."""
    if groups is not None:
        np.add(K, variance, out=K, where=groups[:, None] == groups)


def likelihood_gradient(
    records: Records, likelihood: Likelihood, settings: KernelSettings, dtype: type
) -> tuple[Array, Array, Likelihood]:
    """Return the gradient of the log marginal likelihood, and the updated likelihood.

    The gradient comes in two parts: for the four parameters in START, and for log s, (n_features,).
    """
    m = settings.smoothness
    Z: Array = ((records.X - records.X.mean(axis=0)) * settings.scale).astype(dtype)
    norms = row_norms(Z, squared=True)
    R = squared_distances(Z @ Z.T, norms, norms)
    np.sqrt(R, out=R)
    np.fill_diagonal(R, 0)
    np.minimum(R, MAX_DISTANCE, out=R)
    decay = np.exp(-R)
    K = R * m
    K += 1
    K *= decay
    add_group_effect(K, records.groups, settings.group_variance)
    solved = likelihood.solve(K, settings.noise_level)
    W, d_noise = likelihood.gradient(solved, settings.noise_level)

    d_groups = 0.0
    if records.groups is not None:
        d_groups = W.sum(where=records.groups[:, None] == records.groups)
    W *= decay
    d_m = m * (1 - m) * np.vdot(W, R)
    # dk/dr = (m - 1 - m r) e⁻ʳ, and dr/dlog s_j = (z_j - z'_j)² / r. Equal rows add nothing.
    R[np.sqrt(np.finfo(dtype).eps * 10 * norms.mean()) >= R] = np.inf
    np.divide(m - 1, R, out=R)
    R -= m
    W *= R
    d_log_s = 2 * (W.sum(axis=1) @ Z**2 - np.einsum("ij,ij->j", Z, W @ Z))
    shared = np.array([d_m, d_noise, d_groups * settings.group_variance, d_log_s.sum()])
    return shared, d_log_s, likelihood.updated(solved, settings.noise_level)


def learn_scales(
    records: Records, likelihood: Likelihood, layout: Layout, x: Array, n_steps: int
) -> tuple[Array, Likelihood]:
    """Take Rprop steps from x, and return the new x and the updated likelihood.

    Rprop uses only the signs of the gradient, and so needs no line search.
    """
    dtype = np.float32 if len(records) > SINGLE_PRECISION_ROWS else np.float64
    steps = np.full(len(x), FIRST_STEP)
    previous = np.zeros(len(x))
    for _ in track(range(n_steps), "scales"):
        settings = layout.settings(x)
        try:
            shared, d_log_s, likelihood = likelihood_gradient(records, likelihood, settings, dtype)
        except np.linalg.LinAlgError:  # nearly noiseless data needs double precision
            dtype = np.float64
            shared, d_log_s, likelihood = likelihood_gradient(records, likelihood, settings, dtype)
        d_columns = np.bincount(layout.columns, d_log_s, layout.n_columns)
        gradient = np.r_[shared, d_columns, d_log_s] + layout.prior_gradient(x)
        signs = np.sign(gradient) * (np.abs(gradient) > ZERO_GRADIENT)
        agreement = signs * previous
        steps *= np.select([agreement > 0, agreement < 0], [STEP_GROWTH, STEP_SHRINKAGE], 1)
        x = x + signs * np.minimum(steps, MAX_STEP)
        previous = signs
    return x, likelihood
