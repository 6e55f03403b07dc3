"""One column of a raw table, which can be read as numbers or as the levels of a category."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import numpy as np

from similarity_learn._encoders.tables.notations import NO_NOTATION, Notation, infer_notation, parse
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.values import as_numbers, kind_of, missing

PLAIN_NUMBER = re.compile(r"[-+]?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?")
MAX_ID_RANGE = 10  # an id column's values span less than this many times the number of rows
LEVEL_KINDS = ("text", "codes", "empty")


def single_spaced(text: str) -> str:
    """Strip a text, and replace each run of white space by one space."""
    return " ".join(text.split())


def level_key(text: str) -> str:
    """Normalise case and spacing, so that different spellings of one level compare equal."""
    return single_spaced(text).casefold()


@dataclass(frozen=True)
class Column:
    """A column as it was given."""

    name: str
    values: Array
    # One of "number", "date", "duration", "text", "ordered" (an ordered category), "codes" (an
    # unordered category whose levels are numbers) and "empty".
    kind: str
    order: Array | None = None  # an ordered category's levels, as text
    is_category: bool = False  # declared as one, so its text is never read as numbers
    notation: Notation = NO_NOTATION  # of numbers or dates that were typed as text

    @classmethod
    def of(cls, name: str, values: Array, order: list[object] | None, is_category: bool) -> Column:
        """Build a column, and find the kind of its values."""
        if values.ndim > 1:
            raise TypeError(f"Column {name!r} holds lists or records. Give each item a column.")
        kind = kind_of(values, f"Column {name!r}")
        if order is not None and kind != "empty" and set(map(type, order)) != {bool}:
            return cls(name, values, "ordered", np.array(list(map(_as_text, order)), object))
        is_codes = is_category and kind == "number"
        is_codes = is_codes and not isinstance(values[~missing(values)][0], bool | np.bool_)
        return cls(name, values, "codes" if is_codes else kind, is_category=is_category)

    def take(self, rows: Array) -> Column:
        """Select rows."""
        return replace(self, values=self.values[rows])

    @property
    def is_id(self) -> bool:
        """Whether it looks like a running number: whole, all different, and close together."""
        if self.kind != "number":
            return False
        values = self.numbers("number", None, self.notation)
        if (values != np.round(values)).any() or len(np.unique(values)) < len(values):
            return False
        return bool(np.ptp(values) < MAX_ID_RANGE * len(values))

    def with_inferred_kind(self) -> Column:
        """Return the column with the kind that ``fit`` uses. Text may hold numbers or dates."""
        if self.kind == "empty" or missing(self.values).all():
            return replace(self, kind="empty")
        if self.kind != "text":
            return self
        spellings, codes = self.levels("text")
        if self.is_category:  # if its levels are digits, they may come as numbers later
            return self if _is_text(spellings[spellings != ""]) else replace(self, kind="codes")
        texts = np.array(list(map(single_spaced, spellings)), object)
        if found := infer_notation(self.name, texts, np.bincount(codes)):
            return replace(self, kind=found[0], notation=found[1])
        return self

    def levels(self, kind: str) -> tuple[Array, Array]:
        """Return the distinct values as text ("" if missing), and each row's index in them."""
        if kind == "text" and self.kind in ("number", "date", "duration"):
            raise self._wrong_kind_error("text")
        filled = np.where(missing(self.values), "", self.values.astype(object)).tolist()
        places: dict[object, int] = {}
        codes = np.array([places.setdefault(value, len(places)) for value in filled])
        return np.array(list(map(_as_text, places)), object), codes

    def numbers(self, kind: str, order: Array | None, notation: Notation) -> Array:
        """Read the values as ``kind``. Return floats (n,), NaN where missing, dates in days."""
        if kind == "ordered":
            assert order is not None
            spellings, codes = self.levels("text" if _is_text(order) else "codes")
            places = {level_key(level): place for place, level in enumerate(order)}
            # An exact match comes first, as "a" and "A" may be different levels.
            places |= {level: place for place, level in enumerate(order)}
            found = [places.get(s, places.get(level_key(s), np.nan)) for s in spellings]
            return np.asarray(np.array(found, float)[codes])
        given = kind_of(self.values, f"Column {self.name!r}")
        if given == "text":
            spellings, codes = self.levels("codes")
            texts = np.array(list(map(single_spaced, spellings)), object)
            values = parse(self.name, texts, kind, notation)[codes]
        elif given in (kind, "empty"):
            values = as_numbers(self.values)
        else:
            raise self._wrong_kind_error(f"{kind}s")
        if np.isinf(values).any():
            raise ValueError(
                f"Column {self.name!r} contains infinity. Make it a missing value, or a number."
            )
        return np.asarray(values)

    def _wrong_kind_error(self, expected: str) -> ValueError:
        example = self.values[~missing(self.values)][:1].tolist()[0]
        return ValueError(
            f"Column {self.name!r} held {expected} in fit, and now holds values such as "
            f"{example!r}. Give it the type that it had."
        )


def _as_text(value: object) -> str:
    """Return a level as text. A whole number is spelled alike as an int and as a float."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _is_text(levels: Array) -> bool:
    return not all(PLAIN_NUMBER.fullmatch(level) or level in ("True", "False") for level in levels)
