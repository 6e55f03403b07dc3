"""Moving judged documents toward their queries (NUDGE: Zeighami, Wellmer and Parameswaran, 2024).

Each document is rotated toward the sum of its queries, by at most an angle that validation chooses.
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
    """The new vectors of the judged documents."""

    numbers: Array  # (n_judged,): their row indices among the documents
    vectors: Array  # (n_judged, n_components), in the adapter's output space
    checksum: int  # of the documents in fit, to which the indices refer


def checksum_of(documents: Matrix) -> int:
    """Return a checksum of the documents' values and order."""
    rows = Rows(documents)
    checksum = len(rows)
    for block in rows.blocks():
        checksum = zlib.crc32(dense(rows.read(block, np.float32)).tobytes(), checksum)
    return checksum


def rotate_toward_queries(documents: Array, queries: Array, gains: Sparse, angle: float) -> Array:
    """Rotate mapped documents toward their mapped queries, never past them. Lengths are kept.

    ``gains`` is (n_queries, n_documents), and weights each document's queries.
    """
    start = unit_rows(documents)
    goal = unit_rows(gains.T @ unit_rows(queries))
    cosines = np.einsum("ij,ij->i", start, goal)[:, None]
    tangent = unit_rows(goal - cosines * start)
    angles = np.minimum(np.arccos(np.clip(cosines, -1, 1)), angle) * goal.any(axis=1, keepdims=True)
    moved = (np.cos(angles) * start + np.sin(angles) * tangent) * row_norms(documents)[:, None]
    return np.asarray(moved, dtype=documents.dtype)
