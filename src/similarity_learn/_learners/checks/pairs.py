"""Checks of pairs, triplets and given graphs, and their conversion into supervision."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array

from similarity_learn._learners.solve.supervision.listed import GradedPairs, Triplets
from similarity_learn._learners.solve.supervision.pairs import PairGraphs, symmetric_graph
from similarity_learn._shared.arrays import Array, rows_of
from similarity_learn._shared.checks.inputs import check_weights
from similarity_learn._shared.checks.pairs import (
    check_indices,
    check_pair_indices,
    check_pair_labels,
)
from similarity_learn._shared.checks.targets import check_numbers
from similarity_learn._shared.sampling import weighted_ranks


def check_triplets(triplets: ArrayLike, sample_weight: Array) -> Triplets:
    """Check triplets (anchor, nearer, farther). A triplet that is listed twice counts twice."""
    n_rows = len(sample_weight)
    example = "One triplet is [[anchor, nearer, farther]], such as [[0, 1, 2]]."
    cure = "split the triplets yourself, and pass all of X with each part."
    listed = check_indices(triplets, "triplet", 3, n_rows, example, cure)
    repeats = np.flatnonzero((listed == np.roll(listed, 1, axis=1)).any(axis=1))
    if len(repeats):
        raise ValueError(
            f"Triplet {repeats[0]}, {listed[repeats[0]].tolist()}, repeats a row, as do "
            f"{len(repeats) - 1} more. Anchor, nearer and farther must be three different rows: "
            "drop these triplets."
        )
    listed = listed[sample_weight[listed].all(axis=1)]
    ones = np.ones(len(listed))
    return Triplets.of_list(listed, ones, ones, n_rows)


def check_graded_pairs(
    pairs: ArrayLike, scores: ArrayLike, weights: ArrayLike | None, sample_weight: Array
) -> GradedPairs:
    """Check scored pairs, and replace the scores by their ranks.

    A pair is dropped if it joins a row to itself, or if it or one of its rows has zero weight.
    """
    n_rows = len(sample_weight)
    listed = np.sort(check_pair_indices(pairs, n_rows), axis=1)
    grades = check_numbers(scores, "pair_scores")
    if grades.shape != (len(listed), 1):
        raise ValueError(
            f"There are {len(listed)} pairs, and pair_scores has shape {np.shape(scores)}. Give "
            "one score for each."
        )
    if not np.isfinite(grades).all():
        raise ValueError("pair_scores contains NaN or infinity. Drop the pairs without a score.")
    weights = check_weights(weights, len(listed), "pair_weight")
    keep = (weights > 0) & (listed[:, 0] != listed[:, 1]) & sample_weight[listed].all(axis=1)
    weights = _split_among_repeats(listed[keep], weights[keep], n_rows)
    ranks = weighted_ranks(grades[keep, 0], weights)
    # A pair that is listed several times becomes one edge, with the mean of its ranks.
    edges, edge_of = np.unique(listed[keep], axis=0, return_inverse=True)
    totals = np.bincount(edge_of.ravel(), weights)
    means = np.round(np.bincount(edge_of.ravel(), weights * ranks) / totals, 12)
    return GradedPairs.of_list(edges, totals, means, n_rows)


def _split_among_repeats(pairs: Array, weights: Array, n_rows: int) -> Array:
    """Scale the weights to mean 1, and divide each by how often its (sorted) pair is listed."""
    keys = pairs[:, 0].astype(np.int64) * n_rows + pairs[:, 1]
    _, edge, listings = np.unique(keys, return_inverse=True, return_counts=True)
    return np.asarray(weights / listings[edge] / (weights.mean() if len(weights) else 1))


def check_pairs(
    pairs: ArrayLike, labels: ArrayLike | None, weights: ArrayLike | None, sample_weight: Array
) -> PairGraphs:
    """Check labelled pairs, and return the graphs of the similar and of the dissimilar ones.

    A pair that is listed k times counts 1 / k each time, even if its labels disagree.
    """
    n_rows = len(sample_weight)
    pairs = np.sort(check_pair_indices(pairs, n_rows), axis=1)
    same = np.ones(len(pairs), bool) if labels is None else check_pair_labels(labels, len(pairs))
    weights = check_weights(weights, len(pairs), "pair_weight")
    keep = (weights > 0) & (pairs[:, 0] != pairs[:, 1]) & sample_weight[pairs].all(axis=1)
    pairs = pairs[keep]
    same = same[keep]
    weights = _split_among_repeats(pairs, weights[keep], n_rows)
    similar = symmetric_graph(pairs[same], weights[same], n_rows)
    return PairGraphs.of(similar, symmetric_graph(pairs[~same], weights[~same], n_rows))


def check_graphs(graphs: object, sample_weight: Array) -> PairGraphs:
    """Symmetrise two given graphs, and drop their diagonals and the rows without weight."""
    n_rows = len(sample_weight)
    if not isinstance(graphs, tuple | list) or len(graphs) != 2:
        raise ValueError("graphs must be a pair (intrinsic, penalty); the second may be None.")
    checked = []
    for graph in graphs:
        matrix = sparse.csr_array((n_rows, n_rows)) if graph is None else graph
        matrix = check_array(matrix, accept_sparse="csr", input_name="graphs")
        if matrix.shape != (n_rows, n_rows) or matrix.min() < 0:
            raise ValueError(
                f"Each graph must have shape ({n_rows}, {n_rows}), a row and a column for each "
                f"row of X, and no negative weight; got shape {matrix.shape}."
            )
        matrix = sparse.csr_array(matrix, copy=True)
        matrix = matrix.maximum(matrix.T)
        sources = rows_of(matrix)
        is_absent = sample_weight == 0
        is_dropped = (sources == matrix.indices) | is_absent[sources] | is_absent[matrix.indices]
        matrix.data[is_dropped] = 0
        del sources, is_dropped  # each is as long as the list of edges
        matrix.eliminate_zeros()
        checked.append(matrix.astype(np.float64))
    total = sum(graph.data.sum() for graph in checked)
    mean = total / sum(graph.nnz for graph in checked) if total else 1
    for graph in checked:
        graph.data /= mean
    return PairGraphs.of(*checked)
