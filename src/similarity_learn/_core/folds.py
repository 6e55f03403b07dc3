"""Validation folds of bounded size, which depend on the rows' content and not on their order."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from .arrays import Array
from .dataset import Dataset, Links, shuffled_edges
from .judges import Judge, NeighborJudge, PairJudge
from .ordering import class_sample, shuffle
from .rows import Rows

MAX_GALLERY = 2250
MAX_QUERIES = 500
MAX_PAIRS = 2000  # of each kind
ENOUGH_CASES = 1500  # held out in all; small data is split anew to get nearer to it
MAX_REPEATS = 3
RANKING_SHARE = 0.04
UNSEEN_RANKING_SHARE = 0.5


@dataclass(frozen=True)
class Plan:
    """How to validate."""

    max_train: int
    n_folds: int | None = None  # None takes as many as the size of the data calls for
    splits: list[tuple[Array, Array]] | None = None  # the user's own
    unseen_classes: bool = False
    euclidean: bool = False
    seed: int = 0


@dataclass(frozen=True)
class Fold:
    train: Dataset
    probe: Rows  # the rows that the judge looks at
    judge: Judge


def make_folds(data: Dataset, plan: Plan) -> list[Fold]:
    """Return the folds that can be scored; on tiny data there may be none."""
    folds: list[Fold] = []
    for train, held in _sides(data, plan):
        fold = _fold(train, held, plan) if len(train) > 1 and len(held) else None
        folds += [fold] if fold else []
        chosen_by_user = plan.n_folds or plan.splits or data.groups is not None
        if not chosen_by_user and sum(fold.judge.size for fold in folds) >= ENOUGH_CASES:
            break
    if not folds and data.links is not None and plan.splits is None:
        return list(_pair_folds(data.canonical(), plan))
    return folds


def _sides(data: Dataset, plan: Plan) -> Iterator[tuple[Dataset, Dataset]]:
    """Yield the canonical training and held-out data of each split."""
    splits, n_folds = plan.splits, plan.n_folds or 4
    if splits is None and data.groups is not None:
        parts = deal_groups(data.groups, n_folds, plan.seed)
        splits = [(np.flatnonzero(parts != k), np.flatnonzero(parts == k)) for k in range(n_folds)]
    if splits is not None:
        for sides in splits:
            if all(data.weights[side].any() for side in sides):
                yield data.take(sides[0]).canonical(), data.take(sides[1]).canonical()
        return
    data = data.canonical()
    data = data.take(data.sample(plan.max_train * n_folds // (n_folds - 1), plan.seed))
    for repeat in range(1 if plan.n_folds else MAX_REPEATS):
        parts = _deal(data, n_folds, plan.unseen_classes, (plan.seed + repeat) % 2**32)
        for k in range(n_folds):
            yield data.take(np.flatnonzero(parts != k)), data.take(np.flatnonzero(parts == k))


def _deal(data: Dataset, n_folds: int, unseen_classes: bool, seed: int) -> Array:
    """Give each row a fold, or -1 if it only ever trains."""
    known = data.classes >= 0
    sizes = np.bincount(data.classes[known])
    # Cutting short chains of similar pairs would throw most of the pairs away.
    short_chains = data.links is not None and (sizes > 1).sum() >= 20 and (
        sizes.max() < known.sum() / 2
    )  # fmt: skip
    parts = np.full(len(data), -1)
    if short_chains or (unseen_classes and (sizes > 0).sum() >= 4):
        n_folds = min(n_folds, int((sizes > 0).sum()) // 2)
        parts[known] = deal_groups(data.classes[known], n_folds, seed)
    else:
        order = np.lexsort((shuffle(len(data), seed), data.classes))
        parts[order] = np.arange(len(data)) % n_folds
    return np.where(known, parts, -1)


def deal_groups(groups: Array, n_folds: int, seed: int) -> Array:
    """Give each row a fold, the same for all rows of a group."""
    names, codes = np.unique(groups, return_inverse=True)
    return np.asarray((shuffle(len(names), seed) % n_folds)[codes])


def _fold(train: Dataset, held: Dataset, plan: Plan) -> Fold | None:
    train = train.take(train.sample(plan.max_train, plan.seed))
    if held.links is not None:
        return _pair_fold(train, held.rows, held.links, plan)
    if len(np.unique(train.classes[train.classes >= 0])) < 2:
        return None
    seen, unseen = _labelled(train, MAX_GALLERY, plan.seed), _labelled(held, MAX_GALLERY, plan.seed)
    classes = np.r_[seen.identities, unseen.identities]
    positions = np.r_[seen.rows.positions, unseen.rows.positions]
    queries = len(seen) + np.flatnonzero(np.isin(unseen.identities, seen.identities))
    n_gallery, ranking = len(seen), RANKING_SHARE
    if len(queries) == 0:  # the held-out classes are new: their rows query each other
        classes, positions, n_gallery = unseen.identities, unseen.rows.positions, len(unseen)
        queries, ranking = np.flatnonzero(np.bincount(classes)[classes] > 1), UNSEEN_RANKING_SHARE
    if len(queries) == 0 or len(np.unique(classes[:n_gallery])) < 2:
        return None
    queries = np.sort(queries[shuffle(len(queries), plan.seed)[:MAX_QUERIES]])
    used = np.union1d(np.arange(n_gallery), queries)
    # The judge wants codes that ascend along the gallery.
    codes = np.empty(classes.max() + 1, np.int64)
    codes[classes[:n_gallery]] = np.arange(n_gallery)
    queries = np.searchsorted(used, queries)
    judge = NeighborJudge(codes[classes[used]], n_gallery, queries, ranking, plan.euclidean)
    return Fold(train, replace(train.rows, index=positions[used]), judge)


def _labelled(data: Dataset, size: int, seed: int) -> Dataset:
    """Return a sample of the rows that have a class, sorted by class."""
    known = np.flatnonzero(data.classes >= 0)
    known = known[class_sample(data.classes[known], shuffle(len(known), seed), size)]
    return data.take(known[np.argsort(data.classes[known], kind="stable")])


def _pair_fold(train: Dataset, rows: Rows, links: Links, plan: Plan) -> Fold | None:
    if train.links is None or train.links.similar.nnz == 0 or links.similar.nnz == 0:
        return None
    similar, dissimilar = (shuffled_edges(graph, plan.seed)[:MAX_PAIRS] for graph in links)
    if 4 * len(dissimilar) < len(similar):  # pairs drawn at random stand in for missing ones
        drawn = np.random.RandomState(plan.seed).randint(len(rows), size=(MAX_PAIRS, 2))
        free = (drawn[:, 0] != drawn[:, 1]) & (links.similar[drawn[:, 0], drawn[:, 1]] == 0)
        dissimilar = np.concatenate([dissimilar, drawn[free]])
    if len(dissimilar) == 0:
        return None
    used, pairs = np.unique(np.concatenate([similar, dissimilar]).ravel(), return_inverse=True)
    judge = PairJudge(pairs.reshape(-1, 2), len(similar), plan.euclidean)
    return Fold(train, rows.take(used), judge)


def _pair_folds(data: Dataset, plan: Plan) -> Iterator[Fold]:
    """Hold out pairs that share rows with the training pairs, where no rows can be spared."""
    data, n_folds = data.take(data.sample(plan.max_train, plan.seed)), plan.n_folds or 4
    assert data.links is not None
    graphs = data.links
    for k in range(n_folds):
        held = []
        for graph in graphs:
            i, j = shuffled_edges(graph, plan.seed)[k::n_folds].T
            chosen = sparse.csr_array((np.ones(len(i)), (i, j)), shape=graph.shape)
            held.append(sparse.csr_array(graph.multiply(chosen + chosen.T)))
        links = Links(*(graph - part for graph, part in zip(graphs, held, strict=True)))
        train = replace(data, links=links, classes=links.chains())
        if fold := _pair_fold(train, data.rows, Links(*held), plan):
            yield fold
