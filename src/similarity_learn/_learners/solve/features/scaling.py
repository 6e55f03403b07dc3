"""Feature scaling, so that the units of the features do not decide the result."""

from typing import Literal, TypeAlias

import numpy as np

from similarity_learn._learners.solve.data.marginals import Marginals
from similarity_learn._shared.arrays import EPS, Array

Standardize: TypeAlias = bool | Literal["unit"]

# This share of a feature's total variance is added to its within-class variance. Without it, a
# feature that is constant within each class would get an infinite factor.
TOTAL_VARIANCE_SHARE = 0.05
# If all features have the same unit, one that barely varies, such as a pixel at an image's border,
# is mostly noise. So standardize=True adds this share of the lower quartile of the variances to
# each variance.
FLOOR_SHARE = 0.3
FLOOR_QUANTILE = 0.25


def feature_scale(marginals: Marginals, standardize: Standardize) -> Array | None:
    """Return factors (n_features,) that equalise the features' within-class variances.

    A constant feature gets the factor 0, unless all are constant. Without ``standardize`` the
    result is None.
    """
    if not standardize:
        return None
    total = marginals.variances
    variances = marginals.within + TOTAL_VARIANCE_SHARE * total
    varies = total > (8 * EPS * marginals.mean) ** 2
    if not varies.any():
        return np.ones(len(total))
    if standardize != "unit":
        variances += FLOOR_SHARE * np.quantile(variances[varies], FLOOR_QUANTILE)
    return np.asarray(np.where(varies, 1 / np.sqrt(np.where(varies, variances, 1)), 0.0))
