"""A numeric outcome: its wild values, and the scale on which the model predicts it."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from similarity_learn._shared.arrays import Array
from similarity_learn._shared.reporting import warn

# Powers of a skewed outcome that cannot be negative. A logarithm predicted the mean worse.
POWERS = (0.5, 1.0, 0.25)
LEAST_SKEW = 1.0  # below this, the outcome is taken as it is
N_RESIDUALS = 50  # quantiles, over which the inverse of a power is averaged

# A wild outcome lies this many times farther from the median than all the others.
WILD_RATIO = 20
MIN_ROWS = 20  # among fewer, none is called wild
MAX_SLIPS = 2  # more rows than this are wild only if they hold a sentinel
SENTINEL = re.compile(r"-?(9{2,}[0-9]?|[1-9]0{5,}|8{2,})(\.9+)?|-1")


def wild_outcomes(y: Array) -> Array:
    """Mask sentinels such as -9999, one or two slips, and a total of all the other rows."""
    is_wild = np.zeros(len(y), bool)
    distinct = np.unique(y)
    if len(y) < MIN_ROWS or len(distinct) < 4:
        return is_wild
    deviations = np.abs(distinct / 2 - np.median(distinct) / 2)
    order = np.argsort(-deviations)
    for n_wild in range(min(MAX_SLIPS, len(distinct) - 3), 0, -1):
        if deviations[order[n_wild - 1]] / WILD_RATIO > deviations[order[n_wild]]:
            values = distinct[order[:n_wild]]
            is_sentinel = all(SENTINEL.fullmatch(f"{value:.15g}") for value in values)
            is_among = np.isin(y, values)
            if is_among.sum() <= MAX_SLIPS or (is_sentinel and is_among.mean() < 0.5):
                is_wild = is_among
                break
    largest = y.argmax()
    if y.min() >= 0 and abs(y.mean() * len(y) / y[largest] - 2) < 1e-3:
        is_wild[largest] = True
    if is_wild.any():
        warn(
            f"{is_wild.sum()} of the values of y, such as {y[is_wild][0]:g}, lie far beyond all "
            "others, as a sentinel or a total does. Their rows are left out of the fit."
        )
    return is_wild


def powers_to_try(y: Array) -> tuple[float, ...]:
    """Return the powers of the outcome among which a fit chooses. Copies of rows change nothing."""
    if y.min() < 0 or np.ptp(y) == 0:
        return (1.0,)
    z = (y - y.mean()) / np.ptp(y)
    return POWERS if np.mean(z**3) > LEAST_SKEW * np.mean(z**2) ** 1.5 else (1.0,)


@dataclass(frozen=True)
class OutcomeScale:
    """The model predicts (y ** power - center) / spread."""

    center: float
    spread: float
    power: float = 1.0
    least: float = -np.inf  # 0 if no training outcome was negative
    residuals: Array | None = None  # quantiles of the held-out ones, if the power is not 1

    @classmethod
    def of(cls, y: Array, power: float) -> Self:
        """Standardise a power of the outcome. Copies of rows do not change the result."""
        distinct = np.unique(y) ** power
        center = float(np.median(distinct))
        least = 0.0 if y.min() >= 0 else -np.inf
        return cls(center, float(np.abs(distinct - center).mean()), power, least)

    def standardized(self, y: Array) -> Array:
        """Return outcomes on the model's scale, (n, 1)."""
        return np.asarray((y**self.power - self.center) / (self.spread or 1))[:, None]

    def in_units(self, standardized: Array) -> Array:
        """Invert ``standardized``. That suits the ends of an interval, and not a mean."""
        powers = np.maximum(self.center + self.spread * standardized, self.least)
        return np.asarray(powers ** (1 / self.power))

    def with_residuals(self, residuals: Array, weights: Array) -> Self:
        """Note the held-out residuals, which ``expected`` needs."""
        if self.power == 1:
            return self
        shares = (np.arange(N_RESIDUALS) + 0.5) / N_RESIDUALS
        return replace(self, residuals=weighted_quantiles(residuals, weights, shares))

    def expected(self, standardized: Array) -> Array:
        """Return the mean outcome for predictions (n,), by Duan's smearing over the residuals."""
        if self.residuals is None:
            return self.in_units(standardized)
        return np.asarray(self.in_units(standardized[:, None] + self.residuals).mean(axis=1))


def weighted_quantiles(values: Array, weights: Array, shares: Array) -> Array:
    """Return, for each share, the least value up to which that share of the weight lies."""
    order = np.argsort(values, kind="stable")
    covered = np.cumsum(weights[order]) / weights.sum()
    return np.asarray(
        values[order[np.searchsorted(covered, shares - 1e-9).clip(max=len(order) - 1)]]
    )
