"""How alike two records are, as a whole and in each field.

There are four *views* of a pair, each a similarity from 0 to 1:

    whole      the cosine of the records' character trigrams, wherever they stand
    contained  the share of one record's trigrams that the other has, as one may say less
    fields     the mean similarity of the fields that both have, weighted by their values' rarity
    code       how rare the rarest code is, such as a model number, that both records hold
"""

import re
from collections import Counter
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from similarity_learn._records.fields import Field, Records
from similarity_learn._records.terms import Vocabulary, ngrams, products, rarity
from similarity_learn._shared.arrays import Array, Sparse, reciprocal, rows_of
from similarity_learn._shared.reporting import track

VIEWS = ("whole", "contained", "fields", "code")
# The trigrams of a longer value weigh less, so that a description does not drown out a name.
USUAL_LENGTH = 50
KEY_LENGTH = 5  # n-grams this long are rare even in a large table, so the index finds few records
CODE = re.compile(r"\b(?=\w*\d)\w{4,}")
MAX_CODED_LENGTH = 150  # in a longer value, the numbers are mostly measurements
MISSING_WEIGHT = 0.1  # of a field that only one record has, as a disagreement
NUMBER_SHARPNESS = 10.0  # two numbers that differ by a tenth have a closeness of 1 / e


class Prepared(NamedTuple):
    """Records in the forms in which they are compared."""

    records: Records
    whole: Sparse
    keys: Sparse  # for the index
    bigrams: list[Sparse]  # for each field
    rarities: Array  # (n, n_fields): of each value, up to 1; 0 if it is missing
    codes: list[list[tuple[str, float]]]  # each record's codes, with their rarities, rarest first
    unspaced: list[str]  # each record's text, in which another's code is looked for


class Similarities(NamedTuple):
    """Each array has one row for each pair."""

    views: Array  # (n_pairs, 4)
    conflicts: Array  # (n_pairs, 2): each record's rarest code that the other lacks, sorted
    fields: Array  # (n_pairs, n_fields, 4): both have it; its cosine; equal and rare; closeness
    is_copy: Array


@dataclass(frozen=True)
class Comparer:
    """How rare the n-grams, values and codes of one table are."""

    fields: tuple[Field, ...]
    n_records: int
    vocabularies: list[Vocabulary]  # of the trigrams, the keys, and each field's bigrams
    value_counts: list[Counter[str]]
    code_counts: Counter[str]

    @classmethod
    def fit(cls, records: Records, fields: tuple[Field, ...]) -> tuple[Self, Prepared]:
        """Count, and also return the prepared records."""
        marks, codes = _marks(records), _codes(records, fields)
        comparer = cls(
            fields,
            len(records),
            vocabularies=list(map(Vocabulary.fit, marks)),
            value_counts=list(map(Counter, records.texts)),
            code_counts=Counter(code for each in codes for code in each),
        )
        return comparer, comparer._prepared(records, marks, codes)

    def prepare(self, records: Records) -> Prepared:
        """Prepare other records."""
        return self._prepared(records, _marks(records), _codes(records, self.fields))

    def _prepared(self, records: Records, marks: list[Sparse], codes: list[set[str]]) -> Prepared:
        whole, keys, *bigrams = map(Vocabulary.weighted, self.vocabularies, marks)
        rarities = [
            self._rarities(counts, texts.tolist()) * (texts != "")
            for counts, texts in zip(self.value_counts, records.texts, strict=True)
        ]
        distinct = list(set().union(*codes))
        squares = self._rarities(self.code_counts, distinct) ** 2
        of_code = dict(zip(distinct, squares.tolist(), strict=True))
        return Prepared(
            records,
            whole,
            sparse.hstack([keys, whole], format="csr"),
            bigrams,
            np.column_stack(rarities),
            [sorted(((c, of_code[c]) for c in each), key=lambda pair: -pair[1]) for each in codes],
            [text.replace(" ", "") for text in records.whole],
        )

    def _rarities(self, counts: Counter[str], values: list[str]) -> Array:
        found = rarity(np.array([1, *(counts[value] for value in values)]), self.n_records)
        return np.asarray(found[1:] / found[0])


