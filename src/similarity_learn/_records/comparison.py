"""Pairs of records side by side, as text and as tables in a notebook."""

from dataclasses import dataclass

import numpy as np

from similarity_learn._encoders.tables.columns import Column
from similarity_learn._records.fields import Field
from similarity_learn._records.terms import ngrams
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.text import aligned_lines, html_block, html_table, text_of

MAX_SHOWN = 25  # pairs
TEXT_WIDTH, HTML_WIDTH = 40, 300  # characters of a value


@dataclass(frozen=True, repr=False, eq=False)
class PairComparison:
    """What ``RecordMatcher.explain`` returns. Print it, or show it in a notebook.

    Attributes
    ----------
    pairs : ndarray of shape (n_pairs, 2)
        Row numbers.
    probability : ndarray of shape (n_pairs,)
    values : dict of ndarrays of shape (n_pairs, 2)
        Each column's two values, as they were given.
    agreement : ndarray of shape (n_pairs, n_columns)
        From 0 to 1, by the letters that the two values share. NaN if one is missing, or if the
        column holds ids, which are ignored.
    """

    pairs: Array
    probability: Array
    values: dict[str, Array]
    agreement: Array

    def _table(self, number: int, width: int) -> tuple[str, list[list[str]]]:
        """Return one pair's headline and cells."""
        first, second = self.pairs[number]
        headline = f"Rows {first} and {second}: probability {self.probability[number]:.2f}"
        cells = [["", f"row {first}", f"row {second}", "agreement"]]
        for (name, values), share in zip(self.values.items(), self.agreement[number], strict=True):
            texts = [text_of(_in_full(value), width) for value in values[number]]
            cells.append([text_of(name), *texts, "-" if np.isnan(share) else f"{share:.0%}"])
        return headline, cells

    def _tables(self, width: int) -> list[tuple[str, list[list[str]]]]:
        return [self._table(number, width) for number in range(min(len(self.pairs), MAX_SHOWN))]

    def _notes(self) -> list[str]:
        n_pairs = len(self.pairs)
        return [f"Showing {MAX_SHOWN} of {n_pairs:,} pairs."] * (n_pairs > MAX_SHOWN)

    def __repr__(self) -> str:
        tables = self._tables(TEXT_WIDTH)
        blocks = ["\n".join([headline, *aligned_lines(cells)]) for headline, cells in tables]
        return "\n\n".join(blocks + self._notes())

    def _repr_html_(self) -> str:
        tables = [html_table([headline], cells) for headline, cells in self._tables(HTML_WIDTH)]
        return html_block(tables, self._notes())


def agreement_of(field: Field, values: Array) -> Array:
    """Return the Dice coefficient of each pair of values' bigrams, or NaN if one is missing."""
    if len(values) == 0:
        return np.empty(0)
    bigrams = ngrams(field.read(Column.of(field.name, values.ravel(), None, False))[0], 2)
    sizes = np.diff(bigrams.indptr).reshape(-1, 2)
    n_shared = np.diff((bigrams[::2] * bigrams[1::2]).indptr)
    return np.asarray(2 * n_shared / np.where(sizes.all(axis=1), sizes.sum(axis=1), np.nan))


def _in_full(value: object) -> object:
    """Keep all digits of a number, as two records may differ only in the last."""
    is_number = isinstance(value, float | np.floating) and not np.isnan(value)
    return f"{value:.15g}" if is_number else value
