"""The best matches of queries in a gallery: exact, in blocks, with ties broken by row number.

A float32 gallery is multiplied in float32. Where two matches are then closer than its rounding,
they are computed again in double precision, so the answer is that of a float64 copy.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from sklearn.utils.extmath import row_norms

from .arrays import (
    EPS,
    Array,
    Matrix,
    dense,
    inner,
    is_sparse,
    reciprocal,
    squared_distances,
    unit_rows,
)
from .memory import blocks
from .reporting import track
from .rows import Rows

# Up to this many neighbours, repeated passes of argmin beat a partition.
FEW_NEIGHBORS = 24
LONG_RANKING = 100
NEAR_COSINE = 0.9999  # above this, the distance √(2 - 2ρ) needs more digits than float32 has
SAFE_LENGTH = 1e15  # of a row whose squares neither overflow nor vanish in float32

# A block of queries, their values (block, k) and their gallery rows (block, k), best first
Matches = Iterator[tuple[slice, Array, Array]]


def smallest(values: Array, k: int) -> tuple[Array, Array]:
    """Return the columns and values, (n, k), of each row's k smallest. Overwrites ``values``."""
    rows = np.arange(len(values))
    if k <= FEW_NEIGHBORS:
        columns = np.empty((len(rows), k), np.intp)
        found = np.empty((len(rows), k), values.dtype)
        for place in range(k):
            best = values.argmin(axis=1)
            columns[:, place] = best
            found[:, place] = values[rows, best]
            values[rows, best] = np.inf
        return columns, found
    tiles = blocks(len(values), 128 * values.shape[1])  # that stay in the cache
    parts = [_many_smallest(values[tile], k) for tile in tiles]
    return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])


def _many_smallest(values: Array, k: int) -> tuple[Array, Array]:
    """Do as ``smallest`` by a partition, and a sort of only what it keeps."""
    bound = np.partition(values, k - 1, axis=1)[:, k - 1, None]
    keep = values <= bound
    entries = np.flatnonzero(keep)
    if len(entries) > k * len(values):
        surplus = np.count_nonzero(keep, axis=1) - k
        for row in np.flatnonzero(surplus):
            keep[row, np.flatnonzero(values[row] == bound[row])[-surplus[row] :]] = False
        entries = np.flatnonzero(keep)
    ordered = entries.take(_stable_order(values.take(entries).reshape(-1, k)))
    return ordered - values.shape[1] * np.arange(len(values))[:, None], values.take(ordered)


def _stable_order(values: Array) -> Array:
    """Return the flat places that sort each row of (n, k). NumPy's stable sort is far slower."""
    places = np.arange(values.size).reshape(values.shape)
    if values.dtype == np.float32:  # a value's bits and its place fit in one integer
        bits = (values + np.float32(0)).view(np.int32)  # adding zero removes -0.0
        keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64) << 32 | places
        keys.sort(axis=1)
        return np.asarray(keys & 0xFFFFFFFF)
    order = np.argsort(values, axis=1) + places[:, :1]
    ordered = values.take(order)
    has_ties = (ordered[:, 1:] == ordered[:, :-1]).any(axis=1)
    order[has_ties] = np.argsort(values[has_ties], axis=1, kind="stable") + places[has_ties, :1]
    return np.asarray(order)


class MatchParams(NamedTuple):
    """What to find for each query."""

    k: int
    skip_self: bool = False  # query i is gallery row i, and no match of its own
    # A mean over long rankings does not notice two close rows changing places. Then only a
    # ranking that rounding has blurred throughout is computed again.
    settles_each_rank: bool = True


@dataclass(frozen=True)
class Gallery:
    """Rows to search by cosine. They stay as given, so that close calls can be settled."""

    rows: Matrix
    inverse_lengths: Array

    @classmethod
    def of(cls, rows: Matrix) -> Self:
        """Measure the rows. Only those of another dtype, or of extreme lengths, are copied."""
        is_single = rows.dtype in (np.float16, np.float32) and not is_sparse(rows)
        rows = rows.astype(np.float32 if is_single else np.float64, copy=False)
        with np.errstate(over="ignore", under="ignore"):
            lengths = row_norms(rows)
        suspects = np.flatnonzero(~((lengths > 1 / SAFE_LENGTH) & (lengths < SAFE_LENGTH)))
        if len(suspects) and abs(rows[suspects]).max() > 0:
            rows = unit_rows(rows.astype(np.float64))
            lengths = row_norms(rows)
        return cls(rows, reciprocal(lengths))

    def costs(self, queries: Matrix) -> Array:
        """Return minus the cosines (n, n_gallery), in the gallery's own precision."""
        costs = inner(unit_rows(queries).astype(self.rows.dtype), self.rows)
        costs *= -self.inverse_lengths
        return costs

    def exact_costs(self, queries: Matrix, which: Array) -> Array:
        """Return minus the cosines to the rows ``which``, in double precision."""
        rows = Rows(self.rows, which)
        unit = unit_rows(queries)
        parts = [inner(unit, unit_rows(rows.read(block))) for block in rows.blocks(at_least=256)]
        return -np.hstack(parts)


