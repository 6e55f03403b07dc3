"""Trials of a sample of the enrolled rows, which are new to the learner.

A row is a known one if it is compared with the gallery without itself. If its whole class is new to
the learner, it is also an impostor to the gallery without that class.
"""

from dataclasses import replace

import numpy as np

from similarity_learn._gallery.evidence import Hidden, evidence_for
from similarity_learn._gallery.measuring import Makeup, TrialSet
from similarity_learn._gallery.rows import GalleryRows
from similarity_learn._gallery.strangers import MAX_GROWTH, n_impostors_for
from similarity_learn._gallery.trials import Trials
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.sampling import rank_within_class

MAX_KNOWN = 500  # which measures a rate to about two points
IMPOSTORS_PER_CLASS = 20  # at most, so that no one class sets the threshold


def makeup_of(rows: GalleryRows) -> Makeup:
    """Count the gallery's rows, and those that were enrolled."""
    enrolled = rows.enrolled
    n_single = np.count_nonzero(rows.class_counts[rows.codes[enrolled]] == 1)
    n_classes = len(rows.class_counts)
    return Makeup(len(rows.by_class), len(enrolled), n_classes, n_single / n_classes)


def enrolled_trials(rows: GalleryRows, evidence_weights: Array, rate: float | None) -> TrialSet:
    """Sample more rows, the more were enrolled. The order in which they came changes nothing."""
    enrolled = _by_class_and_content(rows, rows.enrolled)
    codes = rows.codes[enrolled]
    # The sample is complete once the impostors of ``fit`` are out of date.
    share = min(len(enrolled) / len(rows.by_class) / (1 - 1 / MAX_GROWTH), 1)
    known = _spread(enrolled[rows.class_counts[codes] > 1], share * MAX_KNOWN)

    is_impostor = np.isin(codes, rows.codes[: rows.n_fitted], invert=True)
    is_impostor &= len(rows.class_counts) > 1
    # A large class gives rows from all over its range.
    steps = np.ceil(rows.class_counts[codes] / IMPOSTORS_PER_CLASS)
    is_impostor &= rank_within_class(codes, np.arange(len(codes))) % steps == 0
    impostors = _spread(enrolled[is_impostor], share * n_impostors_for(rate) if rate else 0)
    return TrialSet(
        _trials(rows, known, evidence_weights, are_known=True),
        _trials(rows, impostors, evidence_weights, are_known=False),
    )


def _by_class_and_content(rows: GalleryRows, which: Array) -> Array:
    """Sort rows by class, and then along an arbitrary direction, which rounding barely affects."""
    if len(which) == 0:
        return which
    places = rows.features.products(np.cos(np.arange(len(rows.space.center)))[None])[0]
    return np.asarray(which[np.lexsort((places[which], rows.codes[which]))])


def _spread(rows: Array, size: float) -> Array:
    """Take about ``size`` rows at even steps."""
    count = min(int(np.ceil(size)), len(rows))
    return np.asarray(rows[((np.arange(count) + 0.5) * len(rows) / max(count, 1)).astype(int)])


def _trials(rows: GalleryRows, sample: Array, evidence_weights: Array, are_known: bool) -> Trials:
    """Compare rows with their own gallery, which hides each one or, for impostors, its class."""
    ascending = np.sort(sample)
    codes = rows.codes[ascending]
    hidden = Hidden(rows=ascending) if are_known else Hidden(classes=codes)
    parts = []
    for block, evidence in evidence_for(rows.as_queries(ascending), rows, rows.class_sizes, hidden):
        logits = evidence @ evidence_weights
        if not are_known:
            logits[np.arange(len(logits)), codes[block]] = -np.inf
        parts.append(Trials.of(evidence, logits, codes[block] if are_known else None, 0))
    n_hidden = 1 if are_known else rows.class_counts[codes]
    trials = replace(
        Trials.joined(parts, are_known),
        weights=rows.weights[ascending],
        gallery_sizes=np.full(len(codes), len(rows.by_class)) - n_hidden,
        groups=codes,
    )
    return trials.take(np.searchsorted(ascending, sample))
