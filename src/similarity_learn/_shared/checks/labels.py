"""Checks of class labels and their weights, and their conversion into codes."""

from collections.abc import Hashable, Mapping, Set
from numbers import Integral, Number

import numpy as np
from sklearn.utils import column_or_1d

from similarity_learn._shared.arrays import Array, is_sparse
from similarity_learn._shared.checks.inputs import check_weights
from similarity_learn._shared.reporting import warn
from similarity_learn._shared.types import ClassWeight, Labels
from similarity_learn._shared.values import masked_as_none, missing

UNKNOWN = -1  # the code of a row whose class is not known
SEVERAL_LABELS = (
    "y holds several labels for a row, as lists, sets or columns, and a class is one label. Pass "
    "one column; or join each row's labels into one string; or, for multi-label data, join rows "
    "that share a tag: fit(X, graphs=(tags @ tags.T, None)). For several numbers in a row, set "
    "target_type='continuous'."
)
# Integer labels look like measurements if they have at least this many distinct values, and more
# than this share of those values occur only once.
MANY_CLASSES = 30
SINGLETON_SHARE = 0.25


def _is_collection(kind: type) -> bool:
    """Whether a type is a collection of labels. A tuple is one label, as it can be sorted."""
    return issubclass(kind, Set | list | dict | np.ndarray)


def _require_one_label_each(y: Labels) -> None:
    """Refuse a matrix of labels, and rows of unequal length."""
    shape: tuple[int, ...] = getattr(y, "shape", ())
    if isinstance(y, list | tuple):
        shape = (
            len(y),
            max((len(row) for row in y if isinstance(row, list | tuple | np.ndarray)), default=1),
        )
    if is_sparse(y) or (len(shape) == 2 and shape[1] > 1):
        raise ValueError(SEVERAL_LABELS)


def label_array(y: Labels) -> Array:
    """Return y as a vector, (n,), without letting NumPy convert labels to strings or floats."""
    _require_one_label_each(y)
    if isinstance(y, np.ma.MaskedArray) and y.mask.any():
        y = masked_as_none(y)
    array: Array = column_or_1d(y, warn=True)
    if array.dtype.kind == "T":  # NumPy's StringDType, which can hold missing values
        array = array.astype(object)
    if array.dtype == object and any(map(_is_collection, set(map(type, array)))):
        raise ValueError(SEVERAL_LABELS)
    if array.dtype.kind not in "fU" or isinstance(getattr(y, "dtype", None), np.dtype):
        return array
    given = np.array(y.to_list() if hasattr(y, "to_list") else y, dtype=object).ravel()
    kinds = set(map(type, given))
    if array.dtype.kind == "U":
        return array if all(issubclass(kind, str) for kind in kinds) else given
    return given if any(issubclass(kind, Integral) for kind in kinds) else array


def encode_labels(y: Labels, n_rows: int, unknown_label: Hashable = None) -> tuple[Array, Array]:
    """Return the sorted distinct labels, and each row's index among them, or UNKNOWN."""
    y = label_array(y)
    if len(y) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows and y has {len(y)} "
            "labels. Give one label per row."
        )
    is_missing = missing(y)
    unknown = np.zeros(n_rows, bool)
    if unknown_label is not None and missing(_as_object_array(unknown_label))[0]:
        unknown = is_missing
    elif unknown_label is not None:
        unknown[~is_missing] = y[~is_missing] == unknown_label
    if (is_missing & ~unknown).any():
        raise ValueError(
            "Input y contains NaN or missing labels. Drop those rows or, for a learner, "
            "declare them with unknown_label=float('nan')."
        )
    try:
        labels, known_codes = unique_labels(y[~unknown] if unknown.any() else y)
    except TypeError as error:
        raise TypeError(
            "y mixes labels that cannot be sorted, such as strings and numbers, or tuples of sets. "
            "Use one type."
        ) from error
    values = np.array(labels.tolist()) if labels.dtype == object else labels
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise ValueError("Input y contains infinity. Give each row a class label.")
    if values.dtype.kind in "fc" and (values != np.round(values)).any():
        raise ValueError(
            "Unknown label type: continuous. y must hold class labels. For a target that is a "
            "number, give CSML or KernelCSML target_type='continuous', or bin it first."
        )
    if values.dtype.kind in "biuf" and values.tolist() == labels.tolist():
        labels = values  # numbers that came as objects
    if unknown_label is not None and not unknown.any():
        _refuse_mistyped_unknown_label(unknown_label, labels)
    codes = np.full(n_rows, UNKNOWN)
    codes[~unknown] = known_codes
    return labels, codes


