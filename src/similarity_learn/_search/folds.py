"""Validation folds of bounded size, which depend on the rows' content and not on their order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from .._data.dataset import Dataset
from .._supervision.scorers import Scorer
from .._utils.arrays import Array
from .._utils.rows import Rows
from .._utils.sampling import assign_groups, shuffle

N_FOLDS = 4
# Folds are made until they hold out so many cases, which measures an error to about a point.
# Small data is split anew to get nearer to it.
ENOUGH_CASES = 600
MAX_REPEATS = 2
MIN_UNSEEN_CLASSES = 4  # two to train on, and two to hold out

# The most rows that one fold trains on, so that a fold takes about a second whatever its route.
MAX_FOLD_ROWS = 4500
MAX_WIDE_FOLD_ROWS = 1500  # where each fold needs the Gram matrix
MAX_CHEAP_FOLD_ROWS = 20_000  # where no cost is quadratic in the rows
MAX_KERNEL_FOLD_ROWS = 1000  # where each fold needs a Gram matrix for each gamma


@dataclass(frozen=True)
class CVConfig:
    """How to validate."""

    max_train: int
    euclidean: bool = False  # the output is compared by distance, and not by cosine
    n_folds: int | None = None  # None takes as many as the size of the data calls for
    splits: list[tuple[Array, Array]] | None = None  # the user's own
    unseen_classes: bool = False
    seed: int = 0


@dataclass(frozen=True, eq=False)
class Fold:
    """Rows to fit on, and the rows that the scorer looks at. Those may include a gallery."""

    train: Dataset
    X_val: Rows
    scorer: Scorer

    @property
    def n_cases(self) -> int:
        """How many queries or pairs its scores average."""
        return self.scorer.n_cases


def linear_fold_rows(data: Dataset, approximate: bool) -> int:
    """Return the most rows that a fold of a linear learner trains on."""
    if approximate:
        return MAX_CHEAP_FOLD_ROWS
    if data.rows.n_features > MAX_WIDE_FOLD_ROWS:
        return MAX_WIDE_FOLD_ROWS
    return MAX_FOLD_ROWS if data.supervision.judges_all_pairs else MAX_CHEAP_FOLD_ROWS


def make_folds(data: Dataset, cv: CVConfig) -> list[Fold]:
    """Return the folds that can be scored; on tiny data there may be none."""
    names_rows = cv.splits is not None or data.groups is not None
    enough = np.inf if names_rows or cv.n_folds else ENOUGH_CASES
    folds = []
    if data.supervision.holds_out_rows or names_rows:
        folds = _first_folds(_split_rows(data, cv), cv, enough)
    if folds or cv.splits is not None:
        return folds
    return _first_folds(_split_judgements(data, cv), cv, enough)


def _first_folds(
    splits: Iterator[tuple[Dataset, Dataset]], cv: CVConfig, enough: float
) -> list[Fold]:
    """Make folds of splits, until they hold out enough cases."""
    folds: list[Fold] = []
    for train, held_out in splits:
        if len(train) > 1 and len(held_out):
            folds += _scored(train.sample(cv.max_train, cv.seed), held_out, cv)
        if sum(fold.n_cases for fold in folds) >= enough:
            break
    return folds


def _split_judgements(data: Dataset, cv: CVConfig) -> Iterator[tuple[Dataset, Dataset]]:
    """Yield splits that share their rows, where none can be spared, as in a star of pairs."""
    data = data.deduplicate().sample(cv.max_train, cv.seed)
    for kept, held in data.supervision.split_judgements(cv.n_folds or N_FOLDS, cv.seed):
        yield replace(data, supervision=kept), replace(data, supervision=held)


def _split_rows(data: Dataset, cv: CVConfig) -> Iterator[tuple[Dataset, Dataset]]:
    """Yield the deduplicated training and held-out rows of each split."""
    n_folds = cv.n_folds or N_FOLDS
    splits = cv.splits
    if splits is None and data.groups is not None:
        splits = splits_of(assign_groups(data.groups, n_folds, cv.seed), n_folds)
    if splits is not None:
        for train, held_out in splits:
            if data.sample_weight[train].any() and data.sample_weight[held_out].any():
                yield data.take(train).deduplicate(), data.take(held_out).deduplicate()
        return
    whole = data.deduplicate()
    data = whole.sample(cv.max_train * n_folds // (n_folds - 1), cv.seed)
    as_scored = replace(data, sample_weight=_weights_in_whole(data, whole))
    for repeat in range(1 if cv.n_folds else MAX_REPEATS):
        assigned = assign_folds(data, n_folds, cv.unseen_classes, (cv.seed + repeat) % 2**32)
        for train, held_out in splits_of(assigned, n_folds):
            yield data.take(train), as_scored.take(held_out)


def _weights_in_whole(sample: Dataset, whole: Dataset) -> Array:
    """A sample evens out the classes. Return weights (n,) that give them their shares back."""
    if len(sample) == len(whole) or not whole.supervision.judges_all_pairs:
        return sample.sample_weight
    slots = sample.strata + 1
    in_whole = np.bincount(whole.strata + 1, whole.sample_weight)[slots]
    in_sample = np.bincount(slots, sample.sample_weight)[slots]
    return np.asarray(sample.sample_weight * in_whole / in_sample)


def splits_of(assigned: Array, n_folds: int) -> list[tuple[Array, Array]]:
    """Turn each row's fold (n,) into the numbers of the training and the held-out rows."""
    return [(np.flatnonzero(assigned != k), np.flatnonzero(assigned == k)) for k in range(n_folds)]


def assign_folds(data: Dataset, n_folds: int, unseen_classes: bool, seed: int) -> Array:
    """Give each row a fold, (n,), or -1 if it only ever trains."""
    known = data.strata >= 0
    assigned = np.full(len(data), -1)
    holds_out_classes = unseen_classes and data.n_strata >= MIN_UNSEEN_CLASSES
    groups = data.supervision.fold_groups()
    if groups is None and holds_out_classes:
        groups = data.strata
    if groups is not None:
        n_folds = min(n_folds, len(np.unique(groups[known])) // 2)
        assigned[known] = assign_groups(groups[known], n_folds, seed)
    else:
        order = np.lexsort((shuffle(len(data), seed), data.strata))
        assigned[order] = np.arange(len(data)) % n_folds
    return np.where(known, assigned, -1)


def _scored(train: Dataset, held_out: Dataset, cv: CVConfig) -> list[Fold]:
    """Return the fold of one split, or nothing if it cannot be scored."""
    found = train.supervision.scorer(
        held_out.supervision, held_out.sample_weight, cv.euclidean, cv.seed
    )
    if found is None:
        return []
    scorer, seen, held = found
    positions = np.r_[train.rows.positions[seen], held_out.rows.positions[held]]
    return [Fold(train, replace(train.rows, index=positions), scorer)]
