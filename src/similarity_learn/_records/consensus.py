"""Finding identities that were entered many times, each time with a slip or a gap.

Such records are each other's rivals, and make their own values look common. So they are recognised
first, and replaced by their *consensus*, which has each field's most frequent value.
"""

from difflib import SequenceMatcher

import numpy as np

from similarity_learn._records.fields import Records
from similarity_learn._shared.arrays import Array

MIN_ROWS = 7  # fewer leave the background of a record intact
N_KEY_FIELDS = 3  # a member has the consensus's value in one of this many most varied fields
LEAST_LIKENESS = 0.6  # of a value with a slip to the consensus's


def with_consensus(records: Records) -> Records:
    """Give all records of a large identity the same values."""
    ids = records.value_ids
    is_distinct = np.zeros(len(ids), bool)
    is_distinct[np.unique(ids, axis=0, return_index=True)[1]] = True
    keys = np.argsort(-ids.max(axis=0), kind="stable")[:N_KEY_FIELDS].tolist()
    by_value = {j: _rows_by_value(ids[:, j]) for j in keys}
    sources = np.tile(np.arange(len(ids))[:, None], ids.shape[1])  # the row that gives each value
    is_taken = np.zeros(len(ids), bool)
    for j in keys:
        for rows in by_value[j]:
            if len(rows) < MIN_ROWS or is_taken[rows].any() or is_distinct[rows].sum() < MIN_ROWS:
                continue
            if (model := _consensus_of(ids, rows)) is None:
                continue
            values = ids[model, np.arange(len(model))]
            related = np.unique(
                np.concatenate([by_value[k][values[k]] for k in keys if values[k] >= 0])
            )
            members = related[[_is_variant(records, row, model) for row in related.tolist()]]
            if np.isin(rows, members).mean() > 0.5 and is_distinct[members].sum() >= MIN_ROWS:
                sources[members], is_taken[members] = model, True
    texts = tuple(each[rows] for each, rows in zip(records.texts, sources.T, strict=True))
    return Records(texts, np.take_along_axis(records.numbers, sources, 0), records.sources)


def _rows_by_value(ids: Array) -> list[Array]:
    """List the rows that have each value of a field."""
    order = np.argsort(ids, kind="stable")
    return np.split(order, np.searchsorted(ids[order], np.arange(ids.max() + 1)))[1:]


def _consensus_of(ids: Array, rows: Array) -> Array | None:
    """Return, for each field, a row with its majority's value; or None if a field has none."""
    model = []
    for values in ids[rows].T:
        present = values[values >= 0]
        distinct, counts = np.unique(present if len(present) else values, return_counts=True)
        if counts.max() <= len(present) / 2:
            return None
        model.append(rows[np.argmax(values == distinct[counts.argmax()])])
    return np.array(model)


def _is_variant(records: Records, row: int, model: Array) -> bool:
    """Whether most of a row's values are the consensus's, and all others are slips or gaps."""
    pairs = [
        (texts[row], texts[source]) for texts, source in zip(records.texts, model, strict=True)
    ]
    pairs = [(own, usual) for own, usual in pairs if usual]
    different = [(own, usual) for own, usual in pairs if own != usual]
    return len(different) <= (len(pairs) + 1) // 2 and all(
        not own or SequenceMatcher(None, own, usual).ratio() >= LEAST_LIKENESS
        for own, usual in different
    )
