"""Turns labels, pairs or graphs into one ``Dataset``, and ``cv`` into a validation plan."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from . import _parameters as check
from ._core.arrays import Array, Matrix
from ._core.dataset import Dataset
from ._core.folds import Plan
from ._core.rows import Rows
from ._inputs import check_weights
from ._labels import encode_labels, label_array, missing_labels, weigh_classes
from ._links import links_from_graphs, links_from_pairs
from ._warnings import warn_unused


def supervise(
    X: Matrix, y: Any, *, class_weight: Any, unknown_label: Any, sample_weight: Any = None,
    groups: Any = None, pairs: Any = None, pair_labels: Any = None, pair_weight: Any = None,
    graphs: Any = None,
) -> tuple[Dataset, Array]:  # fmt: skip
    """Return the data, and the label of each class code."""
    n = X.shape[0]
    kinds = {"y": y, "pairs": pairs, "graphs": graphs}
    given = [name for name, value in kinds.items() if value is not None]
    if pairs is None and (pair_labels is not None or pair_weight is not None):
        raise ValueError("pair_labels and pair_weight describe pairs. Pass pairs too.")
    if not given:
        raise ValueError(
            "This learner requires y to be passed, but the target y is None. Pass class labels "
            "as y, or pairs with pair_labels, or graphs."
        )
    if len(given) > 1:
        raise ValueError(
            f"Got both {given[0]} and {given[1]}. Pass only one; labels of pairs are pair_labels."
        )
    weights, links, labels = check_weights(sample_weight, n), None, np.empty(0)
    if y is not None:
        labels, classes = encode_labels(y, n, unknown_label)
        weights = weigh_classes(class_weight, labels, classes, weights)
    elif class_weight is not None or unknown_label is not None:
        raise ValueError("class_weight and unknown_label need class labels. Pass y, or unset them.")
    else:
        if pairs is not None:
            links = links_from_pairs(pairs, pair_labels, pair_weight, n)
        else:
            links = links_from_graphs(graphs, n)
        classes = links.chains()
    groups = None if groups is None else _checked_groups(groups, n)
    return Dataset(Rows(X), classes, weights, links, groups), labels


def _checked_groups(groups: Any, n_rows: int) -> Array | None:
    checked = label_array(groups)
    if len(checked) != n_rows or missing_labels(checked).any():
        raise ValueError(f"groups must name a group for each of the {n_rows} rows. Fill the gaps.")
    try:
        count = len(np.unique(checked))
    except TypeError as error:
        raise TypeError("groups mixes types, such as strings and numbers. Use one.") from error
    if count < 2:
        warn_unused("groups", "it names only one group")
        return None
    return checked


def require_learnable(data: Dataset) -> None:
    """Refuse supervision from which no similarity can be learned."""
    if not data.weights.any():
        raise ValueError("Every weight is zero. Give some rows a positive sample_weight.")
    data = data.weighted()
    if data.links is None:
        require_classes(
            int((data.classes >= 0).sum()), np.bincount(data.classes + 1, data.weights)[1:]
        )
    elif data.links.similar.nnz == 0:
        raise ValueError(
            "There is no similar pair of two different rows with a positive weight. Add some: "
            "dissimilar pairs alone do not say what is alike."
        )


def require_classes(n_rows: int, weights: Array) -> None:
    """Require two classes, and a class with two rows or the weight of two."""
    present = np.count_nonzero(weights)
    if present < 2:
        raise ValueError(
            f"The labelled rows of positive weight have {present} class; at least 2 classes are "
            "needed to learn what differs. Add rows of another class."
        )
    if n_rows == present and weights.max() < 2:
        raise ValueError(
            "Every row is its own class, so nothing shows what is alike. Give some classes two "
            "or more rows, and check that y holds classes and not ids."
        )


def with_cv(plan: Plan, cv: Any, data: Dataset) -> Plan:
    """Add the user's number of folds, splitter or splits to the plan."""
    counted = cv is None or isinstance(cv, Integral)
    if plan.unseen_classes and (data.groups is not None or not counted):
        raise ValueError(
            "unseen_classes=True makes its own folds. Pass no groups, and leave cv at None or a "
            "number; or unset it, and pass groups that keep each class whole."
        )
    if plan.unseen_classes and 0 < data.n_present < 4:
        warn_unused("unseen_classes", "holding classes out takes at least four")
    if counted:
        return replace(plan, n_folds=check.integer("cv", cv, least=2, also=[None]))
    n = len(data)
    splits = check_cv(cv).split(np.empty((n, 1)), data.classes, data.groups)
    try:
        checked = [(np.arange(n)[train], np.arange(n)[held]) for train, held in splits]
    except IndexError as error:
        raise ValueError(f"cv names rows outside the {n} rows of X. Pass a splitter.") from error
    if not checked:
        raise ValueError("cv gave no splits. A generator is used up by one fit: pass a list.")
    return replace(plan, splits=checked)
