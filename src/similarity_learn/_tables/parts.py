"""Splitting many rows into parts small enough to solve exactly, so that time grows linearly."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from similarity_learn._shared.arrays import Array, descending_eigh

MAX_PART = 2000
# A part is also trained on the nearest rows outside it: this many, as a share of its own rows.
OVERLAP = 0.5
AXIS_ROWS = 2000  # the principal axis is found from a sample of about this size


@dataclass(frozen=True)
class Cuts:
    """A complete binary tree of hyperplanes. The children of node i are 2i + 1 and 2i + 2."""

    axes: Array  # (n_cuts, n_features)
    thresholds: Array

    def parts_of(self, Z: Array) -> Array:
        """Return the part into which each scaled row falls."""
        nodes = np.zeros(len(Z), np.intp)
        for _ in range(len(self.axes).bit_length()):
            is_above = np.einsum("ij,ij->i", Z, self.axes[nodes]) > self.thresholds[nodes]
            nodes = 2 * nodes + 1 + is_above
        return nodes - len(self.axes)


def halve(Z: Array) -> tuple[Cuts, list[tuple[Array, Array]]]:
    """Halve the scaled rows repeatedly, each time along their first principal axis.

    Returns the tree and, for each part, the indices of its own rows and of its overlap: the nearest
    rows outside it.
    """
    depth = max(int(np.ceil(np.log2(len(Z) / MAX_PART))), 0)
    cuts = Cuts(np.zeros((2**depth - 1, Z.shape[1])), np.zeros(2**depth - 1))
    return cuts, list(_parts(Z, cuts, 0, np.arange(len(Z)), np.empty(0, np.intp), np.empty(0)))


def _parts(
    Z: Array, cuts: Cuts, node: int, own: Array, overlap: Array, distances: Array
) -> Iterator[tuple[Array, Array]]:
    """Write the cuts of a node and its descendants into ``cuts``, and yield their parts.

    ``distances`` says how far outside the node each row of ``overlap`` lies.
    """
    nearest = np.argsort(distances, kind="stable")
    if node >= len(cuts.axes):
        yield own, overlap[nearest[: int(OVERLAP * len(own))]]
        return
    kept = nearest[: len(own)]
    overlap, distances = overlap[kept], distances[kept]
    sample = Z[own[:: 1 + len(own) // AXIS_ROWS]]
    sample = sample - sample.mean(axis=0)
    axis = descending_eigh(sample.T @ sample)[1][:, 0]
    projections = Z[own] @ axis
    order = np.argsort(projections, kind="stable")
    lower, upper = np.array_split(order, 2)
    threshold = (projections[lower[-1]] + projections[upper[0]]) / 2
    cuts.axes[node], cuts.thresholds[node] = axis, threshold
    for child, sign, inside, outside in ((1, 1, lower, upper), (2, -1, upper, lower)):
        others = np.r_[own[outside], overlap]
        beyond = np.maximum(sign * (Z[others] @ axis - threshold), 0)
        other_distances = np.hypot(np.r_[np.zeros(len(outside)), distances], beyond)
        yield from _parts(Z, cuts, 2 * node + child, own[inside], others, other_distances)
