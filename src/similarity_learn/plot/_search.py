"""A plot of the validation scores of the candidates that the search inside ``fit`` tried."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator

from similarity_learn._shared.checks import params as check
from similarity_learn.plot._common import axes_for, learner_in, series_style, styled

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Setting: TypeAlias = Literal["reg", "gamma", "n_components"]


class _Point(NamedTuple):
    """One candidate: its curve's name, its value of the plotted setting, and its result."""

    kind: str
    value: float
    score: float
    n_folds: int


@dataclass(eq=False)
class SearchDisplay:
    """The best validation score at each value of one setting, for each kind of candidate.

    A star marks the winner. A hollow marker is a candidate that was dropped after fewer folds.
    Such a candidate, or one with a larger penalty, may have a higher score than the winner.
    """

    results: dict[str, list[Any]]
    setting: Setting = "reg"

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        *,
        setting: Setting = "reg",
        ax: Axes | None = None,
        **style: object,
    ) -> Self:
        """Plot against ``"reg"``, ``"gamma"`` or ``"n_components"``. ``style`` goes to ``plot``."""
        learner = learner_in(estimator)
        results = learner.search_results_
        if setting == "n_components":  # the winner may say "auto", so fill in its fitted value
            winner = learner.chosen_params_ | {"n_components": learner.n_components_}
            params = [winner if p == learner.chosen_params_ else p for p in results["params"]]
            results = results | {"params": params}
        return cls(results, setting).plot(ax, **style)

    def _points(self) -> list[_Point]:
        """Return the candidates that have a value of the setting, the winner first."""
        setting = check.choice("setting", self.setting, ("reg", "gamma", "n_components"))
        stages = ["gamma"] if setting == "gamma" else ["final", "shortlist", "coarse"]
        columns = [self.results[name] for name in ("stage", "params", "score", "n_folds")]
        points = []
        for stage, params, score, n_folds in zip(*columns, strict=True):
            value = params.get(setting, "auto")
            if stage in stages and not check.is_auto(value):
                points.append(_Point(_curve_name(params, setting), value, score, n_folds))
        if not points:
            raise ValueError(
                f"The search did not try {setting}, or none ran. Fit with it at 'auto'."
            )
        return points

    def plot(self, ax: Axes | None = None, **style: object) -> Self:
        """Draw on one axes."""
        points = self._points()
        curves: dict[str, dict[float, _Point]] = defaultdict(dict)
        for point in points:  # they come best first
            curves[point.kind].setdefault(point.value, point)
        self.ax_ = axes_for(ax)
        self.figure_ = self.ax_.figure
        winner = points[0]
        for index, (kind, curve) in enumerate(sorted(curves.items())):
            values, scores, n_folds = np.array([curve[value][1:] for value in sorted(curve)]).T
            curve_style = styled(style, **series_style(index))
            ran_all_folds = (n_folds >= winner.n_folds).tolist()
            self.ax_.plot(values, scores, **curve_style | {"markerfacecolor": "white"})
            self.ax_.plot(values, scores, markevery=ran_all_folds, label=kind, **curve_style)
        if any(p.n_folds < winner.n_folds for curve in curves.values() for p in curve.values()):
            self.ax_.plot([], [], "o", color="0.3", mfc="white", label="Left early")
        self.ax_.plot(winner.value, winner.score, "k*", markersize=15, label="Winner")
        self.ax_.set(xlabel=self.setting, ylabel="Validation score", xscale="log")
        self.ax_.legend()
        return self


def _curve_name(params: dict[str, Any], setting: str) -> str:
    """Name the curve that a candidate belongs to."""
    if setting == "gamma":
        return str(params.get("kernel", "best blend"))
    return str(params.get("solver", "blend"))
