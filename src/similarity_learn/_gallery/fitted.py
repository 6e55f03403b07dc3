"""A fitted gallery as one immutable value. Enrolling, removing and calibrating return a new one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from similarity_learn._gallery.enrolled import enrolled_trials, makeup_of
from similarity_learn._gallery.evidence import evidence_for
from similarity_learn._gallery.measuring import NO_TRIALS, Figures, HeldOut, TrialSet, measure
from similarity_learn._gallery.rows import GalleryRows, Queries
from similarity_learn._gallery.strangers import match_cues
from similarity_learn._gallery.trials import Trials
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.checks.labels import as_list, indices_in, union

MAX_KNOWN_IN_USE = 10_000  # the latest are kept; so many measure a rate to half a point


@dataclass(frozen=True)
class FittedGallery:
    """The classes, their rows, and what is needed to decide among them."""

    classes: Array
    rows: GalleryRows
    rate: float | None  # the false-accept rate that ``fit`` was asked for
    held_out: HeldOut
    in_use: TrialSet = NO_TRIALS  # from ``calibrate``
    measured: Figures | None = None  # None after a change, which leaves it to ``figures``

    @cached_property
    def figures(self) -> Figures:
        """Measure the gallery at its first use. Threads that race for it get the same result."""
        if self.measured is not None:
            return self.measured
        enrolled = enrolled_trials(self.rows, self.held_out.evidence_weights, self.rate)
        return measure(self.held_out, enrolled, self.in_use, makeup_of(self.rows), self.rate)

    def with_figures(self) -> FittedGallery:
        """Return the gallery with its figures as a field, so that a file keeps them."""
        return replace(self, measured=self.figures)

    # Answers

    def evidence(self, queries: Queries) -> Iterator[tuple[slice, Array]]:
        """Yield blocks of queries and their evidence, (block, n_classes, 6)."""
        return evidence_for(queries, self.rows, self.rows.class_sizes)

    def probabilities(self, queries: Queries) -> Array:
        """Return each class's probability, (n_queries, n_classes)."""
        probabilities = np.empty((len(queries), len(self.classes)))
        for block, evidence in self.evidence(queries):
            probabilities[block] = softmax(evidence @ self.figures.evidence_weights, axis=1)
        probabilities[queries.is_blank] = self.rows.class_sizes / self.rows.class_sizes.sum()
        return probabilities

    def best_matches(self, queries: Queries) -> tuple[Array, Array]:
        """Return the code of each query's best class, and its score."""
        codes = np.empty(len(queries), np.intp)
        scores = np.empty(len(queries))
        for block, evidence in self.evidence(queries):
            logits = evidence @ self.figures.evidence_weights
            codes[block] = logits.argmax(axis=1)
            scores[block] = match_cues(logits, evidence) @ self.figures.cue_weights
        codes[queries.is_blank] = self.rows.class_sizes.argmax()
        return codes, scores

    def decisions(self, queries: Queries) -> Array:
        """Return the code of each query's class, or -1 for a stranger."""
        codes, scores = self.best_matches(queries)
        if (threshold := self.figures.threshold) is None:
            return codes
        return np.where((scores > threshold) & ~queries.is_blank, codes, -1)

    # Changes

    def enrolled(self, new: Queries, labels: Array) -> FittedGallery:
        """Return the gallery with more rows, which have these labels."""
        gallery = self._with_classes(union([self.classes, labels]))
        rows = gallery.rows.extended(new, indices_in(labels, gallery.classes))
        require_rows_in_each_class(gallery.classes, rows.class_sizes)
        return replace(gallery, rows=rows)

    def without(self, codes: Array) -> FittedGallery:
        """Return the gallery without some classes."""
        rows = self.rows.take(np.flatnonzero(~np.isin(self.rows.codes, codes)))
        return replace(self, rows=rows)._with_classes(np.delete(self.classes, codes))

    def _with_classes(self, classes: Array) -> FittedGallery:
        """Return the gallery with its codes referring to another sorted list of classes."""
        new_codes = indices_in(self.classes, classes)

        def renumbered(trials: TrialSet) -> TrialSet:
            return trials._replace(known=trials.known.renumbered(new_codes))

        rows = replace(self.rows, codes=new_codes[self.rows.codes])
        held_out = replace(self.held_out, trials=renumbered(self.held_out.trials))
        return FittedGallery(classes, rows, self.rate, held_out, renumbered(self.in_use))

    def calibrated(self, new: Queries, codes: Array) -> FittedGallery:
        """Return the gallery with the trials of rows from use. A stranger's code is -1."""
        known = np.flatnonzero((codes >= 0) & ~new.is_blank)[-MAX_KNOWN_IN_USE:]
        # A copy of a gallery row always matches, and so says nothing about new rows.
        known = known[self.rows.are_new(new.take(known), codes[known])]
        strangers = np.flatnonzero((codes < 0) & ~new.is_blank & (self.rate is not None))
        if len(known) + len(strangers) == 0:
            raise ValueError(
                "No row of X says anything about this gallery. Each is blank, is in the gallery "
                "already, or is a stranger although no false_accept_rate is set. Pass new rows."
            )
        of_known = [self.in_use.known, *self._trials(new.take(known), codes[known])]
        of_strangers = [self.in_use.strangers, *self._trials(new.take(strangers), None)]
        in_use = TrialSet(
            Trials.joined(of_known, are_known=True).distinct().take(slice(-MAX_KNOWN_IN_USE, None)),
            Trials.joined(of_strangers, are_known=False).distinct(),
        )
        return replace(self, in_use=in_use, measured=None)

    def _trials(self, queries: Queries, truth: Array | None) -> Iterator[Trials]:
        for block, evidence in self.evidence(queries):
            logits = evidence @ self.held_out.evidence_weights
            of_block = None if truth is None else truth[block]
            yield Trials.of(evidence, logits, of_block, len(self.rows.by_class))


def require_rows_in_each_class(classes: Array, sizes: Array) -> None:
    """Refuse a class whose rows are all blank, as nothing could ever match it."""
    if not sizes.all():
        raise ValueError(
            f"The class {as_list(classes)[sizes.argmin()]!r} has only blank rows, such as empty "
            "texts or images of one colour. Drop it, or give it a row with some content."
        )
