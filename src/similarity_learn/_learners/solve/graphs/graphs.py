"""The intrinsic and the penalty graph (Chen et al., sections 4.2 and 4.3; Algorithm 1, steps 1-2).

**The default graph is never built.** It joins all rows of a class, and all rows of different
classes, with unit weights. Its scatter follows from class sums: see ``ClassScatters`` in
``closed_form/scatter.py``. This module serves the other settings, and labelled pairs.

A graph's weights Δ are symmetric with a zero diagonal. Δ is only ever multiplied by blocks of
features, so no graph needs an n x n array.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy import sparse

from similarity_learn._learners.solve.graphs.edges import (
    EDGE_BYTES,
    Distances,
    Edges,
    class_batches,
    edges_within,
    excluded,
    join_edges,
    nearest_edges,
)
from similarity_learn._shared.arrays import Array, Matrix, Sparse, indicator
from similarity_learn._shared.memory import blocks, working_bytes
from similarity_learn._shared.rows import Rows

DEFAULT_NEIGHBORS = 5  # the usual size of a local graph's neighbourhood; the paper fixes none
RADIUS_MARGIN = 1e-12  # joins rows at exactly the radius, whatever their rounding

# A matrix product in blocks. Each item holds row numbers, and those rows (n_rows, n_features).
ProductBlocks = Iterator[tuple[slice | Array, Array]]


@dataclass(frozen=True)
class GraphRule:
    """How one graph picks its edges (section 4.2) and weights them (section 4.3)."""

    kind: str = "global"
    n_neighbors: int | None = None
    radius: float | None = None
    weights: str | Callable[[Array], Array] = "binary"
    width: float | None = None  # the t of exp(-‖x - z‖² / t)


GraphRules = tuple[GraphRule, GraphRule]  # of the intrinsic and the penalty graph
GLOBAL_BINARY: GraphRules = (GraphRule(), GraphRule())


class Graph(Protocol):
    """A matrix of edge weights Δ (n, n) that is accessed only by multiplying with it."""

    def multiply(self, F: Rows, row_scale: Array) -> ProductBlocks:
        """Yield the rows of Δ diag(row_scale) F, block by block. Rows left out are zero."""


def _scaled_rows(F: Rows, row_scale: Array, which: slice | Array) -> Array:
    """Return the rows ``which`` of diag(row_scale) F."""
    return np.asarray(F.read(which) * row_scale[which, None])


def _weighted_sums(coefficients: Matrix, which: Array, F: Rows, row_scale: Array) -> Array:
    """Return coefficients @ (diag(row_scale) F)[which], reading F in blocks."""
    total = np.zeros((coefficients.shape[0], F.n_features))
    for part in blocks(len(which), F.row_bytes, at_least=1024):
        total += coefficients[:, part] @ _scaled_rows(F, row_scale, which[part])
    return total


@dataclass(frozen=True)
class SparseGraph:
    """A graph with few enough edges to store: a kNN graph, a small ε graph, or labelled pairs."""

    matrix: Sparse
    binary_with_loops: bool = False  # give every edge weight 1, and join each row to itself

    def multiply(self, F: Rows, row_scale: Array) -> ProductBlocks:
        """Read, for each block of rows, only the rows that it is joined to."""
        edge_bytes = 64 * self.matrix.nnz / max(len(F), 1)
        for block in blocks(len(F), max(F.row_bytes, edge_bytes), at_least=F.n_features):
            edges = self.matrix[block]
            if self.binary_with_loops:
                edges = (edges != 0) + sparse.eye_array(*edges.shape, k=block.start, format="csr")
            needed, columns = np.unique(edges.indices, return_inverse=True)
            shape = (edges.shape[0], len(needed))
            compact = sparse.csr_array((edges.data, columns, edges.indptr), shape=shape)
            yield block, _weighted_sums(compact.tocsc(), needed, F, row_scale)


@dataclass(frozen=True)
class ClassGraph:
    """The default intrinsic or penalty graph, for when the other graph is not the default."""

    classes: Array
    same: bool

    def multiply(self, F: Rows, row_scale: Array) -> ProductBlocks:
        """A row's product is the sum of its class minus itself, or the sum of all other classes."""
        known = np.flatnonzero(self.classes >= 0)
        members = indicator(self.classes[known], np.ones(len(known)), self.classes.max() + 1)
        sums = _weighted_sums(members, known, F, row_scale)
        total = sums.sum(axis=0)
        for block in blocks(len(known), F.row_bytes, at_least=F.n_features):
            rows = known[block]
            own = sums[self.classes[rows]]
            product = own - _scaled_rows(F, row_scale, rows) if self.same else total - own
            yield rows, product


