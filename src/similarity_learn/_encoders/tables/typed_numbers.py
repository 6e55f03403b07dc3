"""Reading numbers that were typed as text, such as "$1,200", "12%" and "1.200,50"."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from similarity_learn._shared.arrays import Array

CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪₫฿₴₦]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY)"
# A bound such as "<5" or "10+" counts as its number. Brackets are the accountant's minus.
NUMBER = re.compile(
    rf"[<>≤≥~]? ?(?P<before>[-+−(]?) ?(?P<currency>{CURRENCY})? ?(?P<after>[-+−(]?)"
    r"(?P<digits>[\d.,' ]*\d\.?)(?P<exponent>[eE][-+]?\d{1,3})?"
    rf"\+? ?(?P<unit>{CURRENCY}|%|[^\W\d_]{{1,8}}|°[CF]?)?\)?"
)
# By the decimal mark. Thousands come in groups of three, or in India also of two.
DIGITS = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}([,' ]\d{2,3})*[,' ]\d{3})(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d+)?"),
}
CODE = re.compile(r"0\d+|\d{16,}")  # such as a postcode or an account, which are no quantities
# So many values like "1.200", beside whole numbers and no other decimals, may all be thousands.
SUSPICIOUS_COUNT = 5


class Readings(NamedTuple):
    """The values of some texts under each notation, with NaN where a text does not fit it."""

    by_notation: dict[str, Array]
    units: set[str]  # the currencies and the units that occur

    @property
    def fits_any(self) -> Array:
        """Mask the texts that some notation can read."""
        return np.asarray(~np.isnan(np.stack([*self.by_notation.values()])).all(axis=0))


def read_numbers(texts: Sequence[str]) -> Readings:
    """Read each text with a decimal point, and with a decimal comma."""
    readings = Readings({mark: np.full(len(texts), np.nan) for mark in DIGITS}, set())
    for place, text in enumerate(texts):
        if not (match := NUMBER.fullmatch(text)):
            continue
        sign = "-" if (match["before"] or match["after"]) in ("-", "−", "(") else ""
        readings.units.update(unit for unit in (match["currency"], match["unit"]) if unit)
        for mark, pattern in DIGITS.items():
            if pattern.fullmatch(match["digits"]):
                digits = re.sub(rf"[^\d{mark}]", "", match["digits"]).replace(",", ".")
                readings.by_notation[mark][place] = float(sign + digits + (match["exponent"] or ""))
    return readings


def settle_decimal_mark(name: str, texts: Sequence[str], readings: Readings) -> str:
    """Choose between two decimal marks that fit equally many texts, or say that it cannot be done.

    Then every mark is followed by three digits. If that is a comma, it separates thousands.
    """
    has_point = np.array(["." in text for text in texts])
    is_read = ~np.isnan(readings.by_notation["."])
    if has_point.sum() >= SUSPICIOUS_COUNT and (is_read & ~has_point).any():
        example = texts[int(has_point.argmax())]
        raise ValueError(
            f"Column {name!r} has values such as {example!r}, in which the point "
            "may mark thousands or decimals. Convert it to numbers, for example with the arguments "
            "thousands= and decimal= of pandas.read_csv."
        )
    return "."