def _marks(records: Records) -> list[Sparse]:
    """Return the trigrams and the keys of whole records, and each field's bigrams."""
    trigrams, bigrams = [], []
    for texts in track(records.texts, "fields"):
        trigrams.append(marks := ngrams(texts, 3))
        marks.data *= np.minimum(USUAL_LENGTH / np.diff(marks.indptr)[rows_of(marks)], 1)
        bigrams.append(ngrams(texts, 2))
    heads = zip(*records.texts, strict=True)
    joined = [" ".join(text[:MAX_CODED_LENGTH] for text in texts if text) for texts in heads]
    return [reduce(lambda a, b: a.maximum(b), trigrams), ngrams(joined, KEY_LENGTH), *bigrams]


def _codes(records: Records, fields: tuple[Field, ...]) -> list[set[str]]:
    """Find the words with a digit in each record's short texts."""
    codes: list[set[str]] = [set() for _ in range(len(records))]
    for field, texts in zip(fields, records.texts, strict=True):
        if field.kind == "text":
            for found, text in zip(codes, texts, strict=True):
                found.update(CODE.findall(text) if len(text) <= MAX_CODED_LENGTH else ())
    return codes


def compare(left: Prepared, right: Prepared, pairs: Array) -> Similarities:
    """Compare each pair of a record of ``left`` and a record of ``right``."""
    first, second = pairs.T
    fields = np.zeros((len(pairs), len(left.bigrams), 4), np.float32)
    is_copy = np.ones(len(pairs), bool)
    agreement, total = np.zeros((2, len(pairs)))
    for j in track(range(len(left.bigrams)), "comparisons"):
        rarities = left.rarities[first, j], right.rarities[second, j]
        has_both = np.minimum(*rarities) > 0
        is_equal = left.records.texts[j][first] == right.records.texts[j][second]
        cosines = products(left.bigrams[j], right.bigrams[j], pairs)
        closeness = _closeness(left.records.numbers[first, j], right.records.numbers[second, j])
        fields[:, j] = np.c_[has_both, cosines, is_equal * rarities[0], closeness]
        weights = np.maximum(*rarities) * np.where(has_both, 1, MISSING_WEIGHT)
        agreement += weights * cosines
        total += weights
        is_copy &= is_equal

    codes = np.stack(
        [_code_matches(left, right, pairs), _code_matches(right, left, pairs[:, ::-1])]
    )
    views = [
        products(left.whole, right.whole, pairs),
        _contained(left.whole, right.whole, pairs),
        agreement * reciprocal(total),
        codes[:, :, 0].max(axis=0),
    ]
    conflicts = np.sort(codes[:, :, 1].T)
    return Similarities(np.stack(views, axis=1, dtype=np.float32), conflicts, fields, is_copy)


def _contained(left: Sparse, right: Sparse, pairs: Array) -> Array:
    """Return the larger share of one row's squared weights at terms that the other has."""
    # Only the rows in use are copied, as a few pairs may be asked of a large table.
    (lefts, first), (rights, second) = (np.unique(each, return_inverse=True) for each in pairs.T)
    left, right, pairs = left[lefts], right[rights], np.c_[first, second]
    shares = (
        products(left.power(2), right.sign(), pairs),
        products(left.sign(), right.power(2), pairs),
    )
    return np.asarray(np.maximum(*shares))


def _closeness(a: Array, b: Array) -> Array:
    """Return 1 for equal numbers, and 0 for very different or missing ones."""
    differences = 2 * np.abs(a - b) * reciprocal(np.nan_to_num(np.abs(a) + np.abs(b)))
    return np.asarray(np.nan_to_num(np.exp(-NUMBER_SHARPNESS * differences)))


def _code_matches(left: Prepared, right: Prepared, pairs: Array) -> Array:
    """Return the rarity of the rarest left code that the right record has, and that it lacks."""
    found = np.zeros((len(pairs), 2), np.float32)
    for place, (first, second) in enumerate(zip(*pairs.T.tolist(), strict=True)):
        text = right.unspaced[second]
        for code, weight in reversed(left.codes[first]):
            found[place, int(code not in text)] = weight
    return found
