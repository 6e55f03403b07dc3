"""The adapter's loss, InfoNCE: the cross-entropy of a softmax over the documents."""

import numpy as np
from scipy import sparse

from similarity_learn._learners.solve.supervision.losses import Objective, on_sphere
from similarity_learn._shared.arrays import Array, scale_rows, unit_rows
from similarity_learn.retrieval._task import RankingData

BATCH_QUERIES = 250  # with mined negatives, the queries of a batch share their documents
MIN_LOGIT = -40  # keeps the weights clear of slow, subnormal numbers


def ranking_loss(data: RankingData, temperature: float, fixed_documents: Array | None) -> Objective:
    """Return the mean cross-entropy between each query's gains and its softmax over cosines.

    The embedding holds the queries and then the documents, unless ``fixed_documents`` are given.
    """
    n = len(data)
    targets = sparse.csr_array(scale_rows(data.gains, 1 / data.gains.sum(axis=1)))
    batches = []
    for start in range(0, n, BATCH_QUERIES):
        queries = slice(start, min(start + BATCH_QUERIES, n))
        batch_targets = targets[queries]
        documents: Array | slice = slice(None)
        if data.negatives is not None:
            documents = np.union1d(batch_targets.indices, data.negatives[queries])
        batches.append((queries, documents, batch_targets[:, documents].tocoo()))
    fixed = None if fixed_documents is None else unit_rows(fixed_documents)

    def of_unit_rows(U: Array, inverse_lengths: Array) -> tuple[float, Array, float]:
        unit_documents = U[n:] if fixed is None else fixed
        total = 0.0
        gradient = np.zeros_like(U)
        for queries, documents, batch_targets in batches:
            V = unit_documents[documents]
            G = (U[queries] / temperature) @ V.T  # the logits, and then their gradient
            G -= G.max(axis=1, keepdims=True)
            total -= float(batch_targets.data @ G[batch_targets.row, batch_targets.col])
            np.exp(np.maximum(G, MIN_LOGIT, out=G), out=G)
            sums = G.sum(axis=1, keepdims=True)
            total += float(np.log(sums).sum(dtype=np.float64))
            G /= sums
            G[batch_targets.row, batch_targets.col] -= batch_targets.data
            gradient[queries] = G @ V
            if fixed is None:
                gradient[n:][documents] += G.T @ U[queries]
        return total / n, gradient / (n * temperature), 0.0

    return lambda Y: on_sphere(Y, 0.0, of_unit_rows)
