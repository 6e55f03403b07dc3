"""Checks of the ``cv`` parameter."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import check_cv

from similarity_learn._shared.arrays import Array
from similarity_learn._shared.splits import Split
from similarity_learn._shared.types import CVLike


def check_splits(
    cv: CVLike, strata: Array, groups: ArrayLike | None, X: Array | None = None
) -> list[Split]:
    """Return the numbers of the training and the held-out rows of a splitter or of given splits.

    The splitter gets ``strata`` as its y. Most splitters only count the rows, and need no X.
    """
    rows = np.arange(len(strata))
    splits = check_cv(cv).split(np.empty((len(rows), 1)) if X is None else X, strata, groups)
    try:
        checked = [(rows[train], rows[held_out]) for train, held_out in splits]
    except IndexError as error:
        raise ValueError(
            f"cv names rows outside the {len(rows)} rows of X. Pass a splitter."
        ) from error
    if not checked:
        raise ValueError("cv gave no splits. A generator is used up by one fit: pass a list.")
    return checked
