"""Factors for the features, so that their units do not decide the result."""

from typing import Literal, TypeAlias

import numpy as np

from similarity_learn._learners.solve.data.marginals import Marginals
from similarity_learn._shared.arrays import EPS, Array

Standardize: TypeAlias = bool | Literal["unit"]

# A feature that is constant within classes would get an infinite factor without this share of
# its total variance.
TOTAL_VARIANCE_SHARE = 0.05
# Among features in one unit, one that barely varies, such as a pixel at an image's rim, is mostly
# noise. standardize=True adds this share of their lower-quartile variance to each.
FLOOR_SHARE = 0.3
FLOOR_QUANTILE = 0.25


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
