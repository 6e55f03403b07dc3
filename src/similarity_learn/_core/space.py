"""A feature space made ready for the solvers, and the solution of one choice of settings in it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from .arrays import Array, dense, descending_eigh, indicator
from .basis import Basis
from .blend import Blend, Frame
from .dataset import Dataset
from .graphs import GLOBAL_BINARY, GraphRule, GraphRules, build_graphs, require_edges, sparse_graph
from .moments import Moments, feature_scale, moments_of
from .neighbors import Points, nearest_edges, require_edge_memory
from .rows import Rows
from .scatters import ClassScatters, Features, GraphScatters, Scatters
from .solvers import SOLVERS, signs

LOCAL_ROWS = 20_000  # the blend's local scatter is estimated on at most this many
MAX_AUTO_WIDTH = 1024
MAX_AUTO_ENTRIES = 2**23  # of the components


@dataclass(frozen=True)
class Options:
    """What is never searched."""

    rules: GraphRules = GLOBAL_BINARY
    center: bool = True
    pca_components: float | None = None
    coef_reg: float = 0.0
    seed: int = 0

    def mergeable(self, data: Dataset) -> bool:
        """Whether moments alone describe the graphs."""
        return self.rules == GLOBAL_BINARY and data.links is None


class View(NamedTuple):
    """The settings that decide the feature space."""

    standardize: bool = False
    gamma: float | None = None


class Settings(NamedTuple):
    """One candidate of the search."""

    view: View
    solver: str
    reg: float
    n_components: int | None = None  # None keeps as many as the solution has, within bounds
    blend: Blend | None = None

    def as_params(self) -> dict[str, Any]:
        params = {"solver": self.solver, "reg": self.reg, "n_components": self.n_components}
        params |= {name: value for name, value in self.view._asdict().items() if value is not None}
        return params if self.blend is None else params | {"blend": self.blend._asdict()}


class Solution(NamedTuple):
    eigenvalues: Array
    vectors: Array  # rank x d, in the coordinates of the basis
    settings: Settings  # with nothing left open


class FeatureMap(Protocol):
    """What the search needs of a way to make features."""

    @property
    def options(self) -> Options: ...

    def fold_spaces(
        self, train: Dataset, probe: Rows, views: list[View]
    ) -> Iterator[tuple[View, Space, Array]]:
        """Yield each view's space, fitted on ``train``, and the coordinates of ``probe``."""


def scale_of(data: Dataset, standardize: bool) -> Array | None:
    """Return the factors for the columns, or None to leave them as given."""
    if not standardize:
        return None
    return feature_scale(moments_of(data.rows, data.classes, data.weights, diagonal=True))


