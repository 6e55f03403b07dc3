"""Plots in the style of scikit-learn's displays. They need the extra ``plot``.

Each display has ``from_estimator``, which computes and draws, and ``plot``, which draws again.
Both take ``ax=`` and return the display, with the attributes ``ax_`` and ``figure_``.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ._learners.base import BaseLearner
from ._typing import Labels, MatrixLike
from ._utils.arrays import Array
from ._utils.optional import require
from ._validation import params as check
from ._validation.labels import encode_labels
from ._validation.pairs import check_pair_labels, check_vector_pairs
from ._verifier import PairVerifier
from ._wrappers import apply_steps, last_learner, steps_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Setting: TypeAlias = Literal["reg", "gamma", "n_components"]

__all__ = ["EmbeddingDisplay", "MetricDisplay", "SearchDisplay", "SimilarityDisplay"]

# Okabe and Ito's colours, which colour-blind readers can tell apart; shapes differ as well.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
MARKERS = "os^vDP*X<>"
MAX_LEGEND = 20
MAX_ARROWS = 150
MIN_RANGE = 1e-3  # of a histogram of similarities, which may all be equal


def _axes(ax: Axes | Sequence[Axes] | Array | None, count: int = 1) -> Any:
    """Return the given axes, or new ones side by side."""
    if ax is None:
        pyplot = require("matplotlib.pyplot", "plot")
        size = (6.4, 4.8) if count == 1 else (4.4 * count, 4)
        return pyplot.subplots(1, count, figsize=size, layout="constrained")[1]
    if np.size(axes := np.array(ax, dtype=object)) != count:
        raise ValueError(f"This plot needs {count} axes in ax; got {axes.size}.")
    return ax if count == 1 else axes.ravel()


def _require_learner(estimator: object) -> None:
    if not isinstance(estimator, BaseLearner):
        raise TypeError(
            "This plot needs a learner. From a pipeline, pass its step, such as model[0]."
        )
    check_is_fitted(estimator)


def _style(index: int) -> dict[str, str]:
    return {"color": COLORS[index % len(COLORS)], "marker": MARKERS[index % len(MARKERS)]}


@dataclass(eq=False)
class EmbeddingDisplay:
    """The first two columns of an embedding, by class, with information forces as an option."""

    embedding: Array
    labels: Labels
    forces: Array | None = None
    unknown_label: Hashable = None

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: Labels,
        *,
        forces: bool = False,
        ax: Axes | None = None,
    ) -> Self:
        """Plot the rows X as a fitted learner maps them.

        With ``forces``, arrows show the direction of an ``IEMMetricLearner``'s net force on up to
        150 rows.
        """
        steps = steps_of(estimator)
        if forces and not hasattr(steps[-1], "forces"):
            raise TypeError("Only IEMMetricLearner has forces. Leave forces=False.")
        inputs = apply_steps(steps[:-1], X)
        embedding = np.asarray(apply_steps(steps[-1:], inputs))
        net = np.add(*steps[-1].forces(inputs, y)) if forces else None
        unknown_label = getattr(last_learner(steps), "unknown_label", None)
        return cls(embedding, y, net, unknown_label).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on one axes."""
        if self.embedding.shape[1] < 2:
            raise ValueError("The embedding has one column. Fit with n_components=2.")
        names, codes = encode_labels(self.labels, len(self.embedding), self.unknown_label)
        self.ax_ = _axes(ax)
        self.figure_ = self.ax_.figure
        points = self.embedding[:, :2]
        look = {"s": 14, "alpha": 0.7, "lw": 0}
        groups = [
            self.ax_.scatter(*points[codes == code].T, label=str(name), **look, **_style(code))
            for code, name in enumerate(names)
        ]
        if (codes < 0).any():
            unknown = points[codes < 0].T
            groups.append(self.ax_.scatter(*unknown, label="Unknown", c="0.7", zorder=0, **look))
        if self.forces is not None:
            lengths = np.linalg.norm(self.forces[:, :2], axis=1)
            shown = np.flatnonzero(lengths > 0)[:: 1 + (len(points) - 1) // MAX_ARROWS]
            arrows = self.forces[shown, :2] / lengths[shown, None]
            self.ax_.quiver(
                *points[shown].T, *arrows.T, angles="xy", scale=28, width=0.003, color="0.2"
            )
        self.ax_.set(xlabel="Component 1", ylabel="Component 2")
        self.ax_.set_aspect("equal", adjustable="datalim")
        if len(names) <= MAX_LEGEND:
            box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.8, "lw": 0}
            for code, name in enumerate(names):
                center = np.median(points[codes == code], axis=0)
                self.ax_.text(*center, str(name), ha="center", bbox=box, parse_math=False)
            place = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
            legend = self.ax_.legend(
                groups, [""] * len(groups), title="Class", markerscale=2, **place
            )
            # Given to legend(), "$" would start a formula and a leading "_" would hide the entry.
            for text, group in zip(legend.get_texts(), groups, strict=True):
                text.set(text=group.get_label(), parse_math=False)
        return self


