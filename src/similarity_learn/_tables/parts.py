"""Many rows, halved until each part can be solved exactly. That keeps a fit linear in the rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from similarity_learn._shared.arrays import Array, descending_eigh

MAX_PART = 2000
OVERLAP = 0.5  # a part also learns from so many rows beyond its cuts, as a share of its own
AXIS_ROWS = 2000  # from which a leading axis is found


@dataclass(frozen=True)
class Cuts:
    """A complete binary tree of cuts. The children of node i are 2i + 1 and 2i + 2."""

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
    """Cut scaled rows along their leading axes. Return each part's own rows, and its guests."""
    depth = max(int(np.ceil(np.log2(len(Z) / MAX_PART))), 0)
    cuts = Cuts(np.zeros((2**depth - 1, Z.shape[1])), np.zeros(2**depth - 1))
    return cuts, list(_parts(Z, cuts, 0, np.arange(len(Z)), np.empty(0, np.intp), np.empty(0)))


def _parts(
    Z: Array, cuts: Cuts, node: int, own: Array, guests: Array, gaps: Array
) -> Iterator[tuple[Array, Array]]:
    """Fill in a node's cuts. ``gaps`` says how far outside the node each guest lies."""
    nearest = np.argsort(gaps, kind="stable")
    if node >= len(cuts.axes):
        yield own, guests[nearest[: int(OVERLAP * len(own))]]
        return
    guests, gaps = guests[nearest[: len(own)]], gaps[nearest[: len(own)]]
    sample = Z[own[:: 1 + len(own) // AXIS_ROWS]]
    sample = sample - sample.mean(axis=0)
    axis = descending_eigh(sample.T @ sample)[1][:, 0]
    heights = Z[own] @ axis
    order = np.argsort(heights, kind="stable")
    lower, upper = np.array_split(order, 2)
    threshold = (heights[lower[-1]] + heights[upper[0]]) / 2
    cuts.axes[node], cuts.thresholds[node] = axis, threshold
    for child, sign, inside, outside in ((1, 1, lower, upper), (2, -1, upper, lower)):
        others = np.r_[own[outside], guests]
        beyond = np.maximum(sign * (Z[others] @ axis - threshold), 0)
        farther = np.hypot(np.r_[np.zeros(len(outside)), gaps], beyond)
        yield from _parts(Z, cuts, 2 * node + child, own[inside], others, farther)
