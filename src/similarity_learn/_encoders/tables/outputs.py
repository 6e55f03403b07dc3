"""What the codings of all kinds of column have in common."""

from typing import Literal, NamedTuple

from similarity_learn._shared.arrays import Array, Sparse


class Output(NamedTuple):
    """One of the numbers into which a column is encoded."""

    suffix: str  # is appended to the column's name
    # A *code* numbers a level, so that only its equality means anything.
    role: Literal["number", "indicator", "code", "words"] = "number"
    part: str = "value"  # the outputs of one part of a column, such as the weekday, belong together


class EncodedColumn(NamedTuple):
    """A column's outputs, and what is new about each row's value. Each array is (n,)."""

    outputs: list[Array]
    is_first_gap: Array  # missing, although no training row was
    is_new_level: Array  # a level that at most one training row had
    days_beyond: Array  # how far a date lies after the last training date, or before the first
    is_out_of_range: Array  # so far outside the training values that nothing is known there
    terms: Sparse | None = None  # (n, m): all its levels and words, if the outputs only sum them up
