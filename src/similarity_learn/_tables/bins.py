"""Features that have seen the outcome: numbers cut into ramps, and levels put in order.

With ramps a kernel can care about a part of a column's range. With an order it can take two levels
as alike, which indicators alone cannot express.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from similarity_learn._shared.arrays import Array, descending_eigh, signs
from similarity_learn._tables.records import Records

# A number is cut where the outcome changes most. More rows can place more thresholds.
N_THRESHOLDS = 2
MAX_THRESHOLDS = 5
ROWS_PER_THRESHOLD = 2000
MIN_LEAF = 10
LEVEL_PRIOR = 10.0  # rows at the mean outcome, which steady a rare level's own mean
# The ramp at a threshold rises over this share of the rows, or over so many if that is fewer.
RAMP_SHARE = 0.03
MAX_RAMP = 100


@dataclass(frozen=True)
class Ramps:
    """Each output rises from 0 to 1 while one feature goes from ``low`` to ``high``."""

    orders: Array  # (n_features, n_ordered): X @ orders are further features
    features: Array
    low: Array
    high: Array
    columns: Array  # each ramp's original column

    @classmethod
    def of(cls, records: Records, columns: Array) -> Self:
        """Cut each feature at its median, and on both sides of its sharpest thresholds."""
        has_levels = np.flatnonzero(np.bincount(columns) > 2)  # a number has two features at most
        orders = np.zeros((len(columns), len(has_levels)))
        for place, column in enumerate(has_levels):
            orders[columns == column, place] = _order(records.X[:, columns == column], records)
        knots = [_knots(values, records) for values in np.c_[records.X, records.X @ orders].T]
        features = np.repeat(np.arange(len(knots)), [len(each) - 1 for each in knots])
        low = np.concatenate([each[:-1] for each in knots])
        high = np.concatenate([each[1:] for each in knots])
        return cls(orders, features, low, high, np.r_[columns, has_levels][features])

    def __call__(self, X: Array) -> Array:
        """Return the ramps of rows, (n, n_ramps)."""
        ramps = np.c_[X, X @ self.orders][:, self.features]
        ramps -= self.low
        ramps /= self.high - self.low
        return np.asarray(np.clip(ramps, 0, 1, out=ramps))


def _order(indicators: Array, records: Records) -> Array:
    """Return each level's mean outcome, along the direction in which the levels differ most."""
    members = indicators.T * records.counts
    sizes = members.sum(axis=1, keepdims=True)
    means = members @ (records.Y - records.mean) / (sizes + LEVEL_PRIOR)
    axis = descending_eigh((means * sizes).T @ means)[1][:, :1]
    return np.asarray(np.round(means @ axis[:, 0] * signs(axis.T), 9))  # equal levels stay equal


def _knots(values: Array, records: Records) -> Array:
    """Return where a feature's ramps meet, with both ends."""
    distinct = np.unique(values)
    if len(distinct) <= 2:
        return distinct if len(distinct) == 2 else distinct + np.arange(2)
    n_thresholds = min(N_THRESHOLDS + len(values) // ROWS_PER_THRESHOLD, MAX_THRESHOLDS)
    tree = DecisionTreeRegressor(max_leaf_nodes=n_thresholds + 1, min_samples_leaf=MIN_LEAF)
    nodes = tree.set_params(random_state=0).fit(values[:, None], records.Y, records.counts).tree_
    below = (values[:, None] <= nodes.threshold[nodes.feature >= 0]).mean(axis=0)
    width = min(RAMP_SHARE, MAX_RAMP / len(values))
    shares = np.r_[0, 0.5, 1, below - width / 2, below + width / 2]
    return np.unique(np.quantile(values, np.clip(shares, 0, 1), method="nearest"))
