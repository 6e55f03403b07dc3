"""Encoding each column of a table as numbers without units, skew or missing values."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from similarity_learn._encoders.tables.columns import Column, level_key
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.reporting import warn
from similarity_learn._shared.sampling import weighted_distribution

SOFT_CLIP = 3.0  # a z-score is squashed smoothly, so that it approaches this limit
# A value more than this many interquartile ranges from the median is an outlier, and is left out
# of the mean and the standard deviation.
OUTLIER_IQRS = 20
MAX_KNOTS = 1000  # the ranks are stored at this many values, and interpolated between them
MIN_LEVEL_ROWS = 5  # a level with fewer rows gets no indicator
MIN_LEVEL_SHARE = 0.1  # unless it has this share of a tiny table's rows
MAX_LEVELS = 60
# A new value is out of range if it lies outside the training range by this share of that range.
RANGE_MARGIN = 0.5


@dataclass(frozen=True)
class NumberCoding:
    """Encodes a number as the mean of its softly clipped z-score and its standardised rank.

    If ``fit`` saw missing values, a second output indicates them.
    """

    kind: str  # as in ``Column``
    order: Array | None  # the levels of an ordered category, which count as 0, 1, 2, …
    knots: Array  # ascending training values, at which the ranks are stored
    ranks: Array  # standardised, at the knots
    median: float
    mean: float
    spread: float  # the standard deviation; 0 for a constant column, which has no output
    flags_gaps: bool  # whether there is an indicator of missing values

    @classmethod
    def fit(cls, column: Column, counts: Array) -> Self:
        """Fit to a column that is not all missing. ``counts`` (n,) weights the rows."""
        values = column.numbers(column.kind, column.order)
        is_known = ~np.isnan(values)
        distinct, shares, ranks, _ = weighted_distribution(values[is_known], counts[is_known])
        low, median, high = np.interp([0.25, 0.5, 0.75], ranks, distinct)

        is_inlier = np.abs(distinct - median) <= OUTLIER_IQRS * (high - low)
        weights = shares * (is_inlier if is_inlier.sum() > 1 else 1)
        # Dividing by the largest deviation keeps the squares from overflowing.
        unit = np.abs(distinct - median)[weights > 0].max() or 1.0
        deviations = np.where(weights > 0, distinct - median, 0) / unit
        mean = np.average(deviations, weights=weights)
        spread = unit * np.sqrt(np.average((deviations - mean) ** 2, weights=weights))

        standardized_ranks = (ranks - 0.5) / (np.sqrt(shares @ (ranks - 0.5) ** 2) or 1)
        kept = np.unique(np.linspace(0, len(distinct) - 1, MAX_KNOTS).round().astype(int))
        return cls(
            kind=column.kind,
            order=column.order,
            knots=distinct[kept],
            ranks=standardized_ranks[kept],
            median=float(median),
            mean=float(median + unit * mean),
            spread=float(spread),
            flags_gaps=not is_known.all(),
        )

    @property
    def suffixes(self) -> list[str]:
        """For each output, what is appended to the column's name."""
        return [""] * (self.spread > 0) + ["_missing"] * self.flags_gaps

    def encode(self, column: Column) -> list[Array]:
        """Return the outputs, each (n,)."""
        values = column.numbers(self.kind, self.order)
        is_missing = np.isnan(values)
        outputs = []
        if self.spread > 0:
            values = np.where(is_missing, self.median, values)
            z = (values - self.mean) / self.spread
            clipped = z / np.hypot(1, z / SOFT_CLIP)
            outputs.append((clipped + np.interp(values, self.knots, self.ranks)) / 2)
        return outputs + [is_missing] * self.flags_gaps

    def is_out_of_range(self, column: Column) -> Array:
        """Mask the values far outside the training range, which the clipped outputs do not show."""
        low, high = self.knots[[0, -1]]
        distances = np.abs(column.numbers(self.kind, self.order) - (low + high) / 2)
        return np.asarray((distances > (0.5 + RANGE_MARGIN) * (high - low)) & (high > low))


