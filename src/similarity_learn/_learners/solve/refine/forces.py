"""IEM's results for single rows: α, the two energies, and the information forces (gradients)."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from similarity_learn._learners.solve.data.dataset import Dataset
from similarity_learn._learners.solve.graphs.edges import squared_edge_lengths
from similarity_learn._learners.solve.graphs.neighborhoods import Neighborhoods, query_neighborhoods
from similarity_learn._learners.solve.refine.energy import (
    EnergyParams,
    global_alpha,
    global_potentials,
    local_alpha,
    potential,
    pull_and_push,
)
from similarity_learn._shared.arrays import Array, Matrix
from similarity_learn._shared.nearest import MatchParams, closest, collect
from similarity_learn._shared.rows import Rows

# A query is taken to be a training row of its class if their squared distance is below this share
# of the width.
SAME_ROW_DISTANCE = 1e-8

# The training rows that have a class: their embedding (m, d), classes (m,) and weights (m,)
Gallery = tuple[Array, Array, Array]
# For each block of rows: its slice, and its weighted potentials G (block, m) to the similar and to
# the dissimilar gallery rows
Potentials = Iterable[tuple[slice, Matrix, Matrix]]


def gallery_of(Y: Array, data: Dataset) -> Gallery:
    """Return the labelled training rows, given the embedding Y of the deduplicated data."""
    distinct = data.deduplicate()
    # Deduplicating renumbers the classes, so take their codes from ``data``.
    classes = np.empty(len(distinct), np.int64)
    classes[data.inverse] = data.without_zero_weights().strata
    known = classes >= 0
    return Y[known], classes[known], distinct.sample_weight[known]


def training_energies(
    Y: Array, data: Dataset, energy: EnergyParams, seed: int
) -> tuple[Array, Array]:
    """Return α (n,), and the similar and dissimilar energy (n, 2) of Eqs. 4 and 5.

    Y is the embedding of the deduplicated data. The results are for the rows as given.
    """
    assert energy.width is not None
    distinct = data.deduplicate()
    w = distinct.sample_weight
    gallery = (Y, distinct.strata, w)
    if energy.n_neighbors is None:
        alpha, potentials = _global_terms(Y, distinct.strata, gallery, energy.width)
    else:
        neighborhoods = distinct.supervision.neighborhoods(Y, energy.n_neighbors, seed)
        alpha, potentials = _local_terms(Y, w, neighborhoods, gallery, energy.width)
    energies = np.empty((len(Y), 2))
    for block, similar, dissimilar in potentials:
        energies[block] = np.column_stack([similar.sum(axis=1), dissimilar.sum(axis=1)])
    energies /= w[distinct.strata >= 0].sum()

    as_given = np.zeros((len(data), 3))  # rows of zero weight get zeros
    as_given[data.sample_weight > 0] = np.column_stack([alpha, energies])[data.inverse]
    return as_given[:, 0].copy(), as_given[:, 1:].copy()


def information_forces(
    Y: Array, classes: Array | None, gallery: Gallery, energy: EnergyParams
) -> tuple[Array, Array]:
    """Return the gradients (n, d) of each query's two terms of Eq. 9, with the gallery fixed.

    Without ``classes``, each query takes the class of its nearest gallery row.
    """
    assert energy.width is not None
    width = energy.width
    Z, gallery_classes, gallery_weight = gallery
    squared, nearest = map(np.ravel, collect(closest(Rows(Y), Z, MatchParams(1))))
    classes = gallery_classes[nearest] if classes is None else classes
    if energy.n_neighbors is None:
        alpha, potentials = _global_terms(Y, classes, gallery, width)
    else:
        in_gallery = (squared < SAME_ROW_DISTANCE * width) & (classes == gallery_classes[nearest])
        itself = np.where(in_gallery, nearest, -1)
        neighborhoods = query_neighborhoods(
            Y, classes, Z, gallery_classes, energy.n_neighbors, itself
        )
        sample_weight = np.where(in_gallery, gallery_weight[nearest], np.median(gallery_weight))
        alpha, potentials = _local_terms(Y, sample_weight, neighborhoods, gallery, width)
    gradients = np.empty((2, *Y.shape))
    for block, *similar_and_dissimilar in potentials:
        for gradient, G in zip(gradients, similar_and_dissimilar, strict=True):
            gradient[block] = G @ Z - G.sum(axis=1)[:, None] * Y[block]
    gradients *= 2 / (width * gallery_weight.sum())
    pull, push = pull_and_push(alpha[:, None], energy.mu)
    return pull * gradients[0], -push * gradients[1]


def _global_terms(
    Y: Array, classes: Array, gallery: Gallery, width: float
) -> tuple[Array, Potentials]:
    """Return α and the potentials, with the whole gallery as neighbours."""
    return global_alpha(classes, *gallery[1:]), global_potentials(Y, classes, *gallery, width)


def _local_terms(
    Y: Array, sample_weight: Array, neighborhoods: Neighborhoods, gallery: Gallery, width: float
) -> tuple[Array, Potentials]:
    """Return α and the potentials, with each row's given neighbours."""
    Z, gallery_classes, gallery_weight = gallery
    source, target, is_similar, edge_weight = neighborhoods
    G = potential(squared_edge_lengths(Y, Z, source, target), width)
    G *= edge_weight * gallery_weight[target]
    shape = (len(Y), len(Z))
    similar = sparse.csr_array((G * is_similar, (source, target)), shape=shape)
    dissimilar = sparse.csr_array((G * ~is_similar, (source, target)), shape=shape)
    alpha = local_alpha(neighborhoods, sample_weight, gallery_classes, gallery_weight)
    return alpha, [(slice(None), similar, dissimilar)]