@dataclass(frozen=True)
class Space:
    """A PCA basis of some inputs, and the graphs' scatters in it."""

    data: Dataset  # all the rows, or a sample of them if the moments came from a stream
    options: Options
    scale: Array | None
    basis: Basis
    features: Features  # of the rows of ``data``
    scatters: Scatters
    moments: Moments | None

    @classmethod
    def from_moments(
        cls, data: Dataset, options: Options, scale: Array | None,
        basis: Basis, inputs: Rows, moments: Moments,
    ) -> Space:  # fmt: skip
        basis = basis.capped(options.pca_components)
        centered = inputs.mapped(lambda block: dense(block) - basis.mean, inputs.width)
        features = Features(centered, basis.axes)
        if options.mergeable(data):
            scatters: Scatters = ClassScatters.from_moments(moments, basis, options.center)
        else:
            scatters = _graph_scatters(data, options, scale, features)
        return cls(data, options, scale, basis, features, scatters, moments)

    @classmethod
    def from_scores(
        cls, data: Dataset, options: Options, scale: Array | None, basis: Basis, scores: Array
    ) -> Space:
        basis = basis.capped(options.pca_components)
        scores = scores[:, : basis.rank]
        features = Features(Rows(scores), None)
        if options.mergeable(data):
            scatters: Scatters = _class_scatters(data, basis, scores, options.center)
        else:
            scatters = _graph_scatters(data, options, scale, features)
        return cls(data, options, scale, basis, features, scatters, None)

    def labelled_moments(self) -> Moments | None:
        """Return the moments, with the classes under the codes that they first had."""
        if self.moments is None or self.data.origins is None:
            return self.moments
        return replace(self.moments, labels=self.data.origins[self.moments.labels])

    def scores(self, dtype: type = np.float64) -> Array:
        """Return the coordinates of the rows of ``data``."""
        rows, axes = self.features.rows, self.features.axes
        return (rows if axes is None else rows.mapped(lambda F: F @ axes, axes.shape[1])).collect(
            dtype
        )

    def variance(self, vectors: Array) -> float:
        """Return the mean squared norm of the rows under columns of coordinates."""
        return float(self.basis.variances @ (vectors**2).sum(axis=1) / self.basis.weight)

    def vectors_of(self, components: Array, inputs: Rows) -> Array:
        """Return the columns of coordinates that map the rows' inputs as ``components`` do."""
        basis = self.basis
        if self.moments is None:
            mapped = inputs.mapped(lambda F: (F - basis.mean) @ components.T, len(components))
            products = self.scores().T @ (self.data.weights[:, None] * mapped.collect())
        else:
            products = basis.axes.T @ (self.moments.scatter @ components.T)
        return np.asarray(products / basis.variances[:, None])

    def frame(self, n_neighbors: int | None) -> Frame:
        """Factorise for the blends that whiten along the intrinsic graph, or a local one."""
        if n_neighbors is None:
            return Frame.of(self.basis, self.scatters)
        data, rows = self.data, self.features.rows
        if not data.ordered:  # then the features are a lazy view of the same source
            data = data.canonical()
            rows = replace(rows, index=data.rows.index)
        chosen = data.sample(LOCAL_ROWS, self.options.seed)
        chosen = chosen[np.argsort(data.classes[chosen], kind="stable")]
        data = data.take(chosen)
        require_edge_memory(data.classes, n_neighbors, same=True)
        points = Points(data.rows.scaled(self.scale), data.precomputed)
        edges = nearest_edges(points, data.classes, n_neighbors, same=True)
        del points
        graph = sparse_graph(edges, len(data), GraphRule())
        local = Features(rows.take(chosen).cached(), self.features.axes).within(graph, data.weights)
        return Frame.of(self.basis, self.scatters, local * self.basis.weight / data.weights.sum())

    def solve_paper(self, solver: str, reg: float, count: int) -> tuple[Array, Array]:
        """Return the eigenvalues and directions of Algorithm 1 or of Eq. 43."""
        basis, numerator, rotation = self.basis, self.scatters.numerator, None
        denominator = basis.variances + reg * basis.mean_variance
        if self.options.coef_reg and self.moments is None:  # Eq. 41: |α|² = Σ w_k² / λ_k
            denominator = denominator + self.options.coef_reg / basis.variances
        elif self.options.coef_reg:  # over landmarks, |α|² is not diagonal in the basis
            penalty = self.options.coef_reg * (basis.axes.T @ basis.axes)
            denominator, rotation = descending_eigh(np.diag(denominator) + penalty)
            numerator = numerator.rotated(rotation)
        ratios, vectors = SOLVERS[solver](numerator, denominator, count)
        if solver == "ratio_trace":
            vectors = vectors * np.sqrt(basis.weight)
        return ratios - 1, vectors if rotation is None else rotation @ vectors

    def solve(self, settings: Settings, flexible: bool = False) -> Solution:
        """Solve for the settings. If ``flexible``, a blend that is too narrow is widened."""
        if isinstance(self.scatters, GraphScatters):
            graphs = self.scatters.intrinsic, self.scatters.penalty
            require_edges(graphs, self.data, self.options.rules, self.scale)
        width, blend, rank = settings.n_components, settings.blend, self.basis.rank
        if width is not None and width > rank:
            raise too_wide(width, rank, "the rank of the features after PCA")
        if blend is None:
            values, vectors = self.solve_paper(settings.solver, settings.reg, width or rank)
            return Solution(values, vectors, settings._replace(n_components=len(values)))
        frame = self.frame(blend.n_neighbors)
        terms = frame.terms(settings.reg)
        separating = len(terms.shares)
        if not blend.full_rank and separating < (width or min(2 if flexible else 1, rank)):
            if not flexible and separating == 0:
                raise ValueError(
                    "No direction parts the classes, so the discriminant alone is empty. Give "
                    "blend a whitened or identity share, or leave blend='auto'."
                )
            if not flexible:
                reason = "the rank of the discriminant alone, without a whitened or identity share"
                raise too_wide(width or 1, separating, reason)
            blend = blend._replace(whitened=0.1)
        values, vectors = frame.solve(terms, blend)
        if width is None:
            bound = min(MAX_AUTO_WIDTH, MAX_AUTO_ENTRIES // len(self.basis.mean))
            width = min(len(values), max(bound, separating, 2))
        resolved = settings._replace(n_components=width, blend=blend)
        return Solution(values[:width], vectors[:, :width], resolved)

    def components(self, vectors: Array) -> Array:
        """Turn columns of coordinates into rows over the inputs, with fixed signs."""
        components = np.ascontiguousarray(self.basis.directions(vectors).T)
        components *= signs(components)[:, None]
        return components


def too_wide(width: int, limit: int, reason: str) -> ValueError:
    return ValueError(
        f"n_components={width} is too many: the largest possible here is {limit}, {reason}. "
        f"Ask for at most {limit}, or leave n_components='auto'."
    )


def _class_scatters(data: Dataset, basis: Basis, scores: Array, center: bool) -> ClassScatters:
    members = indicator(data.classes, data.weights, data.n_classes)
    weights = members.sum(axis=1)
    means = (members @ scores)[weights > 0] / weights[weights > 0, None]
    unknown, rest = data.classes < 0, None
    if unknown.any():
        rest = (scores[unknown].T * data.weights[unknown]) @ scores[unknown]
    return ClassScatters(
        basis.variances, weights[weights > 0], means, rest, center and rest is None
    )


def _graph_scatters(
    data: Dataset, options: Options, scale: Array | None, features: Features
) -> GraphScatters:
    cached = replace(features, rows=features.rows.cached())
    return GraphScatters(cached, *build_graphs(data, options.rules, scale), data.weights)
