"""The intrinsic and penalty graphs (Chen et al., sections 4.2 and 4.3).

A graph is symmetric, has a zero diagonal, and is only ever multiplied by blocks of features,
so that none needs an n x n array.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy import sparse

from .arrays import Array, Matrix, indicator
from .dataset import Dataset
from .memory import blocks, working_bytes
from .neighbors import EDGE_BYTES, Edges, Points, class_tiles, join_edges, nearest_edges
from .rows import Rows

DEFAULT_NEIGHBORS = 5

Products = Iterator[tuple[slice | Array, Array]]


@dataclass(frozen=True)
class GraphRule:
    """How one graph picks and weights its edges."""

    kind: str = "global"
    n_neighbors: int | None = None
    radius: float | None = None
    weights: str | Callable[[Array], Array] = "binary"
    width: float | None = None


GraphRules = tuple[GraphRule, GraphRule]
GLOBAL_BINARY: GraphRules = (GraphRule(), GraphRule())


class Graph(Protocol):
    def multiply(self, features: Rows, scale: Array) -> Products:
        """Yield rows, and those rows of Δ diag(scale) F. Rows left out are zero."""


def _scaled(features: Rows, scale: Array, which: slice | Array) -> Array:
    return np.asarray(features.read(which) * scale[which, None])


def _combine(weights: Matrix, columns: Array, features: Rows, scale: Array) -> Array:
    """Return weights @ (scale * features)[columns], reading the features in blocks."""
    total = np.zeros((weights.shape[0], features.width))
    for part in blocks(len(columns), features.row_bytes, at_least=1024):
        total += weights[:, part] @ _scaled(features, scale, columns[part])
    return total


@dataclass(frozen=True)
class SparseGraph:
    matrix: Matrix

    def multiply(self, features: Rows, scale: Array) -> Products:
        for block in features.blocks(at_least=features.width):
            edges = self.matrix[block]
            needed, columns = np.unique(edges.indices, return_inverse=True)
            shape = (edges.shape[0], len(needed))
            compact = sparse.csr_array((edges.data, columns, edges.indptr), shape=shape)
            yield block, _combine(compact.tocsc(), needed, features, scale)


@dataclass(frozen=True)
class ClassGraph:
    """Unit edges between all rows of the same class, or of different classes."""

    classes: Array
    same: bool

    def multiply(self, features: Rows, scale: Array) -> Products:
        known = np.flatnonzero(self.classes >= 0)
        members = indicator(self.classes[known], np.ones(len(known)), self.classes.max() + 1)
        sums = _combine(members, known, features, scale)
        total = sums.sum(axis=0)
        for block in blocks(len(known), features.row_bytes, at_least=features.width):
            rows = known[block]
            own = sums[self.classes[rows]]
            yield rows, own - _scaled(features, scale, rows) if self.same else total - own


@dataclass(frozen=True)
class ComplementGraph:
    """Unit edges between all rows that ``linked`` does not join."""

    linked: Matrix

    def multiply(self, features: Rows, scale: Array) -> Products:
        n = len(features)
        total = _combine(np.ones((1, n)), np.arange(n), features, scale)
        closed = SparseGraph((self.linked != 0) + sparse.eye_array(n, format="csr"))
        for rows, product in closed.multiply(features, scale):
            yield rows, total - product


@dataclass(frozen=True)
class TiledGraph:
    """Too many weighted edges to store: they are computed anew, tile by tile."""

    points: Points
    classes: Array
    same: bool
    rule: GraphRule

    def tiles(self) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Yield (rows, columns, squared distances, where the edges are)."""
        reach = np.inf if self.rule.radius is None else self.rule.radius**2 * (1 + 1e-12)
        for rows, columns, squared in class_tiles(self.points, self.classes, self.same):
            yield rows, columns, squared, squared < reach

    def multiply(self, features: Rows, scale: Array) -> Products:
        for rows, columns, squared, joined in self.tiles():
            if callable(self.rule.weights):  # it is shown the edges only
                weights = np.zeros_like(squared)
                weights[joined] = edge_weights(squared[joined], self.rule)
            else:
                weights = edge_weights(squared, self.rule) * joined
            yield rows, _combine(weights, columns, features, scale)


def degrees(graph: Graph, weights: Array) -> Array:
    """Return Δ @ weights."""
    result = np.zeros(len(weights))
    for rows, product in graph.multiply(Rows(np.ones((len(weights), 1))), weights):
        result[rows] = product[:, 0]
    return result


def edge_weights(squared: Array, rule: GraphRule) -> Array:
    """Weight edges by their squared lengths."""
    if not callable(rule.weights):
        return np.exp(squared / -rule.width) if rule.width else np.ones_like(squared)
    weights = np.asarray(rule.weights(squared), dtype=np.float64)
    if weights.shape != squared.shape or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(
            "A callable given as weights must map an array of squared distances to an array of "
            "the same shape with finite values that are not negative."
        )
    return weights


