"""Factors for the features, so that their units do not decide the result."""

import numpy as np

from .._data.moments import Moments
from .._utils.arrays import EPS, Array

# A feature that is constant within classes would get an infinite factor without this share of
# its total variance.
TOTAL_VARIANCE_SHARE = 0.05
# A feature that barely varies at all, such as a pixel at an image's rim, is mostly noise. This
# share of the features' lower-quartile variance is added to each.
FLOOR_SHARE = 0.3
FLOOR_QUANTILE = 0.25


def within_class_scale(moments: Moments) -> Array:
    """Return factors (n_features,) that even out the features' spread within the classes."""
    total = moments.variances()
    explained = moments.class_weights @ (moments.class_means - moments.mean) ** 2
    if (rest := moments.unlabeled) is not None:
        explained += rest.weight * (rest.variances() + (rest.mean - moments.mean) ** 2)
    within = np.maximum(moments.weight * total - explained, 0) / moments.class_weights.sum()
    spread = within + TOTAL_VARIANCE_SHARE * total
    varies = total > (8 * EPS * moments.mean) ** 2
    if not varies.any():
        return np.ones(len(total))
    floor = FLOOR_SHARE * np.quantile(spread[varies], FLOOR_QUANTILE)
    return np.where(varies, 1 / np.sqrt(spread + floor), 0.0)
