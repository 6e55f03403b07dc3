"""Reading dates and times of day that were typed as text, such as "31 Jan 2024" and "1/31/24"."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

import numpy as np

from similarity_learn._encoders.tables.typed_numbers import Readings
from similarity_learn._shared.values import as_number

CLOCK = re.compile(
    r"(?:^|T|,? (?:at )?)(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?"
    r" ?(?:Z|UTC|GMT)?(?:([-+])(\d\d):?(\d\d)?)?$",
    re.IGNORECASE,
)
WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+", re.IGNORECASE)
ORDINAL = re.compile(r"(?<=\d)(st|nd|rd|th)\b")
VERSION = re.compile(r"\d\.\d\d?\.\d\d?|\d\d\.\d\.\d\d?|\d+[., ]\d+")  # "1.2.10" and "12.2024"
# These formats of ``strptime`` can be read in only one way. Any separator has become a space.
CLEAR_FORMATS = (
    "%Y %m %d",
    "%d %b %Y",
    "%b %d %Y",
    "%Y %b %d",
    "%d %b %y",
    "%b %Y",
    "%Y %m",
    "%m %Y",
)
ORDERED_FORMATS = {
    "dmy": ("%d %m %Y", "%d %m %y"),
    "mdy": ("%m %d %Y", "%m %d %y"),
    "ymd": ("%y %m %d",),
}
MONTH_NAME = re.compile(r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\b", re.I)
MAX_LENGTH = 60


def read_dates(texts: Sequence[str]) -> Readings:
    """Read each text as days since 1970, with the day, the month or the year first."""
    values = np.full((len(texts), len(ORDERED_FORMATS)), np.nan)
    for place, text in enumerate(texts):
        if len(text) <= MAX_LENGTH:
            day, time = _split_off_time(text)
            values[place] = np.add(_days(day), time)
    return Readings(dict(zip(ORDERED_FORMATS, values.T, strict=True)), set())


def read_times(texts: Sequence[str]) -> Readings:
    """Read each text as a time of day, in days."""
    split = [_split_off_time(text) for text in texts]
    return Readings({"": np.array([np.nan if day else time for day, time in split])}, set())


def _split_off_time(text: str) -> tuple[str, float]:
    """Return the text before any time of day, and that time in days and in UTC."""
    if not (match := CLOCK.search(text)):
        return text, 0.0
    hour, minute, second, half, sign, zone_hours, zone_minutes = match.groups()
    hours = int(hour) if half is None else int(hour) % 12 + 12 * (half.lower() == "pm")
    zone = (-1 if sign == "-" else 1) * (60 * int(zone_hours or 0) + int(zone_minutes or 0))
    minutes = 60 * hours + int(minute) + float(second or 0) / 60 - zone
    return text[: match.start()], minutes / (24 * 60)


@lru_cache(maxsize=2**14)
def _days(text: str) -> tuple[float, ...]:
    """Return a date's day under each order of ORDERED_FORMATS, or NaN."""
    parts = re.split(r"[\s,./-]+", MONTH_NAME.sub(r"\1", ORDINAL.sub("", WEEKDAY.sub("", text))))
    if len(parts) not in (2, 3) or not any(map(str.isdigit, parts)) or VERSION.fullmatch(text):
        return (np.nan,) * len(ORDERED_FORMATS)
    spaced = " ".join(parts)
    clear = _first_match(spaced, CLEAR_FORMATS)
    if not np.isnan(clear):
        return (clear,) * len(ORDERED_FORMATS)
    return tuple(_first_match(spaced, formats) for formats in ORDERED_FORMATS.values())


def _first_match(text: str, formats: Sequence[str]) -> float:
    for spelling in formats:
        with suppress(ValueError):
            return as_number(datetime.strptime(text, spelling))
    return np.nan


def settle_order(name: str, texts: Sequence[str], readings: Readings) -> str:
    """Choose among orders that fit equally many texts, or say that it cannot be done."""
    values = dict(readings.by_notation)
    if "ymd" in values:  # a day that is mistaken for the year spreads the dates over decades
        spans = {order: np.nanmax(days) - np.nanmin(days) for order, days in values.items()}
        if all(spans["ymd"] < span for order, span in spans.items() if order != "ymd"):
            return "ymd"
        del values["ymd"]
    if len(values) == 1 or np.array_equal(values["dmy"], values["mdy"], equal_nan=True):
        return next(iter(values))
    example = texts[int(np.nanargmax(np.abs(values["dmy"] - values["mdy"])))]
    if re.match(r"\d+\.", example):  # nobody who writes the month first uses points
        return "dmy"
    raise ValueError(
        f"Column {name!r} has dates such as {example!r}, in which the day or the month may come "
        "first. Convert it, for example with pandas.to_datetime(column, dayfirst=True)."
    )