@dataclass(frozen=True)
class ComplementGraph:
    """Edges of weight 1 between all pairs of rows that have no edge in ``joined``."""

    joined: Sparse

    def multiply(self, F: Rows, row_scale: Array) -> ProductBlocks:
        """A row's product is the sum of all rows, minus itself and its neighbours in ``joined``."""
        n = len(F)
        total = _weighted_sums(np.ones((1, n)), np.arange(n), F, row_scale)
        left_out = SparseGraph(self.joined, binary_with_loops=True)
        for rows, product in left_out.multiply(F, row_scale):
            yield rows, total - product


@dataclass(frozen=True)
class TiledGraph:
    """A graph with too many weighted edges to store. Each product recomputes them tile by tile."""

    distances: Distances
    classes: Array
    same: bool
    rule: GraphRule

    def tiles(self) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Yield (rows, columns, squared distances, a mask of the edges among them)."""
        radius = self.rule.radius
        max_squared = np.inf if radius is None else radius**2 * (1 + RADIUS_MARGIN)
        for batch in class_batches(self.classes, self.same):
            measure = self.distances.to(batch)
            for block in blocks(len(batch), 24 * len(batch), at_least=64):
                rows = batch[block]
                squared = measure(rows)
                joined = (squared < max_squared) & ~excluded(self.classes, rows, batch, self.same)
                yield rows, batch, squared, joined

    def multiply(self, F: Rows, row_scale: Array) -> ProductBlocks:
        """Weight each tile's edges, and multiply by them."""
        for rows, columns, squared, joined in self.tiles():
            if callable(self.rule.weights):  # the user's function sees only actual edges
                weights = np.zeros_like(squared)
                weights[joined] = edge_weights(squared[joined], self.rule)
            else:
                weights = edge_weights(squared, self.rule) * joined
            yield rows, _weighted_sums(weights, columns, F, row_scale)


def degrees(graph: Graph, sample_weight: Array) -> Array:
    """Return Δ @ sample_weight, (n,)."""
    result = np.zeros(len(sample_weight))
    for rows, product in graph.multiply(Rows(np.ones((len(result), 1))), sample_weight):
        result[rows] = product[:, 0]
    return result


def edge_weights(squared: Array, rule: GraphRule) -> Array:
    """Weight edges by their squared lengths (section 4.3)."""
    if not callable(rule.weights):
        return np.exp(squared / -rule.width) if rule.width else np.ones_like(squared)
    with np.errstate(over="ignore"):  # an overflow may be harmless; the result is checked below
        weights = np.asarray(rule.weights(squared), dtype=np.float64)
    if weights.shape != squared.shape or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(
            "A callable given as weights must map an array of squared distances to an array of "
            "the same shape with finite values that are not negative."
        )
    return weights


def _with_default_width(rule: GraphRule, total_squared: float, n_edges: int) -> GraphRule:
    """Set a Gaussian rule's width, if it has none, to the mean squared length of the edges."""
    if rule.weights != "gaussian" or rule.width is not None:
        return rule
    return replace(rule, width=total_squared / n_edges if total_squared > 0 else 1.0)


def sparse_graph(edges: Edges, n_rows: int, rule: GraphRule) -> SparseGraph:
    """Return the symmetric graph that joins two rows if an edge runs either way between them."""
    low = np.minimum(edges.source, edges.target)
    high = np.maximum(edges.source, edges.target)
    first = np.unique(low.astype(np.int64) * n_rows + high, return_index=True)[1]
    squared = edges.squared[first]
    weights = edge_weights(squared, _with_default_width(rule, squared.sum(), len(squared)))
    upper = sparse.csr_array((weights, (low[first], high[first])), shape=(n_rows, n_rows))
    return SparseGraph(upper + upper.T)


