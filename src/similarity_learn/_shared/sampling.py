"""Orders and samples of rows that depend on their content, never on their position."""

from functools import lru_cache
from itertools import pairwise

import numpy as np

from similarity_learn._shared.arrays import Array, Sparse, dense, is_sparse
from similarity_learn._shared.memory import BLOCK_BYTES
from similarity_learn._shared.rows import Rows

# A sample takes whole groups of this many rows from a class, or too few would share a class.
ROWS_PER_CLASS = 8
HEAVY_ROW = 5  # times the weight that nine in ten rows stay below
SMALL_SHUFFLE = 5000


def lexicographic_ranks(rows: Rows) -> Array:
    """Return, for each row, how many rows sort before it. Rescaling and offsets change nothing."""
    if is_sparse(rows.source):
        return _sparse_ranks(rows.read())
    positions = rows.positions
    ranks = np.zeros(len(rows), np.int64)
    tied = np.arange(len(rows))
    start = 0
    # Only rows that are still tied are read further, so most data is settled in a few columns.
    while len(tied) and start < rows.n_features:
        stop = start + max(1, min(start + 2, BLOCK_BYTES // (8 * len(tied))))
        keys = np.empty((len(tied), 1 + min(stop, rows.n_features) - start), ">u8")
        keys[:, 0] = ranks[tied]
        keys[:, 1:] = _sortable_bits(rows.source[:, start:stop][positions[tied]])
        strings = keys.view(f"S{8 * keys.shape[1]}").ravel()
        order = np.argsort(strings)
        tied = tied[order]
        first = _run_starts(strings[order])
        ranks[tied] += first - _run_starts(ranks[tied])
        tied = tied[np.bincount(first)[first] > 1]
        start = stop
    return ranks


def content_ids(rows: Rows) -> Array:
    """Return a number from 0 for each row, which only its copies share."""
    return np.unique(lexicographic_ranks(rows), return_inverse=True)[1]


def number_by_content(classes: Array, ranks: Array, sample_weight: Array) -> Array:
    """Renumber classes (n,) by the ranks of their rows, so that their names do not matter."""
    slots = np.unique(np.r_[-1, classes], return_inverse=True)[1][1:]
    first = np.full(slots.max() + 1, len(ranks))
    np.minimum.at(first, slots, ranks)
    first[0] = -1  # the rows without a class keep their code
    order = np.lexsort((np.bincount(slots, sample_weight * ranks), first))
    return np.asarray(np.argsort(order)[slots] - 1)


def kernel_ranks(kernel: Rows, sample_weight: Array) -> Array:
    """Rank the rows of a precomputed kernel, whose columns move when its rows are shuffled."""
    positions = kernel.positions
    means = [kernel.read(block)[:, positions] @ sample_weight for block in kernel.blocks()]
    diagonal = dense(kernel.source.diagonal())[positions]
    # Single precision hides the rounding that depends on the order of summation.
    order = np.lexsort((diagonal, np.concatenate(means).astype(np.float32)))
    return np.argsort(order)


def _sortable_bits(values: Array) -> Array:
    """Map numbers to unsigned integers of the same order."""
    bits = (values.astype(np.float64) + 0.0).view(np.int64)  # adding 0.0 removes -0.0
    return np.asarray((bits ^ ((bits >> 63) | np.int64(-(2**63)))).view(np.uint64))


def _run_starts(ordered: Array) -> Array:
    """Return, for each entry, where its run of equal entries starts."""
    starts = np.arange(len(ordered))
    starts[1:][ordered[1:] == ordered[:-1]] = 0
    return np.maximum.accumulate(starts)


def _sparse_ranks(X: Sparse) -> Array:
    """Rank sparse rows exactly as their dense copies would rank."""
    # An entry meets an implicit zero: a positive one wins the earlier it stands, a negative loses.
    n_features = X.shape[1]
    columns = X.indices.astype(np.int64)
    entries = np.empty((X.nnz, 2), ">u8")
    entries[:, 0] = np.where(X.data > 0, 2 * n_features - columns, columns)
    entries[:, 1] = _sortable_bits(X.data)
    end = int(n_features).to_bytes(8, "big")
    keys = np.array([entries[a:b].tobytes() + end for a, b in pairwise(X.indptr)], dtype=object)
    order = np.argsort(keys)
    ranks = np.empty(len(keys), np.int64)
    ranks[order] = _run_starts(keys[order])
    return ranks


def rank_within_class(classes: Array, priority: Array) -> Array:
    """Return each row's place within its class, lowest priority first."""
    order = np.lexsort((priority, classes))
    places = np.empty(len(classes), np.int64)
    places[order] = np.arange(len(classes)) - _run_starts(classes[order])
    return places


def weighted_ranks(values: Array, weights: Array) -> Array:
    """Return the share of the weight below each value, and half of that at it; (n,), in (0, 1)."""
    _, places = np.unique(values, return_inverse=True)
    at = np.bincount(places, weights) / weights.sum()
    return np.asarray((np.cumsum(at) - at / 2)[places])


def class_sample(classes: Array, priority: Array, size: int) -> Array:
    """Pick at most ``size`` rows, evenly over the classes, or whole classes if they are many."""
    if len(classes) <= size:
        return np.arange(len(classes))
    codes = np.unique(classes, return_inverse=True)[1]
    first = np.full(codes.max() + 1, np.inf)
    np.minimum.at(first, codes, priority)
    places = rank_within_class(codes, priority)
    return np.sort(np.lexsort((places, first[codes], places // ROWS_PER_CLASS))[:size])


def proportional_sample(classes: Array, priority: Array, size: int) -> Array:
    """Pick ``size`` rows: one of each class first, then in proportion to the classes' sizes."""
    share = rank_within_class(classes, priority) / np.bincount(classes + 1)[classes + 1]
    return np.sort(np.lexsort((priority, share))[:size])


def sampled_weights(sample_weight: Array, share: float) -> Array:
    """Return the weights (n,) of a sample that holds a share of all weight.

    A row with very many copies, such as the empty document, brings all their weight into the
    sample, and would outweigh it. Such a row keeps only the sample's share.
    """
    usual = HEAVY_ROW * np.quantile(sample_weight, 0.9)
    return np.asarray(np.maximum(np.minimum(sample_weight, usual), min(share, 1) * sample_weight))


def shuffle(count: int, seed: int) -> Array:
    """Return a permutation that is the same in every version of NumPy."""
    draw = _small_shuffle if count <= SMALL_SHUFFLE else _small_shuffle.__wrapped__
    return draw(count, seed)


@lru_cache(maxsize=64)
def _small_shuffle(count: int, seed: int) -> Array:
    """Remember permutations: seeding a generator takes longer than a small fold's solve."""
    order = np.random.RandomState(seed).permutation(count)
    order.flags.writeable = False
    return order
