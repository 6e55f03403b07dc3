"""The one search for nearest rows: exact, in blocks, with ties broken by row number.

``nearest`` knows only *costs*, such as minus a cosine or a squared distance. They may come in
single precision. Where two matches are then closer than its rounding, they are computed again.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from sklearn.utils.extmath import row_norms

from similarity_learn._shared.arrays import (
    EPS,
    Array,
    Matrix,
    inner,
    is_sparse,
    reciprocal,
    squared_distances,
    unit_rows,
)
from similarity_learn._shared.memory import blocks
from similarity_learn._shared.reporting import track
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.sampling import content_ids

# Up to this many neighbours, repeated passes of argmin beat a partition.
FEW_NEIGHBORS = 24
SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")
LONG_RANKING = 100
NEAR_COSINE = 0.9999  # above this, the distance √(2 - 2ρ) needs more digits than float32 has
SAFE_LENGTH = 1e15  # of a row whose squares neither overflow nor vanish in float32

# A block of queries, their values (block, k) and their gallery rows (block, k), best first
Matches = Iterator[tuple[slice, Array, Array]]
# From a block of queries to the gallery rows that they must not find: a mask (block, n_gallery), or
# its entries' rows and columns
Excluded = Callable[[slice], Array | tuple[Array, Array]]
MASK_SHARE = 0.02  # of a block's entries, from which a mask bars them faster than a list does


class MatchParams(NamedTuple):
    """What to find for each query."""

    k: int
    excluded: Excluded | None = (
        None  # if fewer than k rows are left, the rest have an infinite cost
    )
    # A mean over long rankings does not notice two close rows changing places. Then only a
    # ranking that rounding has blurred throughout is computed again.
    settles_each_rank: bool = True


def exclude_own_group(groups: Array, gallery_groups: Array) -> Excluded:
    """Bar each query from the gallery rows of its group."""
    members = np.flatnonzero(gallery_groups >= groups.min(initial=0))
    members = members[np.argsort(gallery_groups[members], kind="stable")]
    starts, ends = (np.searchsorted(gallery_groups[members], groups, side) for side in SIDES)
    small = np.min_scalar_type(-1 - max(groups.max(initial=0), gallery_groups.max()))
    narrow, gallery_narrow = groups.astype(small), gallery_groups.astype(small)

    def excluded(block: slice) -> Array | tuple[Array, Array]:
        sizes = ends[block] - starts[block]
        if sizes.mean() > MASK_SHARE * len(gallery_groups):
            return np.asarray(narrow[block, None] == gallery_narrow)
        rows = np.repeat(np.arange(len(sizes)), sizes)
        return rows, members[np.arange(len(rows)) + (ends[block] - np.cumsum(sizes))[rows]]

    return excluded


def exclude_self(n_rows: int) -> Excluded:
    """Bar query i from gallery row i, which is itself."""
    numbers = np.arange(n_rows, dtype=np.int32)
    return exclude_own_group(numbers, numbers)


class Costs(NamedTuple):
    """What each gallery row costs each query."""

    n_queries: int
    row_bytes: float  # that one query takes, with its costs
    of_block: Callable[[slice], Array]  # (block, n_gallery)
    tie: float = 0.0  # costs within this are equal
    rounding: float = 0.0  # how far ``of_block`` may be off
    exact: Callable[[Array, Array], Array] | None = None  # of some queries and some gallery rows
    exact_below: float = -np.inf  # such a low cost needs all its digits


def nearest(costs: Costs, search: MatchParams) -> Matches:
    """Yield (block of queries, their k lowest costs, the gallery rows), best first."""
    k = search.k
    for block in track(blocks(costs.n_queries, costs.row_bytes, at_least=256), "neighbours"):
        tile = costs.of_block(block)
        excluded = None if search.excluded is None else search.excluded(block)
        if isinstance(excluded, tuple):
            tile[excluded] = np.inf
        elif excluded is not None:
            np.putmask(tile, excluded, np.inf)
        rows, found = smallest(tile, min(k + bool(costs.tie), tile.shape[1]))
        close = np.flatnonzero(_may_be_misranked(found, costs, search))
        rows = rows[:, :k]
        found = found[:, :k].astype(np.float64)
        if len(close):
            doubtful = tile[close]
            if costs.exact is not None:
                is_near = doubtful <= found[close, -1:] + 2 * costs.rounding
                is_near &= np.isfinite(doubtful)
                near = np.flatnonzero(is_near.any(axis=0))
                doubtful = np.full(doubtful.shape, np.inf)
                exact = costs.exact(block.start + close, near)
                doubtful[:, near] = np.where(is_near[:, near], exact, np.inf)
            rows[close], found[close] = _with_ties(doubtful, k, costs.tie)
        yield block, found, rows


def collect(matches: Matches) -> tuple[Array, Array]:
    """Join the blocks' values and gallery rows, each (n_queries, k)."""
    _, values, rows = zip(*matches, strict=True)
    return np.concatenate(values), np.concatenate(rows)