def graph_of_classes(
    classes: Array, same: bool, rule: GraphRule, distances: Callable[[], Distances]
) -> Graph:
    """Build the intrinsic (``same``) or the penalty graph of labelled rows (section 4.2).

    Of the pairs within a class, or between classes, it joins all ("global", section 4.2.1), or
    each row's nearest ("knn") or those within a radius ("epsilon", both section 4.2.2).
    ``distances`` copies the rows, so it is called only if the rule needs it.
    """
    if rule == GraphRule():
        return ClassGraph(classes, same)
    if rule.kind == "knn":
        edges = nearest_edges(distances(), classes, rule.n_neighbors or DEFAULT_NEIGHBORS, same)
        return sparse_graph(edges, len(classes), rule)
    if rule.kind == "epsilon" and rule.radius is None:
        squared = nearest_edges(distances(), classes, DEFAULT_NEIGHBORS, same).squared
        rule = replace(rule, radius=float(np.sqrt(np.median(squared))) if len(squared) else 0.0)
    graph = TiledGraph(distances(), classes, same, rule)
    if rule.kind == "global" and (rule.width or callable(rule.weights)):
        return graph
    return _list_edges_or_set_width(graph)


def _list_edges_or_set_width(graph: TiledGraph) -> Graph:
    """Return a small ε graph as a sparse graph, and any other with its Gaussian width set.

    This takes at most one pass over the tiles.
    """
    max_listed = working_bytes() // (4 * EDGE_BYTES) if graph.rule.kind == "epsilon" else -1
    if graph.rule.radius is not None:
        radius = graph.rule.radius * np.sqrt(1 + RADIUS_MARGIN)
        edges = edges_within(graph.distances, graph.classes, radius, graph.same, max_listed)
        if edges is not None:
            return sparse_graph(edges, len(graph.classes), graph.rule)
    listed = []
    total_squared = 0.0
    n_edges = 0
    for rows, columns, squared, joined in graph.tiles():
        lengths = squared[joined]
        total_squared += lengths.sum()
        n_edges += len(lengths)
        if n_edges <= max_listed:
            row, column = np.nonzero(joined)
            listed.append(Edges(rows[row], columns[column], lengths))
    if n_edges <= max_listed:
        return sparse_graph(join_edges(listed), len(graph.classes), graph.rule)
    return replace(graph, rule=_with_default_width(graph.rule, total_squared, n_edges))


def graph_of_pairs(pairs: Sparse, rule: GraphRule, distances: Callable[[], Distances]) -> Graph:
    """Use labelled pairs (n, n) as the edges, and multiply their weights by the rule's."""
    if rule == GraphRule():
        return SparseGraph(pairs)
    upper = sparse.triu(pairs, format="coo")
    by_length = sparse_graph(distances().edges(upper.row, upper.col), pairs.shape[0], rule)
    return SparseGraph(pairs.multiply(by_length.matrix).tocsr())


def require_edges(
    graph: Graph, classes: Array, same: bool, rule: GraphRule, distances: Callable[[], Distances]
) -> None:
    """Raise ValueError if the radius or the weights leave a graph without edges."""
    if rule == GraphRule() or degrees(graph, np.ones(len(classes))).any():
        return
    squared = nearest_edges(distances(), classes, 1, same).squared
    if len(squared) == 0:
        return
    name = "intrinsic" if same else "penalty"
    shortest = np.sqrt(squared.min())
    if rule.radius is not None and rule.radius < shortest:
        raise ValueError(
            f"radius={rule.radius:g} leaves the {name} graph without edges. "
            f"The smallest useful radius is {shortest * (1 + 1e-5):.6g}."
        )
    raise ValueError(
        f"Every edge of the {name} graph has weight zero. Its shortest squared length is "
        f"{squared.min():.3g}: use a larger width, leave it unset, or change the weights."
    )
