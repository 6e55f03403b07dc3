"""Factors for the features, so that their units do not decide the result."""

from typing import Literal, TypeAlias

import numpy as np

from .._data.dataset import Dataset
from .._data.marginals import Marginals
from .._utils.arrays import EPS, Array

Standardize: TypeAlias = bool | Literal["unit"]

# A feature that is constant within classes would get an infinite factor without this share of
# its total variance.
TOTAL_VARIANCE_SHARE = 0.05
# Among features in one unit, one that barely varies, such as a pixel at an image's rim, is mostly
# noise. standardize=True adds this share of their lower-quartile variance to each.
FLOOR_SHARE = 0.3
FLOOR_QUANTILE = 0.25
SAME_SCALING = 0.1  # factors whose ratios vary by less than this are not worth two fits


def feature_scale(marginals: Marginals, standardize: Standardize) -> Array | None:
    """Return factors (n_features,) that even out the features' spread within the classes."""
    if not standardize:
        return None
    total = marginals.variances
    spread = marginals.within + TOTAL_VARIANCE_SHARE * total
    varies = total > (8 * EPS * marginals.mean) ** 2
    if not varies.any():
        return np.ones(len(total))
    if standardize != "unit":
        spread += FLOOR_SHARE * np.quantile(spread[varies], FLOOR_QUANTILE)
    return np.where(varies, 1 / np.sqrt(np.where(varies, spread, 1)), 0.0)


def distinct_scalings(data: Dataset, scalings: tuple[Standardize, ...]) -> tuple[Standardize, ...]:
    """Leave True out of several scalings, if its floor hardly changes the factors of "unit"."""
    if not {"unit", True} <= set(scalings):
        return scalings
    marginals = Marginals.of(data.deduplicate().without_outliers())
    unit = feature_scale(marginals, "unit")
    floored = feature_scale(marginals, True)
    assert unit is not None
    assert floored is not None
    differs = np.log(floored[unit > 0] / unit[unit > 0]).std() > SAME_SCALING
    return scalings if differs else tuple(scaling for scaling in scalings if scaling is not True)