def _may_be_misranked(found: Array, costs: Costs, search: MatchParams) -> Array:
    """Mask the queries for which rounding may have decided, from their lowest costs (n, k + 1)."""
    margin = max(costs.rounding, costs.tie)
    with np.errstate(invalid="ignore"):  # between two rows that are excluded
        if not search.settles_each_rank and search.k > LONG_RANKING:
            return np.asarray(found[:, -1] - found[:, 0] < margin * search.k / 4)
        is_close = (np.diff(found, axis=1) < margin).any(axis=1)
    is_zero_row = (costs.exact is not None) & ~found.any(axis=1)  # it ties with all, exactly
    return np.asarray(is_close & ~is_zero_row | (found[:, 0] < costs.exact_below))


def _with_ties(costs: Array, k: int, tie: float) -> tuple[Array, Array]:
    """Do as ``smallest``, but costs within ``tie`` of each other are equal."""
    bound = np.partition(costs, k - 1, axis=1)[:, k - 1, None] + tie
    n_tied = np.count_nonzero((costs <= bound) & np.isfinite(costs), axis=1).max()
    columns, found = smallest(costs, max(int(n_tied), k))
    with np.errstate(invalid="ignore"):  # between two rows that are out of reach
        is_new = ~(np.diff(found, axis=1, prepend=-np.inf) <= tie)
    order = np.argsort(is_new.cumsum(axis=1) * costs.shape[1] + columns, axis=1)[:, :k]
    return np.take_along_axis(columns, order, axis=1), found[:, :k]


def smallest(values: Array, k: int) -> tuple[Array, Array]:
    """Return the columns and values, (n, k), of each row's k smallest."""
    rows = np.arange(len(values))
    if k <= FEW_NEIGHBORS:
        columns = np.empty((len(rows), k), np.intp)
        found = np.empty((len(rows), k), values.dtype)
        for place in range(k):
            best = values.argmin(axis=1)
            columns[:, place] = best
            found[:, place] = values[rows, best]
            values[rows, best] = np.inf
        for place in reversed(range(k)):
            values[rows, columns[:, place]] = found[:, place]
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


@dataclass(frozen=True)
class CosineIndex:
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

    def direction_ids(self) -> Array:
        """Return a number for each row, which the rows of the same direction share."""
        return content_ids(Rows(unit_rows(self.rows).astype(np.float32)))


def most_similar(queries: Rows, gallery: CosineIndex, search: MatchParams) -> Matches:
    """Yield (block of queries, cosines in double precision, gallery rows), best first."""
    dtype = gallery.rows.dtype

    def of_block(block: slice) -> Array:
        costs = inner(unit_rows(queries.read(block)).astype(dtype), gallery.rows)
        costs *= -gallery.inverse_lengths
        return costs

    def exact(which: Array, among: Array) -> Array:
        rows = Rows(gallery.rows, among)
        unit = unit_rows(queries.read(which))
        parts = [inner(unit, unit_rows(rows.read(block))) for block in rows.blocks(at_least=256)]
        return -np.hstack(parts)

    steps = 4 + np.sqrt(queries.n_features)  # in which rounding adds up
    costs = Costs(
        len(queries),
        max(2 * dtype.itemsize * gallery.rows.shape[0], queries.row_bytes),
        of_block,
        tie=EPS * steps,
        rounding=float(np.finfo(dtype).eps) * steps,
        exact=exact,
        exact_below=-NEAR_COSINE if dtype == np.float32 else -np.inf,
    )
    for block, found, rows in nearest(costs, search):
        yield block, np.where(found < costs.tie - 1, 1, np.maximum(0.0 - found, -1)), rows


def closest(queries: Rows, gallery: Array, search: MatchParams) -> Matches:
    """Yield (block of queries, squared Euclidean distances, gallery rows), best first."""
    norms = row_norms(gallery, squared=True)

    def of_block(block: slice) -> Array:
        X = queries.read(block)
        return squared_distances(X @ gallery.T, row_norms(X, squared=True), norms)

    tie = 4 * EPS * (4 + np.sqrt(queries.n_features)) * float(np.median(norms))
    return nearest(Costs(len(queries), 16 * len(gallery), of_block, tie), search)
