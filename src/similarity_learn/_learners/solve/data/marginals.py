"""The mean and variances of each feature. Unlike ``Moments``, they stay small on wide data."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from similarity_learn._learners.solve.data.dataset import Dataset
from similarity_learn._learners.solve.data.moments import Moments, origin_of, require_finite
from similarity_learn._shared.arrays import Array, Matrix, indicator, is_sparse, stack, subtract
from similarity_learn._shared.memory import blocks


@dataclass(frozen=True)
class Marginals:
    """Weighted statistics of the features, each (n_features,)."""

    weight: float
    mean: Array
    variances: Array
    within: Array  # the within-class variance of the labelled rows

    @classmethod
    def of_moments(cls, moments: Moments) -> Self:
        """Derive the statistics from moments that were already computed."""
        total = moments.variances()
        explained = moments.class_weights @ (moments.class_means - moments.mean) ** 2
        if (unlabeled := moments.unlabeled) is not None:  # they have no part in ``within``
            mean_squares = unlabeled.variances() + (unlabeled.mean - moments.mean) ** 2
            explained += unlabeled.weight * mean_squares
        within = np.maximum(moments.weight * total - explained, 0) / moments.class_weights.sum()
        return cls(moments.weight, moments.mean, total, within)

    @classmethod
    def of(cls, data: Dataset) -> Self:
        """Compute the statistics in one pass in class order, without storing all class means."""
        order = np.argsort(data.strata, kind="stable")
        rows = data.rows.take(order)
        classes = data.strata[order]
        w = data.sample_weight[order]
        class_weights = np.bincount(classes + 1, w)
        origin = origin_of(data.rows, np.float64)
        sums, squares, labeled_squares, explained = np.zeros((4, rows.n_features))
        unfinished: list[Matrix] = []  # the partial sum of a class that continues in the next block
        for block in blocks(len(rows), rows.row_bytes):
            X = subtract(rows.read(block), origin)
            sums += w[block] @ X
            squared = X * X
            squares += w[block] @ squared
            labeled_squares += (w[block] * (classes[block] >= 0)) @ squared
            present, codes = np.unique(classes[block], return_inverse=True)
            members = indicator(codes, w[block], len(present))
            class_sums = sparse.csr_array(members @ X) if is_sparse(X) else members @ X
            if unfinished:
                class_sums = stack([class_sums[:1] + unfinished.pop(), class_sums[1:]])
            is_complete = (present >= 0) & (class_weights[present + 1] > 0)
            if block.stop < len(rows) and classes[block.stop] == present[-1]:
                unfinished.append(class_sums[-1:])
                is_complete[-1] = False
            factors = is_complete / np.where(is_complete, class_weights[present + 1], 1)
            explained += factors @ (class_sums * class_sums)
        require_finite(squares)
        weight = float(w.sum())
        mean_offset = sums / weight
        variances = np.maximum(squares / weight - mean_offset**2, 0)
        within = np.maximum(labeled_squares - explained, 0) / class_weights[1:].sum()
        return cls(weight, origin + mean_offset, variances, within)
