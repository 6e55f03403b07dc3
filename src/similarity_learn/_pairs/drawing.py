"""Drawing random pairs from class labels."""

from collections.abc import Hashable

import numpy as np
from sklearn.utils import check_random_state

from similarity_learn._shared.arrays import Array
from similarity_learn._shared.checks import params as check
from similarity_learn._shared.checks.labels import encode_labels, label_array
from similarity_learn._shared.memory import require_memory
from similarity_learn._shared.types import Labels, RandomStateLike


def draw_pairs(
    y: Labels, n_pairs: int, *, unknown_label: Hashable = None, random_state: RandomStateLike = 0
) -> tuple[Array, Array]:
    """Draw random pairs of distinct rows, alternately of one class and of two.

    A pair may be drawn more than once.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
    n_pairs : int
    unknown_label : label, default=None
        Rows with this label, which may be NaN, have no class and are in no pair.
    random_state : int, RandomState or None, default=0

    Returns
    -------
    pairs : ndarray of shape (n_pairs, 2)
        Row numbers.
    same : ndarray of shape (n_pairs,)
        True where both rows have one label.

    Examples
    --------
    >>> from similarity_learn import draw_pairs
    >>> pairs, same = draw_pairs(["a", "a", "b"], 4)
    >>> same.tolist()
    [True, False, True, False]
    """
    y = label_array(y)
    codes = encode_labels(y, len(y), unknown_label)[1]
    known = np.flatnonzero(codes >= 0)
    codes = codes[known]
    rng = check_random_state(random_state)
    n_pairs = check.integer("n_pairs", n_pairs)
    require_memory(12 * n_pairs, f"Drawing {n_pairs:,} pairs", "Lower n_pairs.")
    same = np.arange(n_pairs) % 2 == 0
    sizes = np.bincount(codes)
    order = np.argsort(codes, kind="stable")
    if len(sizes) < 2 or sizes.max() < 2:
        raise ValueError("y needs two classes, and two rows in one of them. Add rows.")
    # With the rows sorted by class: the size of each row's class, and where that starts
    size = sizes[codes[order]]
    start = (np.cumsum(sizes) - sizes)[codes[order]]
    first = rng.randint(len(codes), size=len(same))
    first[same] = rng.choice(np.flatnonzero(size > 1), same.sum())
    size = size[first]
    start = start[first]
    step = rng.randint(np.where(same, size - 1, len(codes) - size))
    inside = start + (first - start + 1 + step) % size
    outside = (start + size + step) % len(codes)
    return known[order][np.column_stack([first, np.where(same, inside, outside)])], same
