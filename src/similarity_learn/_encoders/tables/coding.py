"""Encoding a whole table, one column at a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from similarity_learn._encoders.tables.columns import LEVEL_KINDS, Column
from similarity_learn._encoders.tables.levels import LevelCoding
from similarity_learn._encoders.tables.numbers import NumberCoding
from similarity_learn._shared.arrays import Array, Sparse


class FeatureInfo(NamedTuple):
    """What each encoded feature is. Each array is (n_features,)."""

    columns: Array  # its original column
    parts: Array  # a number that the features of one part of a column share, from 0
    roles: Array  # as in ``Output``

    @property
    def is_code(self) -> Array:
        """Mask the features of which only the equality counts."""
        return np.asarray(self.roles == "code")

    def take(self, which: Array) -> Self:
        """Select features."""
        return type(self)(*(each[which] for each in self))


class EncodedTable(NamedTuple):
    """The fields of ``EncodedColumn`` for all columns. The masks are (n, n_columns)."""

    X: Array  # (n, n_features)
    is_first_gap: Array
    is_new_level: Array
    days_beyond: Array
    is_out_of_range: Array
    terms: Sparse | None  # (n, n_terms)
    term_columns: Array  # (n_terms,): each term's original column


@dataclass(frozen=True)
class TableCoding:
    """The codings of all columns."""

    codings: tuple[NumberCoding | LevelCoding, ...]

    @classmethod
    def fit(cls, table: list[Column], counts: Array) -> Self:
        """Fit a coding to each column, whose kind is inferred. ``counts`` (n,) weights the rows."""
        kinds = [LevelCoding if column.kind in LEVEL_KINDS else NumberCoding for column in table]
        coding = cls(
            tuple(kind.fit(column, counts) for kind, column in zip(kinds, table, strict=True))
        )
        if len(coding.features.columns) == 0:
            raise ValueError(
                f"No column can tell the rows apart (n_samples={len(counts)}): each is constant, "
                "or has no level or word that repeats, as ids have. Add rows or other columns."
            )
        return coding

    @cached_property
    def features(self) -> FeatureInfo:
        """What each encoded feature is."""
        outputs = [
            (j, output) for j, coding in enumerate(self.codings) for output in coding.outputs
        ]
        numbers: dict[tuple[int, str], int] = {}
        parts = [numbers.setdefault((j, output.part), len(numbers)) for j, output in outputs]
        roles = [output.role for _, output in outputs]
        return FeatureInfo(np.array([j for j, _ in outputs]), np.array(parts), np.array(roles))

    def encode(self, table: list[Column]) -> EncodedTable:
        """Encode the rows."""
        encoded = [
            coding.encode(column) for coding, column in zip(self.codings, table, strict=True)
        ]
        terms = {j: each.terms for j, each in enumerate(encoded) if each.terms is not None}
        return EncodedTable(
            np.stack([output for each in encoded for output in each.outputs], 1, dtype=np.float64),
            is_first_gap=np.column_stack([each.is_first_gap for each in encoded]),
            is_new_level=np.column_stack([each.is_new_level for each in encoded]),
            days_beyond=np.column_stack([each.days_beyond for each in encoded]),
            is_out_of_range=np.column_stack([each.is_out_of_range for each in encoded]),
            terms=sparse.hstack(list(terms.values()), format="csr") if terms else None,
            term_columns=np.repeat(list(terms), [each.shape[1] for each in terms.values()]),
        )

    @cached_property
    def missing_row(self) -> Array:
        """The features of a row in which every value is missing."""
        return np.asarray(
            self.encode([Column("", np.array([None]), "empty")] * len(self.codings)).X[0]
        )
