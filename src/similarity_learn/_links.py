"""Checks of judged pairs and given graphs, and their conversion into the core's ``Links``."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d

from ._core.arrays import Array
from ._core.dataset import Links
from ._inputs import check_weights


def check_pair_indices(pairs: Any, n_rows: int) -> Array:
    checked = np.asarray(pairs)
    if checked.dtype == object:  # as a frame of nullable integers becomes
        checked = np.array(checked.tolist())
    if checked.ndim != 2 or checked.shape[1] != 2 or len(checked) == 0:
        raise ValueError(
            f"pairs must have shape (n_pairs, 2) and hold row numbers; got shape {checked.shape}. "
            "One pair is [[0, 1]]; pairs of vectors go to PairVerifier."
        )
    if checked.dtype.kind not in "iuf" or (checked != np.round(checked)).any():
        raise ValueError("pairs must hold whole row numbers, counted from 0. Convert ids first.")
    if checked.min() < 0 or checked.max() >= n_rows:
        culprit = checked.min() if checked.min() < 0 else checked.max()
        raise ValueError(
            f"A pair's index {culprit} is out of range for {n_rows} rows. Row numbers start at 0 "
            "and do not survive cross-validation, which slices X under them: to cross-validate "
            "over pairs, use PairVerifier."
        )
    return checked.astype(np.intp, copy=False)


def check_pair_labels(labels: Any, n_pairs: int) -> Array:
    """Return whether each pair is similar."""
    checked = column_or_1d(labels, warn=True)
    if len(checked) != n_pairs:
        raise ValueError(f"There are {n_pairs} pairs and {len(checked)} labels; give one for each.")
    values = set(checked.tolist())
    if not (values <= {0, 1} or values <= {-1, 1}):
        raise ValueError(
            "Pair labels must be booleans, 0 and 1, or -1 and 1, with True or 1 for similar; "
            f"got {sorted(map(str, values))[:5]}."
        )
    return np.asarray(checked == 1, dtype=bool)


def links_from_pairs(pairs: Any, labels: Any, weights: Any, n_rows: int) -> Links:
    """Make one edge of each pair. Its listings, repeated or contradictory, share it equally."""
    pairs = np.sort(check_pair_indices(pairs, n_rows), axis=1)
    same = np.ones(len(pairs), bool) if labels is None else check_pair_labels(labels, len(pairs))
    weights = check_weights(weights, len(pairs), "pair_weight")
    keep = (weights > 0) & (pairs[:, 0] != pairs[:, 1])
    pairs, same, weights = pairs[keep], same[keep], weights[keep]
    keys = pairs[:, 0].astype(np.int64) * n_rows + pairs[:, 1]
    _, edge, listings = np.unique(keys, return_inverse=True, return_counts=True)
    weights = weights / listings[edge] / (weights.mean() if len(weights) else 1)
    halves = (
        sparse.csr_array((weights[kind], tuple(pairs[kind].T)), shape=(n_rows, n_rows))
        for kind in (same, ~same)
    )
    return Links(*(half + half.T for half in halves))


def links_from_graphs(graphs: Any, n_rows: int) -> Links:
    """Symmetrise two given graphs, and drop their diagonals."""
    if not isinstance(graphs, tuple | list) or len(graphs) != 2:
        raise ValueError("graphs must be a pair (intrinsic, penalty); the second may be None.")
    checked = []
    for graph in graphs:
        matrix = sparse.csr_array((n_rows, n_rows)) if graph is None else graph
        matrix = check_array(matrix, accept_sparse="csr", dtype=np.float64, input_name="graphs")
        if matrix.shape != (n_rows, n_rows) or matrix.min() < 0:
            raise ValueError(
                f"Each graph must have shape ({n_rows}, {n_rows}), a row and a column for each "
                f"row of X, and no negative weight; got shape {matrix.shape}."
            )
        matrix = sparse.csr_array(matrix, copy=True)
        upper = sparse.triu(matrix.maximum(matrix.T), k=1, format="csr")
        checked.append(upper + upper.T)
    weights = np.concatenate([graph.data for graph in checked])
    return Links(*(graph / (weights.mean() if len(weights) else 1) for graph in checked))