@dataclass(frozen=True)
class LevelCoding:
    """One indicator for each frequent level. A rare or new level has none."""

    kind: str  # "text"; "codes" for a category of numbers; or "empty"
    levels: Array  # each in its most common spelling; "" stands for a missing value

    @classmethod
    def fit(cls, column: Column, counts: Array) -> Self:
        """Find the frequent levels, ignoring case and spacing. ``counts`` (n,) weights the rows."""
        spellings, codes = column.levels(column.kind)
        rows = np.bincount(codes, counts, len(spellings))
        totals: dict[str, float] = {}
        commonest: dict[str, str] = {}
        for number in np.lexsort((np.argsort(np.argsort(spellings)), -rows)):
            spelling = spellings[number]
            key = level_key(spelling)
            totals[key] = totals.get(key, 0) + rows[number]
            other = commonest.setdefault(key, spelling)
            if rows[number] >= MIN_LEVEL_ROWS and other.split() != spelling.split():
                warn(
                    f"Column {column.name!r} has the levels {other!r} and {spelling!r}, which are "
                    "taken as one. Spell them alike or, if they differ, rename one."
                )
        least = min(MIN_LEVEL_ROWS, max(MIN_LEVEL_SHARE * counts.sum(), 1.5))
        frequent = [key for key in totals if totals[key] >= least and len(totals) > 1]
        kept = sorted(frequent, key=lambda key: (-totals[key], key))[:MAX_LEVELS]
        return cls(column.kind, np.array([commonest[key].strip() for key in sorted(kept)], object))

    @property
    def suffixes(self) -> list[str]:
        """For each output, what is appended to the column's name."""
        return [f"={level}" if level else "_missing" for level in self.levels]

    def encode(self, column: Column) -> list[Array]:
        """Return the outputs, each (n,)."""
        if self.kind == "empty":
            return []
        spellings, codes = column.levels(self.kind)
        places = {level_key(level): place for place, level in enumerate(self.levels)}
        found = np.array([places.get(level_key(spelling), -1) for spelling in spellings])[codes]
        return [found == place for place in range(len(self.levels))]

    def is_out_of_range(self, column: Column) -> Array:
        """Return False for every row, because levels have no range."""
        return np.zeros(len(column.values), bool)


@dataclass(frozen=True)
class TableCoding:
    """The codings of all columns."""

    codings: tuple[NumberCoding | LevelCoding, ...]

    @classmethod
    def fit(cls, table: list[Column], counts: Array) -> Self:
        """Fit a coding to each column. ``counts`` (n,) says how many rows each row stands for."""
        codings: list[NumberCoding | LevelCoding] = []
        for column in [column.with_inferred_kind() for column in table]:
            if column.kind in ("text", "codes", "empty"):
                codings.append(LevelCoding.fit(column, counts))
            else:
                codings.append(NumberCoding.fit(column, counts))
        coding = cls(tuple(codings))
        if len(coding.columns) == 0:
            raise ValueError(
                f"No column can tell the rows apart (n_samples={len(counts)}): each is constant, "
                "or has no level that repeats, as ids have. Add rows or other columns."
            )
        return coding

    @property
    def columns(self) -> Array:
        """For each output, the index of its original column, (n_outputs,)."""
        return np.repeat(np.arange(len(self.codings)), [len(c.suffixes) for c in self.codings])

    def encode(self, table: list[Column]) -> Array:
        """Return the numbers, (n, n_outputs)."""
        pairs = zip(self.codings, table, strict=True)
        outputs = [output for coding, column in pairs for output in coding.encode(column)]
        return np.stack(outputs, axis=1, dtype=np.float64)

    def is_out_of_range(self, table: list[Column]) -> Array:
        """Mask the rows with a value far outside its column's range."""
        pairs = zip(self.codings, table, strict=True)
        masks = [coding.is_out_of_range(column) for coding, column in pairs]
        return np.asarray(np.any(masks, axis=0))
