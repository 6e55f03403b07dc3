"""One column of a raw table, which can be read as numbers or as the levels of a category."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from similarity_learn._shared.arrays import Array
from similarity_learn._shared.reporting import warn
from similarity_learn._shared.values import as_numbers, kind_of, missing

PLAIN_NUMBER = re.compile(r"[-+]?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.]+(Z|[-+][\d:]+)?)?")
# Numbers with separators, a currency or a percent sign; and dates in any order
LOOKS_ORDERED = re.compile(r"[-+$€£ ]*\d[\d,.' ]*[%$€£]?|\d{1,4}([-/.])\d\d?\1\d{1,4}([T ].*)?")
# What missing values look like after astype(str).
MISSING_WORDS = ("", "nan", "NaN", "None", "<NA>", "NaT")
MAX_ID_RANGE = 10  # an id column's values span less than this many times the number of rows
# A text column gets a warning if this share of its rows look like numbers or dates.
MISTYPED_SHARE = 0.8


def level_key(text: str) -> str:
    """Normalise case and spacing, so that different spellings of one level compare equal."""
    return " ".join(text.split()).casefold()


@dataclass(frozen=True)
class Column:
    """A column as it was given."""

    name: str
    values: Array
    # One of "number", "date", "duration", "text", "ordered" (an ordered category), "codes" (an
    # unordered category whose levels are numbers) and "empty".
    kind: str
    order: Array | None = None  # an ordered category's levels, as text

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
        return cls(name, values, "codes" if is_codes else kind)

    def take(self, rows: Array) -> Column:
        """Select rows."""
        return replace(self, values=self.values[rows])

    @property
    def is_id(self) -> bool:
        """Whether it looks like an id column: integers that are all different and lie close."""
        if self.values.dtype.kind not in "iu" or len(np.unique(self.values)) < len(self.values):
            return False
        return bool(np.ptp(self.values.astype(np.float64)) < MAX_ID_RANGE * len(self.values))

    def with_inferred_kind(self) -> Column:
        """Return the column with the kind that ``fit`` uses. Text may hold numbers or ISO dates."""
        if self.kind == "empty" or missing(self.values).all():
            return replace(self, kind="empty")
        if self.kind != "text":
            return self
        spellings, codes = self.levels("text")
        texts = [spelling.strip() for spelling in spellings]
        if not any(texts):
            return replace(self, kind="empty")
        for kind, pattern in (("number", PLAIN_NUMBER), ("date", ISO_DATE)):
            matches = [pattern.fullmatch(text) for text in texts if text not in MISSING_WORDS]
            if matches and all(matches):
                return replace(self, kind=kind)
        looks_ordered = np.array([bool(LOOKS_ORDERED.fullmatch(text)) for text in texts])
        are_codes = all(text.isdigit() for text in texts if text)  # such as postcodes
        is_known = np.array(list(map(bool, texts)))[codes]
        if looks_ordered[codes][is_known].mean() >= MISTYPED_SHARE and not are_codes:
            odd = [text for text in texts if text and not PLAIN_NUMBER.fullmatch(text)]
            warn(
                f"Column {self.name!r} looks like numbers or dates, but has text such as "
                f"{odd[0]!r}. It is taken as categories, which have no order. Convert it first."
            )
        return self

    def levels(self, kind: str) -> tuple[Array, Array]:
        """Return the distinct values as text ("" if missing), and each row's index in them."""
        if kind == "text" and self.kind in ("number", "date", "duration"):
            raise self._wrong_kind_error("text")
        filled = np.where(missing(self.values), "", self.values.astype(object)).tolist()
        places: dict[object, int] = {}
        codes = np.array([places.setdefault(value, len(places)) for value in filled])
        return np.array(list(map(_as_text, places)), object), codes

    def numbers(self, kind: str, order: Array | None) -> Array:
        """Read the values as ``kind``. Return floats (n,), NaN where missing, dates in days."""
        if kind == "ordered":
            assert order is not None
            spellings, codes = self.levels("text" if _is_text(order) else "codes")
            places = {level_key(level): place for place, level in enumerate(order)}
            # An exact match comes first, as "a" and "A" may be different levels.
            places |= {level: place for place, level in enumerate(order)}
            found = [places.get(s, places.get(level_key(s), np.nan)) for s in spellings]
            return np.array(found, float)[codes]
        given = kind_of(self.values, f"Column {self.name!r}")
        if given == "text":
            spellings, codes = self.levels("codes")
            values = np.array([self._parse(text.strip(), kind) for text in spellings])[codes]
        elif given in (kind, "empty"):
            values = as_numbers(self.values)
        else:
            raise self._wrong_kind_error(f"{kind}s")
        if np.isinf(values).any():
            raise ValueError(
                f"Column {self.name!r} contains infinity. Make it a missing value, or a number."
            )
        return np.asarray(values)

    def _parse(self, text: str, kind: str) -> float:
        """Read a number or a date that came as text."""
        with suppress(ValueError):
            if text in MISSING_WORDS:
                return np.nan
            if kind == "number":
                return float(text)
            if kind == "date":
                return float(as_numbers(np.array([datetime.fromisoformat(text)], object))[0])
        raise ValueError(f"Column {self.name!r} holds {kind}s, but also {text!r}. Convert it.")

    def _wrong_kind_error(self, expected: str) -> ValueError:
        example = self.values[~missing(self.values)][:1].tolist()[0]
        return ValueError(
            f"Column {self.name!r} held {expected} in fit, and now holds values such as "
            f"{example!r}. Give it the type that it had."
        )


def _as_text(value: object) -> str:
    """Return a level as text. A whole number is spelled alike as an int and as a float."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _is_text(levels: Array) -> bool:
    return not all(PLAIN_NUMBER.fullmatch(level) or level in ("True", "False") for level in levels)
