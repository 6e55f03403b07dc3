"""A table's distinct rows with their outcomes, and what it means to leave one out."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from similarity_learn._shared.arrays import Array
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.sampling import content_ids

# Equal rows are usually copies, which must be held out together. But where the columns have so few
# values that this many of the others would equal a row by chance, new rows will equal it too.
CHANCE_MATCHES = 0.5
# One outcome is one observation, however heavy its row. So a record counts for at most this share
# of the table, or for so many ordinary ones if that is more.
MAX_SHARE = 0.02
MAX_COUNT = 5


@dataclass(frozen=True)
class Records:
    """Rows that differ in a value, the outcome or the group; sorted by content."""

    X: Array  # (n, n_features), encoded
    Y: Array  # (n, n_outputs): the standardised number, or the class indicators
    counts: Array  # how many rows' worth of evidence each is
    left_out: Array  # the share of that which is withheld to predict it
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
    """Return weights as numbers of rows. Those with a mean below one are taken as shares."""
    return np.asarray(sample_weight / min(sample_weight.mean(), 1))


def merge_copies(
    X: Array, Y: Array, columns: Array, sample_weight: Array, groups: Array | None, serial: Array
) -> tuple[Records, Array]:
    """Return the records, and each row's.

    ``columns`` has each feature's original column. Those in ``serial`` only number the rows.
    """
    is_serial = np.isin(columns, serial)
    ids = content_ids(Rows(X))
    if is_serial.any() and not is_serial.all():  # a copy may have got a number of its own
        rest = X[:, ~is_serial]
        is_common = _chance_matches(rest, columns[~is_serial]) >= CHANCE_MATCHES
        ids = content_ids(Rows(np.c_[rest, X[:, is_serial] * is_common[:, None]]))
    keys = [ids, content_ids(Rows(Y))] + ([] if groups is None else [groups])
    _, first, record_of = np.unique(content_ids(Rows(np.column_stack(keys))), True, True)
    counts = np.bincount(record_of, as_counts(sample_weight))
    X = X[first]

    chance = _chance_matches(X, columns)
    has_other_outcome = np.bincount(ids[first])[ids[first]] > 1
    is_natural = (chance >= CHANCE_MATCHES) | has_other_outcome
    left_out = np.where(is_natural, 1 / np.maximum(counts, 1), 1)
    if np.mean(chance >= CHANCE_MATCHES) < 0.5:  # copying the whole table adds no evidence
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
    """Scale counts to a mean of one, and cut down those that would decide the fit alone."""
    most = max(MAX_COUNT, MAX_SHARE * len(counts))
    while (counts := counts / counts.mean()).max() > 1.01 * most:
        counts = np.minimum(counts, most)
    return counts
