"""Conformal intervals, whose width follows the errors of a row's similar cases."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from similarity_learn._shared.arrays import Array

# This share of the mean error is added to each expected error, so that no interval has width 0.
FLOOR_SHARE = 0.1


def local_errors(errors: Array, neighbors: Array) -> Array:
    """Return each row's expected error, (n,): the mean error of its nearest cases, (n, k)."""
    return np.asarray(errors[neighbors].mean(axis=1) + (FLOOR_SHARE * errors.mean() or 1e-12))


@dataclass(frozen=True)
class Intervals:
    """The conformal scores: held-out residuals, each divided by its row's expected error."""

    errors: Array  # (n_records,): each case's absolute leave-one-out error
    ratios: Array  # the absolute scores, ascending
    covered: Array  # the coverage that each score gives, as a bound for new rows

    @classmethod
    def of(cls, errors: Array, ratios: Array, weights: Array) -> Self:
        """Sort the scores. As usual in conformal prediction, the new row counts as one more."""
        order = np.argsort(np.abs(ratios), kind="stable")
        covered = np.cumsum(weights[order]) / (weights.sum() + min(weights.mean(), 1))
        return cls(errors, np.abs(ratios[order]), covered)

    def around(self, neighbors: Array, coverage: float) -> Array:
        """Return each row's lower and upper end, (n, 2), relative to its prediction."""
        place = np.searchsorted(self.covered, coverage - 1e-12)
        if place == len(self.ratios):
            raise ValueError(
                f"{len(self.ratios):,} held-out rows can show a coverage of at most "
                f"{np.floor(1e4 * self.covered[-1]) / 1e4:g}. Ask for less, or fit on more rows."
            )
        return np.outer(self.ratios[place] * local_errors(self.errors, neighbors), [-1, 1])
