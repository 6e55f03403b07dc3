"""Conformal intervals, whose width follows the errors of a row's similar cases."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from similarity_learn._shared.arrays import Array

FLOOR_SHARE = 0.1  # of the mean error, added to each, so that no interval shrinks to nothing


def local_errors(errors: Array, near: Array) -> Array:
    """Return each row's expected error, from the numbers (n, k) of its similar cases."""
    return np.asarray(errors[near].mean(axis=1) + (FLOOR_SHARE * errors.mean() or 1e-12))


@dataclass(frozen=True)
class Intervals:
    """Held-out residuals, in units of their rows' expected errors."""

    errors: Array  # of each case, when it was left out
    ratios: Array  # absolute, and ascending
    covered: Array  # the share of new rows that each ratio covers

    @classmethod
    def of(cls, errors: Array, ratios: Array, weights: Array) -> Self:
        """The row to come counts as one more, beyond all of these."""
        order = np.argsort(np.abs(ratios), kind="stable")
        covered = np.cumsum(weights[order]) / (weights.sum() + min(weights.mean(), 1))
        return cls(errors, np.abs(ratios[order]), covered)

    def around(self, near: Array, coverage: float) -> Array:
        """Return the ends (n, 2) of each row's interval, less its prediction."""
        place = np.searchsorted(self.covered, coverage - 1e-12)
        if place == len(self.ratios):
            raise ValueError(
                f"{len(self.ratios):,} held-out rows can show a coverage of at most "
                f"{np.floor(1e4 * self.covered[-1]) / 1e4:g}. Ask for less, or fit on more rows."
            )
        return np.outer(self.ratios[place] * local_errors(self.errors, near), [-1, 1])
