"""Finding out whether a column of text holds numbers or dates, and in which notation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from similarity_learn._encoders.tables.typed_dates import read_dates, read_times, settle_order
from similarity_learn._encoders.tables.typed_numbers import (
    CODE,
    Readings,
    read_numbers,
    settle_decimal_mark,
)
from similarity_learn._shared.arrays import Array

READERS = {"number": read_numbers, "date": read_dates, "duration": read_times}
PLACEHOLDERS = frozenset(
    {"", "nan", "none", "null", "nil", "na", "n/a", "n.a.", "#n/a", "<na>", "nat", "\\n"}
    | {"?", "??", "-", "--", "—", "–", ".", "missing", "unknown", "not available", "tbd"}
)
# Any other text counts as missing too, if this share of the rows can be read, and they have so many
# values that the column is clearly no category.
READABLE_SHARE = 0.8
MANY_VALUES = 10
MAX_WORDS_FOR_MISSING = 3  # so few different texts count as missing, however many rows have them
MIXED_SHARE = 0.05  # of the texts; fewer in another notation are taken for slips, and as missing
N_TRIED = 200  # texts on which a kind is tried, before all are read


@dataclass(frozen=True)
class Notation:
    """How the numbers or the dates of a column were typed."""

    name: str | None = None  # a decimal mark, or an order such as "dmy"; None if nothing shows it
    has_junk: bool = False  # fit saw text that it could not read, so later text may be missing too
    unit: str | None = None  # the currency or the unit, if there was one


NO_NOTATION = Notation()


def is_placeholder(texts: Sequence[str]) -> Array:
    """Mask the texts that stand for a missing value."""
    return np.array([text.casefold() in PLACEHOLDERS for text in texts], dtype=bool)


def infer_notation(name: str, texts: Array, n_rows: Array) -> tuple[str, Notation] | None:
    """Return the kind and the notation of a column's distinct texts, or None if they are levels.

    ``n_rows`` says how often each occurs.
    """
    is_present = ~is_placeholder(texts.tolist())
    present, n_rows = texts[is_present].tolist(), n_rows[is_present]
    if not present:  # "none" beside "unknown" or beside a missing value may mean something
        return None if len(texts) > 1 else ("empty", NO_NOTATION)
    for kind, read in READERS.items():
        if kind == "number" and any(map(CODE.fullmatch, present)):
            continue
        tried = read(present[:: 1 + len(present) // N_TRIED]).by_notation.values()
        if max(np.mean(~np.isnan(values)) for values in tried) < 0.5:
            continue
        readings = read(present)
        is_read = max((~np.isnan(values) for values in readings.by_notation.values()), key=np.sum)
        is_mostly_read = np.average(is_read, weights=n_rows) >= READABLE_SHARE
        has_few_words = np.count_nonzero(~is_read) <= MAX_WORDS_FOR_MISSING
        is_rich = is_read.sum() >= MANY_VALUES
        if not is_read.all() and not (is_rich and (is_mostly_read or has_few_words)):
            continue
        if len(readings.units) > 1 and not _are_quantities(present, readings):
            continue
        _require_one_unit(name, readings.units)
        notation, values = _choose(name, kind, present, readings, None)
        _require_one_notation(name, present, readings, values)
        unit = min(readings.units, default=None)
        return kind, Notation(notation, has_junk=not is_read.all(), unit=unit)
    return None


def _are_quantities(texts: list[str], readings: Readings) -> bool:
    """Whether texts with several units are amounts, and not labels such as "3B" and "12th"."""
    has_few_units = len(readings.units) <= MAX_WORDS_FOR_MISSING
    is_label = [text[-1].isalpha() and text.isalnum() for text in texts]
    return has_few_units and len(texts) > MANY_VALUES * len(readings.units) and not any(is_label)


def _require_one_unit(name: str, units: set[str]) -> None:
    if len({unit.casefold().rstrip("s") for unit in units}) > 1:  # "1 year" goes with "2 years"
        raise ValueError(
            f"Column {name!r} has amounts in different units: {', '.join(sorted(units))}. Convert "
            "them to one, or declare the column a category."
        )


def _require_one_notation(name: str, texts: list[str], readings: Readings, values: Array) -> None:
    """Refuse a column in which many texts fit only another notation than the chosen one."""
    is_lost = np.isnan(values) & readings.fits_any
    if is_lost.mean() > MIXED_SHARE:
        raise ValueError(
            f"Column {name!r} mixes two notations, as in {texts[is_lost.argmax()]!r}. Convert it."
        )


def _choose(
    name: str, kind: str, texts: list[str], readings: Readings, known: str | None
) -> tuple[str | None, Array]:
    """Return the notation that fits the most texts, or None if all agree; and the values."""
    if known is not None:
        return known, readings.by_notation[known]
    n_unread = {key: np.isnan(values).sum() for key, values in readings.by_notation.items()}
    best = {
        key: values
        for key, values in readings.by_notation.items()
        if n_unread[key] == min(n_unread.values())
    }
    first, *others = best.values()
    if all(np.array_equal(first, other, equal_nan=True) for other in others):
        return None if others else next(iter(best)), first
    settle = settle_decimal_mark if kind == "number" else settle_order
    chosen = settle(name, texts, readings._replace(by_notation=best))
    return chosen, best[chosen]


def parse(name: str, texts: Array, kind: str, notation: Notation) -> Array:
    """Read distinct texts as ``kind``, in the notation of ``fit``. A placeholder becomes NaN."""
    is_present = ~is_placeholder(texts.tolist())
    present = texts[is_present].tolist()
    readings = READERS[kind](present)
    _require_one_unit(name, readings.units | ({notation.unit} if notation.unit else set()))
    values = np.full(len(texts), np.nan)
    values[is_present] = _choose(name, kind, present, readings, notation.name)[1]
    unread = texts[is_present & np.isnan(values)]
    if notation.has_junk:  # words are missing values, but another notation is still an error
        is_number = readings.fits_any
        unread = texts[is_present][is_number & np.isnan(values[is_present])]
        unread = unread if len(unread) > MIXED_SHARE * len(present) else unread[:0]
    if len(unread):
        raise ValueError(
            f"Column {name!r} holds {kind}s, but also {unread[0]!r}, which cannot be read as those "
            "of fit were. Convert it, or make it a missing value."
        )
    return values
