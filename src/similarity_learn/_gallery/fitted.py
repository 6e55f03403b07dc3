"""A fitted gallery as one immutable value. Enrolling and removing return a new one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from similarity_learn._gallery.evidence import evidence_for
from similarity_learn._gallery.rows import GalleryRows, Queries, merged_weights
from similarity_learn._gallery.strangers import ImpostorScores, match_cues, n_impostors_for
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.checks.labels import as_list, indices_in, union
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.sampling import class_sample, content_ids, rank_within_class, shuffle

IMPOSTORS_PER_CLASS = 20  # at most, from an enrolled class, so that no one class sets the threshold


@dataclass(frozen=True)
class Measurement:
    """What the held-out rows of ``fit`` showed."""

    evidence_weights: Array  # (6,): turn a class's evidence into its logit
    cue_weights: Array  # (3,): turn a row's ``match_cues`` into its match score
    accuracy: float | None  # None if too few rows could be held out
    known_scores: Array  # the match scores of the held-out rows of known classes
    known_weights: Array
    impostors: ImpostorScores | None  # None without a false-accept rate


class Rejection(NamedTuple):
    """The threshold for strangers and its two error rates. All are None without a rate."""

    threshold: float | None = None
    false_reject_rate: float | None = None
    false_accept_interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class FittedGallery:
    """The classes, their rows, and what is needed to decide among them."""

    classes: Array
    rows: GalleryRows
    rate: float | None  # the false-accept rate that ``fit`` was asked for
    measurement: Measurement
    newcomers: ImpostorScores | None  # enrolled rows of new classes, which also act as impostors

    # Answers

    def evidence(
        self, queries: Queries, hidden: Array | None = None
    ) -> Iterator[tuple[slice, Array]]:
        """Yield blocks of queries and their evidence, (block, n_classes, 6)."""
        return evidence_for(queries, self.rows, self.class_sizes, hidden)

    @cached_property
    def class_sizes(self) -> Array:
        """The total weight of each class."""
        return np.bincount(self.rows.codes, self.rows.weights, len(self.classes))

    def probabilities(self, queries: Queries) -> Array:
        """Return each class's probability, (n_queries, n_classes)."""
        probabilities = np.empty((len(queries), len(self.classes)))
        for block, evidence in self.evidence(queries):
            probabilities[block] = softmax(evidence @ self.measurement.evidence_weights, axis=1)
        probabilities[queries.is_blank] = self.class_sizes / self.class_sizes.sum()
        return probabilities

    def best_matches(self, queries: Queries, hidden: Array | None = None) -> tuple[Array, Array]:
        """Return the code of each query's best class, other than its hidden one, and its score."""
        codes = np.empty(len(queries), np.intp)
        scores = np.empty(len(queries))
        for block, evidence in self.evidence(queries, hidden):
            logits = evidence @ self.measurement.evidence_weights
            if hidden is not None:
                logits[np.arange(len(logits)), hidden[block]] = -np.inf
            codes[block] = logits.argmax(axis=1)
            scores[block] = match_cues(logits, evidence) @ self.measurement.cue_weights
        codes[queries.is_blank] = self.class_sizes.argmax()
        return codes, scores

    def decisions(self, queries: Queries) -> Array:
        """Return the code of each query's class, or -1 for a stranger."""
        codes, scores = self.best_matches(queries)
        threshold = self.rejection.threshold
        return (
            codes
            if threshold is None
            else np.where((scores > threshold) & ~queries.is_blank, codes, -1)
        )

    @cached_property
    def rejection(self) -> Rejection:
        """The threshold for the gallery as it is now, and what it costs."""
        measured = self.measurement
        if self.rate is None or measured.impostors is None or self.newcomers is None:
            return Rejection()
        size = int(np.count_nonzero(self.rows.weights))
        # The newcomers are numbered by the gallery's codes, so those of fit need other numbers.
        earlier = replace(
            measured.impostors, classes=measured.impostors.classes + len(self.classes)
        )
        impostors = earlier.followed_by(self.newcomers)
        if len(self.newcomers.scores):
            most = max(len(earlier.scores), n_impostors_for(self.rate))
            impostors = impostors.latest(most, self.rate, size)
        threshold = impostors.threshold(self.rate, size)
        false_reject_rate = None
        if len(measured.known_scores):
            is_rejected = measured.known_scores <= threshold
            false_reject_rate = float(np.average(is_rejected, weights=measured.known_weights))
        return Rejection(threshold, false_reject_rate, impostors.interval(threshold, size))

    # Changes

    def enrolled(self, new: Queries, labels: Array) -> FittedGallery:
        """Return the gallery with more rows, which have these labels."""
        is_of_new_class = indices_in(labels, self.classes) < 0
        gallery = self._with_classes(union([self.classes, labels]))
        codes = indices_in(labels, gallery.classes)
        ids = content_ids(Rows(new.features))
        weights = merged_weights(ids, codes, 1.0 * ~new.is_blank)
        gallery = replace(gallery, rows=gallery.rows.extended(new, codes, weights))
        require_rows_in_each_class(gallery.classes, gallery.class_sizes)
        newcomers = np.flatnonzero(is_of_new_class & (weights > 0))
        newcomers = newcomers[np.argsort(ids[newcomers], kind="stable")]
        return gallery._with_newcomers(new.take(newcomers), codes[newcomers])

    def _with_newcomers(self, new: Queries, codes: Array) -> FittedGallery:
        """Score rows of new classes as impostors, against all the other classes."""
        if self.newcomers is None or self.rate is None or len(codes) == 0:
            return self
        most = n_impostors_for(self.rate)
        priority = shuffle(len(codes), 0)
        sample = np.flatnonzero(rank_within_class(codes, priority) < IMPOSTORS_PER_CLASS)
        sample = sample[class_sample(codes[sample], priority[sample], most)]
        own = codes[sample]
        matches, scores = self.best_matches(new.take(sample), hidden=own)
        counts = np.bincount(self.rows.codes, self.rows.weights > 0)
        added = ImpostorScores(scores, counts.sum() - counts[own], own, matches)
        return replace(self, newcomers=self.newcomers.followed_by(added).take(slice(-most, None)))

    def without(self, codes: Array) -> FittedGallery:
        """Return the gallery without some classes."""
        rows = self.rows.take(np.flatnonzero(~np.isin(self.rows.codes, codes)))
        newcomers = self.newcomers
        if newcomers is not None:  # a score is void if it came from a removed class
            is_void = np.isin(newcomers.classes, codes) | np.isin(newcomers.matches, codes)
            newcomers = newcomers.take(~is_void)
        gallery = replace(self, rows=rows, newcomers=newcomers)
        return gallery._with_classes(np.delete(self.classes, codes))

    def _with_classes(self, classes: Array) -> FittedGallery:
        """Return the gallery with its codes referring to another sorted list of classes."""
        new_codes = indices_in(self.classes, classes)
        rows = replace(self.rows, codes=new_codes[self.rows.codes])
        newcomers = self.newcomers and replace(
            self.newcomers,
            classes=new_codes[self.newcomers.classes],
            matches=new_codes[self.newcomers.matches],
        )
        return replace(self, classes=classes, rows=rows, newcomers=newcomers)


def require_rows_in_each_class(classes: Array, sizes: Array) -> None:
    """Refuse a class whose rows are all blank, as nothing could ever match it."""
    if not sizes.all():
        raise ValueError(
            f"The class {as_list(classes)[sizes.argmin()]!r} has only blank rows, such as empty "
            "texts or images of one colour. Drop it, or give it a row with some content."
        )