def _with_width(rule: GraphRule, total: float, count: int) -> GraphRule:
    """Give a Gaussian without a width the mean squared length of its edges."""
    if rule.weights != "gaussian" or rule.width is not None:
        return rule
    return replace(rule, width=total / count if total > 0 else 1.0)


def sparse_graph(edges: Edges, n: int, rule: GraphRule) -> SparseGraph:
    """Join two rows if either chose the other."""
    low, high = np.minimum(edges.source, edges.target), np.maximum(edges.source, edges.target)
    first = np.unique(low.astype(np.int64) * n + high, return_index=True)[1]
    squared = edges.squared[first]
    weights = edge_weights(squared, _with_width(rule, squared.sum(), len(squared)))
    upper = sparse.csr_array((weights, (low[first], high[first])), shape=(n, n))
    return SparseGraph(upper + upper.T)


def _distance_graph(points: Points, classes: Array, same: bool, rule: GraphRule) -> Graph:
    """Build a graph that depends on distances, as a sparse matrix where that is small."""
    if rule.kind == "knn":
        edges = nearest_edges(points, classes, rule.n_neighbors or DEFAULT_NEIGHBORS, same)
        return sparse_graph(edges, len(classes), rule)
    if rule.kind == "epsilon" and rule.radius is None:
        squared = nearest_edges(points, classes, DEFAULT_NEIGHBORS, same).squared
        rule = replace(rule, radius=float(np.sqrt(np.median(squared))) if len(squared) else 0.0)
    graph = TiledGraph(points, classes, same, rule)
    if rule.kind == "global" and (rule.width or callable(rule.weights)):
        return graph
    room = working_bytes() // (4 * EDGE_BYTES) if rule.kind == "epsilon" else -1
    parts, total, count = [], 0.0, 0
    for rows, columns, squared, joined in graph.tiles():
        lengths = squared[joined]
        total, count = total + lengths.sum(), count + len(lengths)
        if count <= room:
            row, column = np.nonzero(joined)
            parts.append(Edges(rows[row], columns[column], lengths))
    if count <= room:
        return sparse_graph(join_edges(parts), len(classes), rule)
    return replace(graph, rule=_with_width(rule, total, count))


def _reweighted(links: Matrix, points: Points, rule: GraphRule) -> Matrix:
    upper = sparse.triu(links, format="coo")
    by_length = sparse_graph(points.edges(upper.row, upper.col), links.shape[0], rule)
    return links.multiply(by_length.matrix).tocsr()


def build_graphs(data: Dataset, rules: GraphRules, scale: Array | None) -> tuple[Graph, Graph]:
    """Return the intrinsic and the penalty graph. Distances use the columns times ``scale``."""
    points = None if rules == GLOBAL_BINARY else Points(data.rows.scaled(scale), data.precomputed)

    def from_labels(rule: GraphRule, same: bool) -> Graph:
        if points is None or rule == GraphRule():
            return ClassGraph(data.classes, same)
        return _distance_graph(points, data.classes, same, rule)

    def from_links(rule: GraphRule, links: Matrix) -> Graph:
        if points is None or rule == GraphRule():
            return SparseGraph(links)
        return SparseGraph(_reweighted(links, points, rule))

    if data.links is None:
        return from_labels(rules[0], True), from_labels(rules[1], False)
    intrinsic = from_links(rules[0], data.links.similar)
    if data.links.dissimilar.nnz == 0:
        return intrinsic, ComplementGraph(data.links.similar)
    return intrinsic, from_links(rules[1], data.links.dissimilar)


def require_edges(
    graphs: tuple[Graph, Graph], data: Dataset, rules: GraphRules, scale: Array | None
) -> None:
    """Refuse a radius or a width that leaves a graph empty."""
    # Under one rule for both graphs, an empty penalty graph only means well-separated classes.
    checked = 1 if rules[0] == rules[1] else 2
    for graph, rule, same in list(zip(graphs, rules, (True, False), strict=True))[:checked]:
        if rule == GraphRule() or degrees(graph, np.ones(len(data))).any():
            continue
        points = Points(data.rows.scaled(scale), data.precomputed)
        squared = nearest_edges(points, data.classes, 1, same).squared
        if len(squared) == 0:
            continue
        name, shortest = "intrinsic" if same else "penalty", np.sqrt(squared.min())
        if rule.radius is not None and rule.radius < shortest:
            raise ValueError(
                f"radius={rule.radius:g} leaves the {name} graph without edges. "
                f"The smallest useful radius is {shortest * (1 + 1e-5):.6g}."
            )
        raise ValueError(
            f"Every edge of the {name} graph has weight zero. Its shortest squared length is "
            f"{squared.min():.3g}: use a larger width, leave it unset, or change the weights."
        )
