"""Turns any kind of supervision into one ``Dataset``, and ``cv`` into a ``CVConfig``."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import check_cv

from .._data.dataset import Dataset
from .._search.folds import MIN_UNSEEN_CLASSES, CVConfig
from .._supervision.base import Supervision
from .._supervision.classes import ClassLabels
from .._typing import ClassWeight, CVLike, Labels, MatrixLike
from .._utils.arrays import Array, Matrix
from .._utils.reporting import warn_unused
from .._utils.rows import Rows
from .._utils.splits import Split
from . import params as check
from .inputs import check_weights
from .labels import (
    encode_labels,
    group_codes,
    require_known_keys,
    warn_if_measurements,
    weigh_classes,
)
from .pairs import check_graded_pairs, check_graphs, check_pairs, check_triplets
from .targets import check_targets

TARGET_TYPES = ("classes", "continuous")


def make_dataset(
    X: Matrix,
    y: Labels | None = None,
    sample_weight: ArrayLike | None = None,
    *,
    target_type: str = "classes",
    class_weight: ClassWeight = None,
    unknown_label: Hashable = None,
    groups: Labels | None = None,
    pairs: ArrayLike | None = None,
    pair_labels: ArrayLike | None = None,
    pair_scores: ArrayLike | None = None,
    pair_weight: ArrayLike | None = None,
    triplets: ArrayLike | None = None,
    graphs: Sequence[MatrixLike | None] | None = None,
) -> Dataset:
    """Check the arguments of ``fit``. This is the one place that tells the kinds apart."""
    n_rows = X.shape[0]
    _require_pairs(pairs, pair_labels=pair_labels, pair_scores=pair_scores, pair_weight=pair_weight)
    _require_one_kind(y=y, pairs=pairs, triplets=triplets, graphs=graphs)
    is_continuous = check.choice("target_type", target_type, TARGET_TYPES) == "continuous"
    weights = check_weights(sample_weight, n_rows)
    supervision: Supervision
    if is_continuous:
        if y is None or class_weight is not None:
            raise ValueError(
                "target_type='continuous' takes numbers as y, and no class_weight, pairs, triplets "
                "or graphs. Unset it, or them."
            )
        supervision = check_targets(y, weights, unknown_label)
    elif y is not None:
        labels, codes = encode_labels(y, n_rows, unknown_label)
        weights = weigh_classes(class_weight, labels, codes, weights)
        supervision = ClassLabels.of(labels, codes)
    elif class_weight is not None or unknown_label is not None:
        raise ValueError("class_weight and unknown_label need class labels. Pass y, or unset them.")
    elif pairs is not None and pair_scores is not None:
        supervision = check_graded_pairs(pairs, pair_scores, pair_weight, weights)
    elif pairs is not None:
        supervision = check_pairs(pairs, pair_labels, pair_weight, weights)
    elif triplets is not None:
        supervision = check_triplets(triplets, weights)
    else:
        supervision = check_graphs(graphs, weights)
    return Dataset(Rows(X), supervision, weights, _check_groups(groups, n_rows))


def _require_pairs(pairs: object, **descriptions: object) -> None:
    """Refuse what describes pairs without any, and labels beside scores."""
    given = [name for name, value in descriptions.items() if value is not None]
    if given and pairs is None:
        raise ValueError(f"{given[0]} describes pairs. Pass pairs too, or leave it out.")
    if {"pair_labels", "pair_scores"} <= set(given):
        raise ValueError("Got both pair_labels and pair_scores. Pass only one.")


def _require_one_kind(**kinds: object) -> None:
    """Refuse no supervision, and two kinds at once."""
    given = [name for name, value in kinds.items() if value is not None]
    if not given:
        raise ValueError(
            "This learner requires y to be passed, but the target y is None. Pass class labels "
            "as y, or pairs with pair_labels or pair_scores, or triplets, or graphs."
        )
    if len(given) > 1:
        raise ValueError(
            f"Got both {given[0]} and {given[1]}. Pass only one; labels of pairs are pair_labels."
        )


def _check_groups(groups: Labels | None, n_rows: int) -> Array | None:
    """Return each row's group, or None if there are none to split by."""
    if groups is None:
        return None
    checked = group_codes(groups, n_rows)
    if checked.max() < 1:
        warn_unused("groups", "it names only one group")
        return None
    return checked


def require_learnable(data: Dataset, class_weight: ClassWeight = None) -> None:
    """Refuse a whole data set from which no similarity can be learned."""
    if not data.sample_weight.any():
        raise ValueError("Every weight is zero. Give some rows a positive sample_weight.")
    present = data.without_zero_weights()
    present.supervision.require_learnable(present.sample_weight)
    require_known_keys(class_weight, data.supervision.labels)
    warn_if_measurements(data.supervision.labels, np.bincount(present.strata + 1)[1:])


def check_cv_config(config: CVConfig, cv: CVLike, data: Dataset) -> CVConfig:
    """Add the user's number of folds, splitter or splits to a configuration."""
    is_count = check.is_count(cv)
    if config.unseen_classes and (data.groups is not None or not is_count):
        raise ValueError(
            "unseen_classes=True makes its own folds. Pass no groups, and leave cv at None or a "
            "number; or unset it, and pass groups that keep each class whole."
        )
    if config.unseen_classes and 0 < data.n_strata < MIN_UNSEEN_CLASSES:
        warn_unused("unseen_classes", "holding classes out takes at least four")
    if is_count:
        return replace(config, n_folds=check.integer("cv", cv, least=2, also=[None]))
    return replace(config, splits=check_splits(cv, data.strata, data.groups))


def check_splits(cv: CVLike, strata: Array, groups: Array | None) -> list[Split]:
    """Return the numbers of the training and the held-out rows of a splitter or of given splits."""
    rows = np.arange(len(strata))
    splits = check_cv(cv).split(np.empty((len(rows), 1)), strata, groups)
    try:
        checked = [(rows[train], rows[held_out]) for train, held_out in splits]
    except IndexError as error:
        raise ValueError(
            f"cv names rows outside the {len(rows)} rows of X. Pass a splitter."
        ) from error
    if not checked:
        raise ValueError("cv gave no splits. A generator is used up by one fit: pass a list.")
    return checked
