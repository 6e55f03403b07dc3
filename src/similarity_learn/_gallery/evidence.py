"""A gallery that can grow, and six numbers that speak for each of its classes.

The numbers mean the same for every class. So one set of weights serves all classes, also those
that are enrolled later.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from similarity_learn._gallery.growing import GrowingRows
from similarity_learn._learners.solve.refine.energy import potential
from similarity_learn._shared.arrays import (
    Array,
    Matrix,
    dense,
    inner,
    reciprocal,
    scale_columns,
    squared_distances,
    sum_by_class,
    unit_rows,
)
from similarity_learn._shared.memory import blocks
from similarity_learn._shared.nearest import Costs, Matches, MatchParams, nearest, smallest

EVIDENCE = ("nearest row", "three nearest", "all rows", "vote", "ridge", "log size")
VOTE_SHARPNESS = 15.0  # per unit of distance, as in the learners' own neighbour loss
# Kernel ridge on the learner's inputs sees what a linear map has dropped. Solved among a query's
# nearest rows it did as well as on the whole gallery, and it has nothing to refit at enrolment.
RIDGE_ROWS = 64
RIDGE = 0.1
KERNEL_SHARPNESS = 2.0  # the kernel is exp(2 cos - 2)


@dataclass(frozen=True)
class InputSpace:
    """The learner's inputs, compared by their centred cosine."""

    center: Array
    scale: Array | None
    is_sparse: bool  # such rows are stored as they are, and centred within their products

    def prepare(self, X: Matrix) -> Matrix:
        """Return rows as the gallery stores them."""
        if self.is_sparse:
            return scale_columns(sparse.csr_array(X, dtype=np.float64), self.scale)
        return unit_rows(scale_columns(dense(X) - self.center, self.scale))

    def kernel(self, A: Matrix, B: Matrix) -> Array:
        """Return the kernel between prepared rows, (len(A), len(B))."""
        cosines = inner(A, B).astype(np.float64)
        if self.is_sparse:
            center = scale_columns(self.center, self.scale)
            left, right = (X @ center - center @ center / 2 for X in (A, B))
            cosines -= left[:, None] + right
            for X, shift, axis in ((A, left, 1), (B, right, 0)):
                lengths = np.sqrt(np.maximum(row_norms(X, squared=True) - 2 * shift, 0))
                cosines *= np.expand_dims(reciprocal(lengths), axis)
        return np.asarray(np.exp(KERNEL_SHARPNESS * (np.minimum(cosines, 1) - 1)))


@dataclass(frozen=True)
class Queries:
    """Rows as a gallery compares them."""

    outputs: Matrix  # the learner's; of unit length for a cosine
    inputs: Matrix  # prepared by an ``InputSpace``

    def __len__(self) -> int:
        return int(self.outputs.shape[0])

    def take(self, which: slice | Array) -> Queries:
        """Select rows."""
        return Queries(self.outputs[which], self.inputs[which])


