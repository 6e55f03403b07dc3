"""What can be said without verdicts about a collection in which duplicates may be rare.

Let R(t) be the held-out recall at the cut t, and N(t) the number of pairs that the collection has
within its clusters there. If it has T true pairs, about T R(t) of them are among those. So T is at
most the least N(t) / R(t). That bounds the precision and the F1 score at every cut.
"""

from typing import NamedTuple

import numpy as np

from similarity_learn._clustering.cuts import Cut
from similarity_learn._clustering.dendrogram import Dendrogram
from similarity_learn._clustering.tradeoff import Tradeoff

LEAST_RECALL = 0.2  # a lower one is too noisy to divide by
# A cluster with this share of all pairs is no accident, but one large identity. It counts as right.
LARGE_SHARE = 0.1
# The cut is raised only if its bound on F1 is below this share of a higher cut's.
CLEAR_GAIN = 0.9
# A precision is refused if its bound is below this share of it. On collections like those of fit,
# the bound's noise reached a quarter. A much larger collection has more false pairs for each true
# one, so there a smaller shortfall is believed.
SHORTFALL, SHORTFALL_IF_LARGER = 0.75, 0.9
MUCH_LARGER = 3


class Bound(NamedTuple):
    """What the bound shows of the cut that carries over from ``fit``."""

    best_height: float  # that cut, or a higher one with a clearly better F1
    most_precision: float


def bound_of(dendrogram: Dendrogram, tradeoff: Tradeoff) -> Bound:
    """Bound the cuts from the collection's own height upward."""
    collection = dendrogram.collection
    if collection.drop is None:
        return Bound(collection.height, 1)
    lowered = tradeoff.cuts - collection.drop
    cuts = np.r_[lowered[lowered > collection.height], collection.height]
    recall = np.interp(-cuts, -lowered, tradeoff.recall)
    dendrogram = dendrogram.above(collection.height)
    n_pairs = dendrogram.n_pairs_above(cuts)
    if recall[-1] == 0 or n_pairs[-1] == 0:
        return Bound(collection.height, 1)
    clusters = dendrogram.clusters()[dendrogram.merges.pairs[:, 0]]
    is_large = np.bincount(clusters, dendrogram.n_pairs)[clusters] > LARGE_SHARE * n_pairs[-1]
    n_doubted = dendrogram.n_pairs_above(cuts, ~is_large)
    n_trusted = n_pairs - n_doubted

    is_usable = recall >= min(LEAST_RECALL, recall[-1] / 2)
    most_pairs = n_doubted + 1 + 2 * np.sqrt(n_doubted)  # two standard deviations of a count
    most_true = (most_pairs[is_usable] / recall[is_usable]).min()
    n_true = n_trusted[-1] + most_true
    n_right = n_trusted + np.minimum(most_true * recall, n_doubted)
    f1 = 2 * n_right / (n_true + n_pairs)
    best = f1.argmax() if f1[-1] < CLEAR_GAIN * f1.max() else -1
    return Bound(float(cuts[best]), float(n_right[-1] / n_pairs[-1]))


def require_precision(bound: Bound, cut: Cut, n_rows: int) -> None:
    """Refuse a collection on which the precision that was asked for clearly cannot be kept."""
    share = SHORTFALL_IF_LARGER if n_rows >= MUCH_LARGER * cut.n_rows else SHORTFALL
    if cut.precision is not None and bound.most_precision < share * cut.precision:
        raise ValueError(
            f"precision={cut.precision:g} cannot be kept on this collection, which is larger than "
            "those of fit or has fewer duplicates: it would be at most "
            f"{bound.most_precision:.2f}. Judge a few dozen pairs from review(X), and pass them to "
            "calibrate."
        )
