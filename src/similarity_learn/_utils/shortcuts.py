"""Two exact ways to a query's nearest rows that do not measure every distance in full.

Both take queries (n, d) and a gallery (m, d), and return the distances and the gallery's rows,
each (n, k) and nearest first. Neither says which of several equally near rows comes first.
"""

import numpy as np
from scipy.spatial import KDTree
from sklearn.utils.extmath import row_norms

from .arrays import Array
from .matches import smallest
from .memory import blocks

TREE_FEATURES = 5  # with more, a tree visits so many of its leaves that screening is faster
GROUP_ROWS = 16


def by_tree(queries: Array, gallery: Array, k: int) -> tuple[Array, Array]:
    """Search a k-d tree."""
    lengths, found = KDTree(gallery).query(queries, list(range(1, k + 1)))
    return lengths, found


def screening_pays(n_gallery: int, k: int) -> bool:
    """Whether the groups that are measured in full are a small part of the gallery."""
    return n_gallery > 20 * GROUP_ROWS * k


def by_screening(queries: Array, gallery: Array, k: int) -> tuple[Array, Array]:
    """Find the k nearest groups of rows in single precision, and measure only those in full.

    Where rounding may have hidden a nearer row, a query's distances are NaN.
    """
    unit = np.sqrt(row_norms(gallery, squared=True).max() + row_norms(queries, squared=True).max())
    unit = unit or 1.0
    n_groups = -(-len(gallery) // GROUP_ROWS)
    # Row i is in group i % n_groups. Its product with (query, 1) ranks as their distance does.
    ranking = np.zeros((GROUP_ROWS * n_groups, gallery.shape[1] + 1), np.float32)
    ranking[: len(gallery), :-1] = gallery * (-2 / unit)
    ranking[: len(gallery), -1] = row_norms(gallery, squared=True) / unit**2
    ranking[len(gallery) :, -1] = 4  # beyond every real row
    layers = ranking.reshape(GROUP_ROWS, n_groups, -1).swapaxes(1, 2).copy()
    rounding = float(np.finfo(np.float32).eps) * (4 + np.sqrt(gallery.shape[1]))

    lengths = np.empty((len(queries), k))
    found = np.empty((len(queries), k), np.intp)
    for block in blocks(len(queries), 256 * n_groups, at_least=32):  # tiles that stay in the cache
        X = queries[block]
        extended = np.column_stack([X / unit, np.ones(len(X))]).astype(np.float32)
        least = extended @ layers[0]
        costs = np.empty_like(least)
        for layer in layers[1:]:
            np.minimum(least, np.matmul(extended, layer, out=costs), out=least)
        groups, bounds = smallest(least, k + 1)

        rows = (groups[:, :k, None] + n_groups * np.arange(GROUP_ROWS)).reshape(len(X), -1)
        gaps = gallery.take(rows, axis=0, mode="clip") - X[:, None]
        squared = np.where(rows < len(gallery), np.einsum("ijk,ijk->ij", gaps, gaps), np.inf)
        places, squared = smallest(squared, k)
        found[block] = np.take_along_axis(rows, places, axis=1)
        norms = row_norms(X)
        reach = np.sqrt(squared[:, -1])
        unmeasured = bounds[:, -1] * unit**2 + norms**2 - rounding * (2 * norms + reach) ** 2
        lengths[block] = np.where((unmeasured >= reach**2)[:, None], np.sqrt(squared), np.nan)
    return lengths, found