@dataclass(frozen=True)
class Enrolled:
    """The rows of a gallery, and their classes."""

    outputs: GrowingRows
    inputs: GrowingRows
    codes: Array  # (n,)
    # (n,), about 1. The first copy of a row has the weight of all, and the others have none.
    weights: Array
    space: InputSpace
    width: float | None  # of IEM's potential; None compares by the cosine

    def extended(self, probes: Queries, codes: Array, weights: Array) -> Enrolled:
        """Add rows."""
        return replace(
            self,
            outputs=self.outputs.extended(probes.outputs),
            inputs=self.inputs.extended(probes.inputs),
            codes=np.r_[self.codes, codes],
            weights=np.r_[self.weights, weights],
        )

    def take(self, which: Array) -> Enrolled:
        """Keep some rows."""
        return replace(
            self,
            outputs=GrowingRows.of(self.outputs.take(which)),
            inputs=GrowingRows.of(self.inputs.take(which)),
            codes=self.codes[which],
            weights=self.weights[which],
        )

    @cached_property
    def by_class(self) -> Array:
        """The numbers of the rows that have a weight, sorted by class."""
        counted = np.flatnonzero(self.weights)
        return counted[np.argsort(self.codes[counted], kind="stable")]

    def _squared_distances(self, queries: Matrix) -> Array:
        """Return those between outputs, (n_queries, n): for a cosine, 2 - 2ρ."""
        products = self.outputs.products(queries)
        if self.width is None:
            return squared_distances(products, np.ones(len(products)), np.ones(1))
        return squared_distances(products, row_norms(queries, squared=True), self.outputs.norms)

    def nearest(self, outputs: Matrix, k: int) -> Matches:
        """Yield blocks of queries, the learner's distances to their k nearest rows, and those."""
        costs = Costs(
            outputs.shape[0], 16 * len(self.codes), lambda b: self._squared_distances(outputs[b])
        )
        for block, squares, rows in nearest(costs, MatchParams(k)):
            squares = squares if self.width is None else 1 - potential(squares, self.width)
            yield block, np.sqrt(np.where(squares < 1e-14, 0, squares)), rows

    def evidence(
        self, probes: Queries, sizes: Array, hidden: Array | None = None
    ) -> Iterator[tuple[slice, Array]]:
        """Yield blocks of queries and their EVIDENCE, (block, n_classes, 6).

        The codes must have no gaps, and ``sizes`` has each class's weight. ``hidden`` names a
        class for each query whose rows it does not see; that class's own numbers mean nothing.
        """
        rows = self.by_class
        codes = self.codes[rows]
        counts = np.bincount(codes)
        starts = np.cumsum(counts) - counts
        for block in blocks(len(probes), 32 * len(rows), at_least=64):
            squares = self._squared_distances(probes.outputs[block]).take(rows, axis=1)
            S = 1 - squares / 2 if self.width is None else potential(squares, self.width)
            weights = self.weights[rows].astype(S.dtype)
            votes = np.exp(-VOTE_SHARPNESS * np.sqrt(np.maximum(2 - 2 * S, 0))) * weights
            if hidden is not None:
                is_hidden = hidden[block, None] == codes
                votes[is_hidden] = 0
                squares[is_hidden] = np.inf
            votes = np.add.reduceat(votes, starts, axis=1)
            means = np.add.reduceat(S * weights, starts, axis=1) / np.add.reduceat(weights, starts)
            near, found = smallest(squares, min(RIDGE_ROWS, len(rows)))
            shares = self._ridge_shares(probes.inputs[block], rows[near], np.isinf(found))
            best = _three_best(S, starts, counts)
            numbers = [
                best[0],
                np.mean(best, axis=0),
                means,
                votes * reciprocal(votes.sum(axis=1, keepdims=True)),
                sum_by_class(codes[near], shares, len(counts)),
                np.broadcast_to(np.log(sizes / sizes.mean()), means.shape),
            ]
            yield block, np.stack(numbers, axis=-1, dtype=S.dtype)

    def _ridge_shares(self, queries: Matrix, near: Array, is_hidden: Array) -> Array:
        """Return (K + RIDGE I)⁻¹ k among each query's nearest rows, (n_queries, k)."""
        used, places = np.unique(near, return_inverse=True)
        places = places.reshape(near.shape)
        if len(near) > 1 and len(used) ** 2 > 4 * near.size * near.shape[1]:  # few rows are shared
            each = [slice(i, i + 1) for i in range(len(near))]
            return np.vstack([self._ridge_shares(queries[i], near[i], is_hidden[i]) for i in each])
        inputs = self.inputs.take(used)
        all_pairs = self.space.kernel(inputs, inputs)
        values = np.take_along_axis(self.space.kernel(queries, inputs), places, axis=1) * ~is_hidden
        shares = np.empty(near.shape)
        for part in blocks(len(near), 24 * near.shape[1] ** 2):
            K = all_pairs[places[part, :, None], places[part, None, :]]
            K[is_hidden[part]] = 0  # so the hidden rows' shares are zero
            K += RIDGE * np.eye(near.shape[1])
            shares[part] = np.linalg.solve(K, values[part, :, None])[..., 0]
        return shares


def _three_best(S: Array, starts: Array, counts: Array) -> list[Array]:
    """Return each class's three highest similarities. A smaller class repeats its last."""
    best = [np.maximum.reduceat(S, starts, axis=1)]
    for _ in range(2):
        S = np.where(np.repeat(best[-1], counts, axis=1) > S, S, -np.inf)
        following = np.maximum.reduceat(S, starts, axis=1)
        best.append(np.where(np.isfinite(following), following, best[-1]))
    return best
