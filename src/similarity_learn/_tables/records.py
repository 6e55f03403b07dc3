"""Records: a table's rows after duplicates are merged, with their outcomes and counts."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from similarity_learn._shared.arrays import Array
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.sampling import content_ids

# Equal rows are usually duplicates, which must be held out together. But if the columns have few
# values, rows are also equal by chance, as new rows will be. A row is taken as such if this many
# rows are expected to equal it.
CHANCE_MATCHES = 0.5
# A row is one observation, however large its weight. So a record counts for at most MAX_SHARE of
# the table, or for MAX_COUNT average records if that is more.
MAX_SHARE = 0.02
MAX_COUNT = 5


@dataclass(frozen=True)
class Records:
    """The rows that differ in a value, the outcome or the group, sorted by their values."""

    X: Array  # (n, n_features), encoded
    Y: Array  # (n, n_outputs): the standardised number, or the class indicators
    counts: Array  # (n,): how many rows each record counts for
    left_out: Array  # (n,): the share of its count that is left out when a record is predicted
    groups: Array | None

    def __len__(self) -> int:
        return len(self.X)

    def take(self, which: Array) -> Records:
        """Select records."""
        parts = (getattr(self, field.name) for field in fields(self))
        return Records(*(None if part is None else part[which] for part in parts))  # type: ignore[arg-type]

    @property
    def mean(self) -> Array:
        """The mean outcome, (n_outputs,)."""
        return np.asarray(self.counts @ self.Y / self.counts.sum())


def as_counts(sample_weight: Array) -> Array:
    """Return weights as numbers of rows. If their mean is below one, they are scaled up to it."""
    return np.asarray(sample_weight / min(sample_weight.mean(), 1))


def merge_duplicates(
    X: Array,
    Y: Array,
    columns: Array,
    sample_weight: Array,
    groups: Array | None,
    id_columns: Array,
) -> tuple[Records, Array]:
    """Return the records, and the index of each row's record, (n_rows,).

    ``columns`` (n_features,) has each feature's original column. ``id_columns`` lists the original
    columns that look like ids. Duplicate rows are merged even if an id tells them apart.
    """
    is_id = np.isin(columns, id_columns)
    ids = content_ids(Rows(X))
    if is_id.any() and not is_id.all():
        rest = X[:, ~is_id]
        is_common = _chance_matches(rest, columns[~is_id]) >= CHANCE_MATCHES
        ids = content_ids(Rows(np.c_[rest, X[:, is_id] * is_common[:, None]]))
    keys = [ids, content_ids(Rows(Y))] + ([] if groups is None else [groups])
    key_ids = content_ids(Rows(np.column_stack(keys)))
    _, first, record_of = np.unique(key_ids, return_index=True, return_inverse=True)
    counts = np.bincount(record_of, as_counts(sample_weight))
    X = X[first]

    chance = _chance_matches(X, columns)
    has_other_outcome = np.bincount(ids[first])[ids[first]] > 1
    is_equal_by_chance = (chance >= CHANCE_MATCHES) | has_other_outcome
    left_out = np.where(is_equal_by_chance, 1 / np.maximum(counts, 1), 1)
    # Where equal rows are mostly duplicates, repeating the whole table must add no evidence.
    if np.mean(chance >= CHANCE_MATCHES) < 0.5:
        counts = _capped(counts)
    kept_groups = None if groups is None else groups[first]
    return Records(X, Y[first], counts, left_out, kept_groups), record_of


def _chance_matches(X: Array, columns: Array) -> Array:
    """Return how many rows would equal each row, if the columns were independent."""
    chance = np.full(len(X), float(len(X)))
    for column in np.unique(columns):
        values = content_ids(Rows(X[:, columns == column]))
        chance *= np.bincount(values)[values] / len(X)
    return chance


def _capped(counts: Array) -> Array:
    """Scale the counts to a mean of one, and cap those that would dominate the fit."""
    limit = max(MAX_COUNT, MAX_SHARE * len(counts))
    counts = counts / counts.mean()
    while counts.max() > 1.01 * limit:
        counts = np.minimum(counts, limit)
        counts = counts / counts.mean()
    return counts
