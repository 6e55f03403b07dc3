"""How much each column counts: the kernel's settings, by Rprop on the marginal likelihood.

log s is the sum of a shared value, one for the original column, and one for the encoded feature.
So a column's features rise and fall together, unless the data says otherwise.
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

# The precisions of the normal priors: weak, so that the rows decide wherever they can.
SHAPE_PRIOR = 0.1  # on the first four values
COLUMN_PRIOR = 0.2
FEATURE_PRIOR = 1.0
# Logit of m; log of the noise level, of the groups' own variance, and of the shared scale
START = (0.0, -2.0, -1.0, -0.7)
FIRST_STEP = 0.4
MAX_STEP = 1.0
FASTER, SLOWER = 1.2, 0.5  # Riedmiller and Braun's factors
SINGLE_PRECISION_ROWS = 300
MAX_DISTANCE = 30.0  # keeps e⁻ʳ clear of slow, subnormal numbers
FLAT_SLOPE = 1e-7  # a smaller one is rounding, and has no sign


class Settings(NamedTuple):
    """What a kernel needs beside its rows."""

    smoothness: float  # m: from the exponential kernel at 0 to Matérn 3/2 at 1
    level: float
    group_variance: float  # of what the rows of one group share, and new groups do not
    scale: Array  # s


@dataclass(frozen=True)
class Layout:
    """From the vector that Rprop moves to a kernel's settings."""

    columns: Array  # (n_features,): each feature's original column
    n_columns: int
    unit: float  # the rows' spread

    @classmethod
    def of(cls, records: Records, columns: Array, n_columns: int) -> Self:
        """Measure the rows."""
        return cls(columns, n_columns, float(np.sqrt(records.X.var(axis=0).sum())) or 1.0)

    def start(self, earlier: Array | None = None) -> Array:
        """Return the priors' centre, or what an earlier fit with other features suggests."""
        x: Array = np.r_[START, np.zeros(self.n_columns + len(self.columns))]
        if earlier is not None:
            x[: len(START) + self.n_columns] = earlier[: len(START) + self.n_columns]
        return x

    def settings(self, x: Array) -> Settings:
        """Read the vector."""
        shape, of_columns, of_features = np.split(x, [len(START), len(START) + self.n_columns])
        scale = np.exp(shape[3] + of_columns[self.columns] + of_features) / self.unit
        return Settings(float(expit(shape[0])), *np.exp(shape[1:3]).tolist(), scale)  # type: ignore[call-arg]

    def prior_slopes(self, x: Array) -> Array:
        """Return the slopes of the log prior."""
        counts = [len(START), self.n_columns, len(self.columns)]
        precisions = np.repeat([SHAPE_PRIOR, COLUMN_PRIOR, FEATURE_PRIOR], counts)
        return np.asarray(precisions * (self.start() - x))


def add_group_effect(K: Array, groups: Array | None, variance: float) -> None:
    """Let the rows of one group share an effect, so that no column is used to recognise them."""
    if groups is not None:
        np.add(K, variance, out=K, where=groups[:, None] == groups)


def likelihood_slopes(
    records: Records, likelihood: Likelihood, settings: Settings, dtype: type
) -> tuple[Array, Array, Likelihood]:
    """Return the slopes along START's values and along log s; and the updated likelihood."""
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
    solved = likelihood.solve(K, settings.level)
    W, along_level = likelihood.sensitivity(solved, settings.level)

    along_groups = 0.0
    if records.groups is not None:
        along_groups = W.sum(where=records.groups[:, None] == records.groups)
    W *= decay
    along_m = m * (1 - m) * np.vdot(W, R)
    # dk/dr = (m - 1 - m r) e⁻ʳ, and dr/dlog s_j = (z_j - z'_j)² / r. Equal rows have no say.
    R[np.sqrt(np.finfo(dtype).eps * 10 * norms.mean()) >= R] = np.inf
    np.divide(m - 1, R, out=R)
    R -= m
    W *= R
    along_s = 2 * (W.sum(axis=1) @ Z**2 - np.einsum("ij,ij->j", Z, W @ Z))
    shape = np.array([along_m, along_level, along_groups * settings.group_variance, along_s.sum()])
    return shape, along_s, likelihood.updated(solved, settings.level)


def learn_scales(
    records: Records, likelihood: Likelihood, layout: Layout, x: Array, n_steps: int
) -> tuple[Array, Likelihood]:
    """Climb from x. Rprop uses only the slopes' signs, and so needs no line search."""
    dtype = np.float32 if len(records) > SINGLE_PRECISION_ROWS else np.float64
    steps = np.full(len(x), FIRST_STEP)
    previous = np.zeros(len(x))
    for _ in track(range(n_steps), "scales"):
        settings = layout.settings(x)
        try:
            shape, along_s, likelihood = likelihood_slopes(records, likelihood, settings, dtype)
        except np.linalg.LinAlgError:  # nearly noiseless data needs all digits
            dtype = np.float64
            shape, along_s, likelihood = likelihood_slopes(records, likelihood, settings, dtype)
        along_columns = np.bincount(layout.columns, along_s, layout.n_columns)
        slopes = np.r_[shape, along_columns, along_s] + layout.prior_slopes(x)
        signs = np.sign(slopes) * (np.abs(slopes) > FLAT_SLOPE)
        steps *= np.select([signs * previous > 0, signs * previous < 0], [FASTER, SLOWER], 1)
        x = x + signs * np.minimum(steps, MAX_STEP)
        previous = signs
    return x, likelihood