@dataclass(eq=False)
class MetricDisplay:
    """M and its spectrum, and the leading components as images if the inputs are pixels."""

    M: Array
    components: Array
    image_shape: tuple[int, int] | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseLearner,
        *,
        image_shape: tuple[int, int] | None = None,
        ax: Sequence[Axes] | Array | None = None,
    ) -> Self:
        """Plot a fitted learner's matrix; ``image_shape`` adds up to nine components."""
        _require_learner(estimator)
        return cls(estimator.M_, estimator.components_, image_shape).plot(ax)

    def plot(self, ax: Sequence[Axes] | Array | None = None) -> Self:
        """Draw on two axes, or on three with an ``image_shape``."""
        if self.image_shape is not None and np.prod(self.image_shape) != len(self.M):
            raise ValueError(f"image_shape={self.image_shape} must have {len(self.M)} pixels.")
        self.ax_ = _axes(ax, 2 if self.image_shape is None else 3)
        self.figure_ = self.ax_[0].figure
        reach = np.quantile(np.abs(self.M), 0.995) or np.abs(self.M).max()
        image = self.ax_[0].imshow(self.M, cmap="RdBu_r", vmin=-reach, vmax=reach)
        self.ax_[0].set(title="M", xlabel="Input", ylabel="Input")
        self.figure_.colorbar(image, ax=self.ax_[0], shrink=0.8, extend="both")
        spectrum = np.linalg.svd(self.components, compute_uv=False) ** 2
        self.ax_[1].semilogy(1 + np.arange(len(spectrum)), spectrum, ".-", color=COLORS[0])
        self.ax_[1].set(title="Spectrum of M", xlabel="Rank", ylabel="Eigenvalue")
        if self.image_shape is not None:
            self.ax_[2].imshow(
                _mosaic(self.components[:9], *self.image_shape), cmap="RdBu_r", vmin=-1, vmax=1
            )
            self.ax_[2].set(
                title="Leading components, row by row", facecolor="0.4", xticks=[], yticks=[]
            )
        return self


def _mosaic(components: Array, height: int, width: int) -> Array:
    tiles = np.full((3 * -(-len(components) // 3), height + 1, width + 1), np.nan)
    scaled = components / np.abs(components).max(axis=1, keepdims=True)
    tiles[: len(components), :-1, :-1] = scaled.reshape(-1, height, width)
    return np.block([list(row) for row in tiles.reshape(-1, 3, height + 1, width + 1)])[:-1, :-1]


@dataclass(eq=False)
class SimilarityDisplay:
    """Histograms of the similarities of same and of different pairs, and the threshold."""

    similarities: Array
    same: Array
    threshold: float | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: PairVerifier | BaseLearner,
        X: ArrayLike,
        y: ArrayLike,
        *,
        ax: Axes | None = None,
    ) -> Self:
        """Plot labelled pairs under a ``PairVerifier``, or pairs of vectors under a learner."""
        if isinstance(estimator, PairVerifier):
            threshold = estimator.threshold_
            scores = estimator.decision_function(X) + threshold
        else:
            threshold = None
            scores = estimator.pair_similarity(*check_vector_pairs(X).swapaxes(0, 1))
        return cls(scores, check_pair_labels(y, len(scores)), threshold).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on one axes."""
        self.ax_ = _axes(ax)
        self.figure_ = self.ax_.figure
        low, high = float(np.min(self.similarities)), float(np.max(self.similarities))
        margin = max(MIN_RANGE - (high - low), 0) / 2
        bins = np.linspace(low - margin, high + margin, 41)
        for kind, name, hatch in ((True, "Same", None), (False, "Different", "//")):
            look = {
                "color": COLORS[not kind],
                "hatch": hatch,
                "alpha": 0.6,
                "histtype": "stepfilled",
            }
            self.ax_.hist(self.similarities[self.same == kind], bins, label=name, **look)
        if self.threshold is not None:
            self.ax_.axvline(
                self.threshold, color="k", ls="--", label=f"Threshold {self.threshold:.2f}"
            )
        self.ax_.set(xlabel="Similarity", ylabel="Pairs")
        self.ax_.legend()
        return self


@dataclass(eq=False)
class SearchDisplay:
    """The best validation score at each value of one setting, for each kind of candidate.

    A hollow marker is a candidate that left the race early: its score rests on fewer folds.
    """

    results: dict[str, list[Any]]
    setting: Setting = "reg"

    @classmethod
    def from_estimator(
        cls, estimator: BaseLearner, *, setting: Setting = "reg", ax: Axes | None = None
    ) -> Self:
        """Plot a learner's search against ``"reg"``, ``"gamma"`` or ``"n_components"``."""
        _require_learner(estimator)
        return cls(estimator.search_results_, setting).plot(ax)

    def _curves(self) -> dict[str, dict[float, tuple[int, float]]]:
        setting = check.choice("setting", self.setting, ("reg", "gamma", "n_components"))
        stages = ["gamma"] if setting == "gamma" else ["final", "shortlist"]
        curves: dict[str, dict[float, tuple[int, float]]] = defaultdict(dict)
        columns: Sequence[list[Any]] = [
            self.results[c] for c in ("stage", "params", "n_folds", "score")
        ]
        for name, params, n_folds, score in zip(*columns, strict=True):
            if name in stages and not check.is_auto(value := params.get(setting, "auto")):
                kind = params.get("solver", "start") + ", standardised" * bool(
                    params["standardize"]
                )
                curves[kind].setdefault(value, (n_folds, score))  # the table is best first
        if not curves:
            raise ValueError(f"The search did not try {setting}. Fit with it at 'auto'.")
        return curves

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on one axes."""
        curves = self._curves()
        self.ax_ = _axes(ax)
        self.figure_ = self.ax_.figure
        most = max(n_folds for curve in curves.values() for n_folds, _ in curve.values())
        for index, (kind, curve) in enumerate(sorted(curves.items())):
            values, n_folds, scores = np.array([(v, *curve[v]) for v in sorted(curve)]).T
            self.ax_.plot(values, scores, label=kind, mfc="white", **_style(index))
            self.ax_.plot(values[n_folds == most], scores[n_folds == most], ls="", **_style(index))
        self.ax_.set(xlabel=self.setting, ylabel="Validation score", xscale="log")
        self.ax_.legend(title="Hollow: scored on fewer folds")
        return self