def group_codes(groups: Labels, count: int) -> Array:
    """Return the index of each row's group among the sorted groups, (count,)."""
    checked = label_array(groups)
    if len(checked) != count or missing(checked).any():
        raise ValueError(
            f"groups must name a group for each of the {count} rows. Fill in any missing values."
        )
    try:
        return unique_labels(checked)[1]
    except TypeError as error:
        raise TypeError("groups mixes types, such as strings and numbers. Use one.") from error


def warn_if_measurements(labels: Array, class_sizes: Array) -> None:
    """Warn if numeric labels seldom repeat, as prices do, because each becomes its own class."""
    n_classes = np.count_nonzero(class_sizes)
    n_once = np.count_nonzero(class_sizes == 1)
    are_numbers = len(labels) > 0 and labels.dtype.kind in "iuf"
    if are_numbers and n_classes >= MANY_CLASSES and n_once > SINGLETON_SHARE * n_classes:
        warn(
            f"y has {n_classes} different numbers, and {n_once} of them occur once. Each is taken "
            "as a class. If they are measurements, such as prices, this is regression: set "
            "target_type='continuous'. If they name people or items, all is well, and passing "
            "them as strings silences this."
        )


def _refuse_mistyped_unknown_label(unknown_label: Hashable, labels: Array) -> None:
    """Refuse an ``unknown_label`` that differs from a label only in type, such as -1 and "-1"."""
    for label in labels.tolist():
        if str(label) == str(unknown_label) and not missing(_as_object_array(unknown_label))[0]:
            raise ValueError(
                f"unknown_label={unknown_label!r} matches no row, but y has the label {label!r}, "
                "of another type. Give it exactly as it is in y."
            )


def _as_object_array(label: object) -> Array:
    """Wrap one label in an array, whatever its type."""
    return np.array([label], dtype=object)


def unique_labels(y: Array) -> tuple[Array, Array]:
    """Return the sorted distinct labels, and each row's index among them."""
    labels = np.unique(y)  # with return_inverse, this takes several times the memory
    if y.dtype == object and not (labels[:-1] < labels[1:]).all():
        raise TypeError("The labels have no total order.")
    return labels, np.searchsorted(labels, y)


def weigh_classes(class_weight: ClassWeight, labels: Array, codes: Array, weights: Array) -> Array:
    """Multiply the rows' weights by their classes' weights."""
    if class_weight is None:
        return weights
    if isinstance(class_weight, Mapping):
        factors = [class_weight.get(label, 1.0) for label in labels.tolist()]
        per_class = check_weights(factors or None, len(labels), "class_weight")
    elif isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes + 1, weights, len(labels) + 1)[1:]
        mean_total = totals.sum() / max(int(np.count_nonzero(totals)), 1)
        per_class = mean_total / np.where(totals, totals, 1)
    else:
        raise ValueError(f"class_weight must be None, 'balanced' or a dict; got {class_weight!r}.")
    return np.asarray(weights * np.r_[per_class, 1.0][codes])


def require_known_keys(class_weight: ClassWeight, labels: Array) -> None:
    """Refuse a likely typo in ``class_weight``: a key that is no class, and a class with no key."""
    if isinstance(class_weight, Mapping):
        keys = set(class_weight)
        present = set(labels.tolist())
        if keys - present and present - keys:
            raise ValueError(
                f"class_weight names {(keys - present).pop()!r}, which is not a label in y. "
                f"Use labels such as {labels.tolist()[0]!r}."
            )


def require_same_kind(parts: list[Array]) -> None:
    """Refuse sets of labels that could not be sorted together."""
    kinds = {label_kind(labels[0]) for labels in parts if len(labels)}
    if len(kinds) > 1:
        mixture = " and ".join(sorted(kinds, reverse=True))
        raise ValueError(f"These labels and earlier ones mix {mixture} labels. Use one type.")


def label_kind(label: object) -> str:
    """Return "numeric", "string" or the type's name. Labels of one kind can be sorted together."""
    if isinstance(label, Number | np.bool_):
        return "numeric"
    return "string" if isinstance(label, str) else type(label).__name__


def indices_in(labels: Array, classes: Array) -> Array:
    """Return each label's index in ``classes``, or -1 if it is absent. The dtypes may differ."""
    indices = {label: index for index, label in enumerate(classes.tolist())}
    return np.array([indices.get(label, -1) for label in labels.tolist()], dtype=np.intp)


def with_label(classes: Array, label: Hashable) -> Array:
    """Return the classes with one label appended, in a dtype that keeps every value as it is."""
    joined = np.fromiter([*classes.tolist(), label], object)
    if classes.dtype == object or label_kind(label) != label_kind(classes[0]):
        return joined
    plain = np.array(joined.tolist())
    return plain if plain.dtype.kind != "f" or classes.dtype.kind == "f" else joined