def most_similar(queries: Rows, gallery: Gallery, search: MatchParams) -> Matches:
    """Yield (block of queries, cosines in double precision, gallery rows), best first."""
    root = np.sqrt(queries.n_features)
    rounding = float(np.finfo(gallery.rows.dtype).eps) * (4 + root)
    tie = EPS * (4 + root)
    for block in _blocks(queries, gallery.rows):
        X = queries.read(block)
        costs = _without_self(gallery.costs(X), block, search)
        rows, found, is_close = _ranked(costs, search, rounding)
        found = found.astype(np.float64)
        if gallery.rows.dtype == np.float32:
            is_close |= search.settles_each_rank & (found[:, 0] < -NEAR_COSINE)
        is_close &= dense(abs(X).sum(axis=1)).ravel() > 0  # a zero row ties with all, exactly
        if len(close := np.flatnonzero(is_close)):
            is_near = costs[close] <= found[close, -1:] + 2 * rounding
            near = np.flatnonzero(is_near.any(axis=0))
            exact = np.where(is_near[:, near], gallery.exact_costs(X[close], near), np.inf)
            columns, found[close] = _with_ties(exact, search.k, tie)
            rows[close] = near[columns]
        yield block, np.where(found < tie - 1, 1, np.maximum(0.0 - found, -1)), rows


def best_cosines(queries: Rows, gallery: Rows, search: MatchParams) -> Matches:
    """Do as ``most_similar``, for rows that are searched once. The cosines have their dtype."""
    searched = Gallery.of(gallery.raw())
    dtype = np.float32 if gallery.source.dtype == np.float32 else np.float64
    for block, cosines, rows in most_similar(queries, searched, search):
        yield block, cosines.astype(dtype), rows


def nearest(queries: Rows, gallery: Array, search: MatchParams) -> Matches:
    """Yield (block of queries, squared Euclidean distances, gallery rows), best first."""
    norms = row_norms(gallery, squared=True)
    tie = 4 * EPS * (4 + np.sqrt(queries.n_features)) * float(np.median(norms))
    for block in _blocks(queries, gallery):
        X = queries.read(block)
        squared = squared_distances(X @ gallery.T, row_norms(X, squared=True), norms)
        rows, found, is_close = _ranked(_without_self(squared, block, search), search, tie)
        if is_close.any():
            rows[is_close], found[is_close] = _with_ties(squared[is_close], search.k, tie)
        yield block, found, rows


def _blocks(queries: Rows, gallery: Matrix) -> Iterator[slice]:
    """Cut the queries into blocks whose costs fit in the working memory."""
    row_bytes = max(2 * gallery.dtype.itemsize * gallery.shape[0], queries.row_bytes)
    return track(blocks(len(queries), row_bytes, at_least=256), "neighbours")


def _without_self(costs: Array, block: slice, search: MatchParams) -> Array:
    """Put each query's own gallery row out of reach, if it has one."""
    if search.skip_self:
        costs[np.arange(len(costs)), np.arange(block.start, block.stop)] = np.inf
    return costs


def _ranked(costs: Array, search: MatchParams, rounding: float) -> tuple[Array, Array, Array]:
    """Return each row's k cheapest columns, their costs, and whether rounding may have decided."""
    k = search.k
    columns, found = smallest(costs, min(k + 1, costs.shape[1] - search.skip_self))
    if columns.shape[1] <= FEW_NEIGHBORS:
        np.put_along_axis(costs, columns, found, axis=1)
    if search.settles_each_rank or k <= LONG_RANKING:
        is_close = (np.diff(found, axis=1) <= rounding).any(axis=1)
    else:
        is_close = found[:, -1] - found[:, 0] <= rounding * k / 4
    return columns[:, :k], found[:, :k], np.asarray(is_close)


def _with_ties(costs: Array, k: int, tie: float) -> tuple[Array, Array]:
    """Do as ``smallest``, but costs within ``tie`` of each other are equal."""
    bound = np.partition(costs, k - 1, axis=1)[:, k - 1, None] + tie
    columns, found = smallest(costs, int(np.count_nonzero(costs <= bound, axis=1).max()))
    with np.errstate(invalid="ignore"):  # between two rows that are out of reach
        is_new = ~(np.diff(found, axis=1, prepend=-np.inf) <= tie)
    order = np.argsort(is_new.cumsum(axis=1) * costs.shape[1] + columns, axis=1)[:, :k]
    return np.take_along_axis(columns, order, axis=1), found[:, :k]
