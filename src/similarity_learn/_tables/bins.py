"""Features that are built with the outcome's help: piecewise linear ramps, and ordered levels.

A number is split into ramps, so that the kernel can weight one part of its range more than another.
A category's levels are ordered by their mean outcomes, so that the kernel can treat two levels as
similar, which indicators alone cannot express.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from similarity_learn._encoders.tables.coding import FeatureInfo
from similarity_learn._shared.arrays import Array, descending_eigh, signs
from similarity_learn._tables.records import Records

# A number gets thresholds where the outcome changes most. A larger table gets more of them.
N_THRESHOLDS = 2
MAX_THRESHOLDS = 5
ROWS_PER_THRESHOLD = 2000
MIN_LEAF = 10
# Each level's mean outcome is shrunk toward the overall mean, by this many rows of prior.
LEVEL_PRIOR = 10.0
# The ramp at a threshold spans this share of the rows, but no more than MAX_RAMP of them.
RAMP_SHARE = 0.03
MAX_RAMP = 100
# A code has no ramp. The axes of a text have one each, which keeps their angles.
FIXED_KNOTS = {"code": np.zeros(1), "words": np.array([-1.0, 1.0])}


@dataclass(frozen=True)
class Ramps:
    """Each output rises from 0 to 1 while one feature goes from ``low`` to ``high``."""

    orders: Array  # (n_features, n_categories): X @ orders adds one feature for each category
    features: Array  # (n_ramps,): the feature that each ramp reads
    low: Array
    high: Array
    codes: Array  # the features that are codes, which follow the ramps as they are

    @classmethod
    def of(cls, records: Records, info: FeatureInfo) -> tuple[Self, FeatureInfo]:
        """Place knots at each feature's median, and on both sides of its thresholds.

        Also return what each output is.
        """
        is_indicator = info.roles == "indicator"
        categories = np.flatnonzero(np.bincount(info.parts, is_indicator) > 2)
        orders = np.zeros((len(info.parts), len(categories)))
        for place, part in enumerate(categories):
            orders[info.parts == part, place] = _order(records.X[:, info.parts == part], records)
        first_of_part = np.unique(info.parts, return_index=True)[1]
        sources = np.r_[: len(info.parts), first_of_part[categories]]
        roles = info.roles[sources]
        knots = []
        for role, values in zip(roles, np.c_[records.X, records.X @ orders].T, strict=True):
            knots.append(FIXED_KNOTS[role] if role in FIXED_KNOTS else _knots(values, records))
        features = np.repeat(np.arange(len(knots)), [len(each) - 1 for each in knots])
        low = np.concatenate([each[:-1] for each in knots])
        high = np.concatenate([each[1:] for each in knots])
        codes = np.flatnonzero(info.is_code)
        return cls(orders, features, low, high, codes), info.take(np.r_[sources[features], codes])

    def __call__(self, X: Array) -> Array:
        """Return the ramps of rows, and their codes."""
        ramps = np.c_[X, X @ self.orders].take(self.features, axis=1)
        ramps -= self.low
        ramps /= self.high - self.low
        np.clip(ramps, 0, 1, out=ramps)
        return np.hstack([ramps, X[:, self.codes]]) if len(self.codes) else np.asarray(ramps)


def _order(indicators: Array, records: Records) -> Array:
    """Return a number for each level, which orders the levels by their mean outcome.

    With several outputs, the means are projected on their first principal axis.
    """
    members = indicators.T * records.counts
    sizes = members.sum(axis=1, keepdims=True)
    means = members @ (records.Y - records.mean) / (sizes + LEVEL_PRIOR)
    axis = descending_eigh((means * sizes).T @ means)[1][:, :1]
    # Rounding keeps levels with equal means equal.
    return np.asarray(np.round(means @ axis[:, 0] * signs(axis.T), 9))


def _knots(values: Array, records: Records) -> Array:
    """Return the values at which a feature's ramps start and end, ascending."""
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
