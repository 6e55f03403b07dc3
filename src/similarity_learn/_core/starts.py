"""Where IEM's optimiser starts, and how firmly it is tethered there."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .arrays import Array
from .folds import Fold
from .optimizer import Objective, Outcome, Schedule, maximise
from .race import Result, race
from .search import score_embedding
from .space import FeatureMap, Settings, Space

MAX_AUTO_COLUMNS = 256
SPARE_COLUMNS = 48  # that "auto" gives a start without labels, beyond the classes
SINGLE_PRECISION_ENTRIES = 2_000_000
# The first is the choice where nothing is validated. The second all but keeps the start, which
# suits few rows of many features.
TETHERS = (0.1, 10.0)


class Start(NamedTuple):
    """Columns of coordinates in a space."""

    space: Space
    anchor: Array  # of the tether
    resume: Array  # the anchor too, unless an earlier fit is continued
    width: float  # of the potential, unless the user sets one

    @classmethod
    def at(cls, space: Space, vectors: Array, rescale: bool = True) -> Start:
        """Start at the vectors; with ``rescale``, scaled to a total variance of one."""
        variance, d = space.variance(vectors), vectors.shape[1]
        if not variance > 0:
            raise ValueError("init maps every row to one point. Give components that are not zero.")
        if rescale:
            vectors, variance = vectors / np.sqrt(variance), 1.0
        return cls(space, vectors, vectors, variance * 0.75 * d / (d + 4))

    def settle(self, objective: Objective, tether: float) -> Objective:
        """Fill in the width and the tether where the user left them open."""
        tether = tether if objective.tether is None else objective.tether
        return replace(objective, width=objective.width or self.width, tether=tether)

    def optimise(self, objective: Objective, schedule: Schedule) -> tuple[Outcome, Array]:
        """Return the outcome, and its embedding of the space's rows."""
        basis, data = self.space.basis, self.space.data
        large = len(data) * basis.rank > SINGLE_PRECISION_ENTRIES
        scores = self.space.scores(np.float32 if large else np.float64)
        outcome = maximise(scores, basis, data, self.anchor, self.resume, objective, schedule)
        return outcome, (scores @ outcome.vectors.astype(scores.dtype)).astype(np.float64)


def unlabelled_columns(space: Space) -> int:
    """Return how many columns "auto" gives a kernel-PCA or a random start."""
    return min(space.data.n_present + SPARE_COLUMNS, MAX_AUTO_COLUMNS, space.basis.rank)


def race_tethers(
    features: FeatureMap, folds: list[Fold], settings: Settings, objective: Objective,
    schedule: Schedule,
) -> list[Result[float]]:  # fmt: skip
    """Optimise the discriminant start on each fold under each tether; best first."""

    def evaluate(fold: Fold, tethers: list[float]) -> dict[float, float]:
        scores = {}
        for _, space, probe in features.fold_spaces(fold.train, fold.probe, [settings.view]):
            whole = space.solve(settings._replace(n_components=None), flexible=True).vectors
            start = Start.at(space, whole[:, : settings.n_components])
            for tether in tethers:
                outcome, _ = start.optimise(start.settle(objective, tether), schedule)
                scores[tether] = score_embedding(fold.judge, probe @ outcome.vectors)
        return scores

    return race(TETHERS, folds, evaluate, family=float)
