"""Validation folds of bounded size, which depend on the rows' content and not on their order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from similarity_learn._learners.solve.data.dataset import Dataset
from similarity_learn._learners.solve.supervision.scorers import Scorer
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.splits import Split, first_folds, make_splits

N_FOLDS = 4
# A *case* is one held-out query, pair or triplet. Folds are made until they hold out this many,
# which measures an error rate to about one percentage point. Small data is split again, up to
# MAX_REPEATS times in all, to get nearer to that number.
ENOUGH_CASES = 600
# Large data holds out this share of its rows, up to MAX_CASES. It can afford a more precise
# estimate, and a wrong choice loses more there.
ENOUGH_SHARE = 0.1
MAX_CASES = 3000
MAX_REPEATS = 2
MIN_UNSEEN_CLASSES = 4  # two to train on, and two to hold out

# The most rows that one fold trains on, so that a fold takes about a second with any method.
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
    splits: list[Split] | None = None  # the user's own splits
    unseen_classes: bool = False  # hold out whole classes
    seed: int = 0

    @property
    def has_auto_folds(self) -> bool:
        """Whether the user gave neither a number of folds nor splits."""
        return self.n_folds is None and self.splits is None


@dataclass(frozen=True, eq=False)
class Fold:
    """The rows to fit on, the rows to score, and their scorer.

    ``X_val`` holds the held-out rows, after any training rows that serve as their gallery.
    """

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
    enough = max(ENOUGH_CASES, min(len(data.deduplicate()) * ENOUGH_SHARE, MAX_CASES))
    if not cv.has_auto_folds or data.groups is not None:
        enough = np.inf
    folds = []
    if data.supervision.holds_out_rows or cv.splits is not None or data.groups is not None:
        folds = first_folds(_scorable_folds(_split_rows(data, cv), cv), enough)
    if folds or cv.splits is not None:
        return folds
    # Holding out rows left nothing to score, as when all pairs share one row. So hold out pairs or
    # triplets, and use the same rows on both sides.
    data = data.deduplicate().sample(cv.max_train, cv.seed)
    splits = (
        (replace(data, supervision=kept), replace(data, supervision=held))
        for kept, held in data.supervision.split_judgements(cv.n_folds or N_FOLDS, cv.seed)
    )
    return first_folds(_scorable_folds(splits, cv), enough)


def _split_rows(data: Dataset, cv: CVConfig) -> Iterator[tuple[Dataset, Dataset]]:
    """Yield the deduplicated training and held-out rows of each split."""
    n_folds = cv.n_folds or N_FOLDS
    splits = cv.splits
    if splits is None and data.groups is not None:
        splits = make_splits(data.groups, n_folds, cv.seed)
    if splits is not None:
        for train, held_out in splits:
            if data.sample_weight[train].any() and data.sample_weight[held_out].any():
                yield data.take(train).deduplicate(), data.take(held_out).deduplicate()
        return
    whole = data.deduplicate()
    data = whole.sample(cv.max_train * n_folds // (n_folds - 1), cv.seed)
    reweighted = replace(data, sample_weight=_restored_class_weights(data, whole))
    groups = data.supervision.fold_groups()
    if groups is None and cv.unseen_classes and data.n_strata >= MIN_UNSEEN_CLASSES:
        groups = data.strata
    strata = None
    if groups is None:
        groups = np.arange(len(data))
        strata = data.strata
    else:  # held-out groups are compared with each other, so a fold needs two
        n_folds = min(n_folds, len(np.unique(groups[data.strata >= 0])) // 2)
    groups = np.where(data.strata >= 0, groups, -1)
    for repeat in range(1 if cv.n_folds else MAX_REPEATS):
        for train, held_out in make_splits(groups, n_folds, (cv.seed + repeat) % 2**32, strata):
            yield data.take(train), reweighted.take(held_out)


def _restored_class_weights(sample: Dataset, whole: Dataset) -> Array:
    """Return weights (n,) for a sample that give each class its weight in the whole data.

    They are needed because sampling makes the classes more equal in size.
    """
    if len(sample) == len(whole) or not whole.supervision.judges_all_pairs:
        return sample.sample_weight
    codes = sample.strata + 1
    in_whole = np.bincount(whole.strata + 1, whole.sample_weight)[codes]
    in_sample = np.bincount(codes, sample.sample_weight)[codes]
    return np.asarray(sample.sample_weight * in_whole / in_sample)


def _scorable_folds(splits: Iterator[tuple[Dataset, Dataset]], cv: CVConfig) -> Iterator[Fold]:
    """Yield the fold of each split that can be scored."""
    for train, held_out in splits:
        if len(train) < 2 or len(held_out) == 0:
            continue
        train = train.sample(cv.max_train, cv.seed)
        weights = held_out.sample_weight
        if found := train.supervision.scorer(held_out.supervision, weights, cv.euclidean, cv.seed):
            scorer, train_rows, held_out_rows = found
            positions = np.r_[
                train.rows.positions[train_rows], held_out.rows.positions[held_out_rows]
            ]
            yield Fold(train, replace(train.rows, index=positions), scorer)
