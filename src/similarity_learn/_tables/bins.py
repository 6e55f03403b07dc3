"""Numbers cut into ramps, so that a kernel can care about a part of a column's range."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from .._utils.arrays import Array
from .records import Records

N_THRESHOLDS = 2  # in each number, where the outcome changes most
MIN_LEAF = 10
RAMP_SHARE = 0.03  # of the rows, over which the ramp at a threshold rises


@dataclass(frozen=True)
class Ramps:
    """Each output rises from 0 to 1 while one feature goes from ``low`` to ``high``."""

    features: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, records: Records) -> Self:
        """Cut each feature at its median, and on both sides of its sharpest thresholds."""
        knots = [_knots(values, records) for values in records.X.T]
        features = np.repeat(np.arange(len(knots)), [len(each) - 1 for each in knots])
        return cls(features, *(np.concatenate([k[part] for k in knots]) for part in np.s_[:-1, 1:]))

    def __call__(self, X: Array) -> Array:
        """Return the ramps of rows, (n, n_ramps)."""
        ramps = (X[:, self.features] - self.low) / (self.high - self.low)
        return np.asarray(np.clip(ramps, 0, 1, out=ramps))


def _knots(values: Array, records: Records) -> Array:
    """Return where a feature's ramps meet, with both ends."""
    distinct = np.unique(values)
    if len(distinct) <= 2:
        return distinct if len(distinct) == 2 else distinct + np.arange(2)
    tree = DecisionTreeRegressor(max_leaf_nodes=N_THRESHOLDS + 1, min_samples_leaf=MIN_LEAF)
    nodes = tree.set_params(random_state=0).fit(values[:, None], records.Y, records.counts).tree_
    below = (values[:, None] <= nodes.threshold[nodes.feature >= 0]).mean(axis=0)
    shares = np.r_[0, 0.5, 1, below - RAMP_SHARE / 2, below + RAMP_SHARE / 2]
    return np.unique(np.quantile(values, np.clip(shares, 0, 1), method="nearest"))
