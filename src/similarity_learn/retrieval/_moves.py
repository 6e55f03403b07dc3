"""Judged documents, turned toward their queries (NUDGE: Zeighami, Wellmer and Parameswaran, 2024).

Each turns toward the sum of its queries by at most one angle, which validation chooses.
"""

import zlib
from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import row_norms

from similarity_learn._shared.arrays import Array, Matrix, Sparse, dense, unit_rows
from similarity_learn._shared.rows import Rows

ANGLES = (0.05, 0.1, 0.2, 0.3, 0.45)  # in radians


@dataclass(frozen=True)
class Moves:
    """Where the judged documents went."""

    numbers: Array
    vectors: Array  # in the adapter's output
    checksum: int  # of the documents that the numbers refer to


def checksum_of(documents: Matrix) -> int:
    """Return a number that other documents, or these in another order, do not share."""
    rows = Rows(documents)
    checksum = len(rows)
    for block in rows.blocks():
        checksum = zlib.crc32(dense(rows.read(block, np.float32)).tobytes(), checksum)
    return checksum


def turned(documents: Array, queries: Array, gains: Sparse, angle: float) -> Array:
    """Turn mapped documents toward their mapped queries, never past them. Lengths stay."""
    start = unit_rows(documents)
    goal = unit_rows(gains.T @ unit_rows(queries))
    cosines = np.einsum("ij,ij->i", start, goal)[:, None]
    sideways = unit_rows(goal - cosines * start)
    angles = np.minimum(np.arccos(np.clip(cosines, -1, 1)), angle) * goal.any(axis=1, keepdims=True)
    moved = (np.cos(angles) * start + np.sin(angles) * sideways) * row_norms(documents)[:, None]
    return np.asarray(moved, dtype=documents.dtype)
