"""From a table's columns to numbers that are free of units, skew and gaps."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from similarity_learn._encoders.columns import Column, level_key
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.reporting import warn

SOFT_CLIP = 3.0  # standard deviations, which a z-score approaches and never passes
FENCE = 20  # interquartile ranges from the median, beyond which a value does not decide the spread
MAX_KNOTS = 1000  # at which the ranks are kept
MIN_LEVEL_ROWS = 5
MIN_LEVEL_SHARE = 0.1  # a level with this share of a tiny table counts too
MAX_LEVELS = 60
FAR_BEYOND = 0.5  # of a column's range, outside that range


@dataclass(frozen=True)
class NumberCoding:
    """The mean of a softly clipped z-score and a standardised rank; and a flag for gaps."""

    kind: str  # as in ``Column``
    order: Array | None  # the levels of an ordered category, which count as 0, 1, 2, …
    knots: Array
    ranks: Array  # standardised, at the knots
    median: float
    mean: float
    spread: float  # 0 for a constant column, which has no output
    flags_gaps: bool

    @classmethod
    def fit(cls, column: Column, counts: Array) -> Self:
        """Measure a column that has some value."""
        values = column.numbers(column.kind, column.order)
        is_known = ~np.isnan(values)
        knots, places = np.unique(values[is_known], return_inverse=True)
        shares = np.bincount(places, counts[is_known]) / counts[is_known].sum()
        ranks = np.cumsum(shares) - shares / 2
        low, median, high = np.interp([0.25, 0.5, 0.75], ranks, knots)
        is_inside = np.abs(knots - median) <= FENCE * (high - low)
        inside = shares * (is_inside if is_inside.sum() > 1 else 1)
        reach = np.abs(knots - median)[inside > 0].max() or 1.0  # keeps the squares in range
        deviations = np.where(inside > 0, knots - median, 0) / reach
        mean = np.average(deviations, weights=inside)
        spread = reach * np.sqrt(np.average((deviations - mean) ** 2, weights=inside))
        ranks = (ranks - 0.5) / (np.sqrt(shares @ (ranks - 0.5) ** 2) or 1)
        kept = np.unique(np.linspace(0, len(knots) - 1, MAX_KNOTS).round().astype(int))
        center = float(median + reach * mean)
        parts = knots[kept], ranks[kept], float(median), center, float(spread)
        return cls(column.kind, column.order, *parts, not is_known.all())

    @property
    def suffixes(self) -> list[str]:
        """What each output's name adds to its column's."""
        return [""] * (self.spread > 0) + ["_missing"] * self.flags_gaps

    def encode(self, column: Column) -> list[Array]:
        """Return the outputs, each (n,)."""
        values = column.numbers(self.kind, self.order)
        is_gap = np.isnan(values)
        outputs = []
        if self.spread > 0:
            values = np.where(is_gap, self.median, values)
            z = (values - self.mean) / self.spread
            clipped = z / np.hypot(1, z / SOFT_CLIP)
            outputs.append((clipped + np.interp(values, self.knots, self.ranks)) / 2)
        return outputs + [is_gap] * self.flags_gaps

    def is_beyond(self, column: Column) -> Array:
        """Mask the values far outside those of ``fit``. The outputs hide how far they are."""
        low, high = self.knots[[0, -1]]
        gaps = np.abs(column.numbers(self.kind, self.order) - (low + high) / 2)
        return np.asarray((gaps > (0.5 + FAR_BEYOND) * (high - low)) & (high > low))


@dataclass(frozen=True)
class LevelCoding:
    """One indicator for each frequent level. A rare or new level has none."""

    kind: str  # "text"; "codes" for a category of numbers; or "empty"
    levels: Array  # as they are mostly spelled; "" is a gap

    @classmethod
    def fit(cls, column: Column, counts: Array) -> Self:
        """Count the levels, whatever their case and spaces."""
        spellings, codes = column.levels(column.kind)
        rows = np.bincount(codes, counts, len(spellings))
        totals: dict[str, float] = {}
        usual: dict[str, str] = {}
        for number in np.lexsort((np.argsort(np.argsort(spellings)), -rows)):
            key = level_key(spelling := spellings[number])
            totals[key] = totals.get(key, 0) + rows[number]
            other = usual.setdefault(key, spelling)
            if rows[number] >= MIN_LEVEL_ROWS and other.split() != spelling.split():
                warn(
                    f"Column {column.name!r} has the levels {other!r} and {spelling!r}, which are "
                    "taken as one. Spell them alike or, if they differ, rename one."
                )
        least = min(MIN_LEVEL_ROWS, max(MIN_LEVEL_SHARE * counts.sum(), 1.5))
        frequent = [key for key in totals if totals[key] >= least and len(totals) > 1]
        kept = sorted(frequent, key=lambda key: (-totals[key], key))[:MAX_LEVELS]
        return cls(column.kind, np.array([usual[key].strip() for key in sorted(kept)], object))

    @property
    def suffixes(self) -> list[str]:
        """What each output's name adds to its column's."""
        return [f"={level}" if level else "_missing" for level in self.levels]

    def encode(self, column: Column) -> list[Array]:
        """Return the outputs, each (n,)."""
        if self.kind == "empty":
            return []
        spellings, codes = column.levels(self.kind)
        places = {level_key(level): place for place, level in enumerate(self.levels)}
        found = np.array([places.get(level_key(spelling), -1) for spelling in spellings])[codes]
        return [found == place for place in range(len(self.levels))]

    def is_beyond(self, column: Column) -> Array:
        """Levels have no range."""
        return np.zeros(len(column.values), bool)


@dataclass(frozen=True)
class TableCoding:
    """The codings of all columns."""

    codings: tuple[NumberCoding | LevelCoding, ...]

    @classmethod
    def fit(cls, table: list[Column], counts: Array) -> Self:
        """Measure each column. ``counts`` says how many rows each row stands for."""
        settled = [column.settled() for column in table]
        kinds = [
            LevelCoding if c.kind in ("text", "codes", "empty") else NumberCoding for c in settled
        ]
        coding = cls(tuple(kind.fit(c, counts) for kind, c in zip(kinds, settled, strict=True)))
        if len(coding.columns) == 0:
            raise ValueError(
                f"No column can tell the rows apart (n_samples={len(counts)}): each is constant, "
                "or has no level that repeats, as ids have. Add rows or other columns."
            )
        return coding

    @property
    def columns(self) -> Array:
        """Each output's original column, by number."""
        return np.repeat(np.arange(len(self.codings)), [len(c.suffixes) for c in self.codings])

    def encode(self, table: list[Column]) -> Array:
        """Return the numbers, (n, n_outputs)."""
        pairs = zip(self.codings, table, strict=True)
        outputs = [output for coding, column in pairs for output in coding.encode(column)]
        return np.stack(outputs, axis=1, dtype=np.float64)

    def is_beyond(self, table: list[Column]) -> Array:
        """Mask the rows with a value far outside its column's range."""
        pairs = zip(self.codings, table, strict=True)
        return np.asarray(np.any([coding.is_beyond(column) for coding, column in pairs], axis=0))
