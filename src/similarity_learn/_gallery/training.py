"""The steps of ``GalleryClassifier.fit``: build a gallery, and measure it on held-out rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import NamedTuple

import numpy as np

from similarity_learn._gallery.evidence import EVIDENCE, Enrolled, InputSpace, Queries
from similarity_learn._gallery.growing import GrowingRows
from similarity_learn._gallery.strangers import (
    ACCEPTS_TO_SEE,
    SCORINGS,
    ImpostorScores,
    match_cues,
    rows_needed,
)
from similarity_learn._learners.checks.supervision import make_dataset
from similarity_learn._learners.solve.data.marginals import Marginals
from similarity_learn._learners.solve.data.outliers import find_outliers
from similarity_learn._learners.solve.features.scaling import feature_scale
from similarity_learn._shared.arrays import Array, is_sparse
from similarity_learn._shared.checks import params as check
from similarity_learn._shared.checks.inputs import take_rows
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.sampling import content_ids, number_by_content, shuffle
from similarity_learn._shared.softmax import fit_weights
from similarity_learn._shared.splits import Split, make_splits
from similarity_learn._shared.types import CVLike, MatrixLike
from similarity_learn._shared.wrapping.held_out import (
    ENOUGH_ROWS,
    N_FOLDS,
    Similarity,
    class_splits,
    held_out_folds,
    is_prefit,
)

MIN_HELD_OUT = 6  # one for each weight
MAX_QUERIES = 2000  # of one fold, beyond which a sample serves
MAX_EVIDENCE = 6_000_000  # pairs of a held-out row and a class that one fold holds in memory
NEAREST_ROW_ALONE = np.eye(len(EVIDENCE))[0]  # the weights where nothing can be measured


def probes_of(similarity: Similarity, X: MatrixLike, space: InputSpace) -> Queries:
    """Map rows as a gallery compares them. The results never share memory with X."""
    inputs = Rows(similarity.inputs(X), steps=(space.prepare,))
    return Queries(similarity.outputs(X), inputs.compact())


def merged_weights(ids: Array, codes: Array, weights: Array) -> Array:
    """Give the first copy of a row, within its class, the weight of all; the others get none."""
    _, first, copies = np.unique(ids * (codes.max() + 1) + codes, True, True)
    merged = np.zeros(len(ids))
    merged[first] = np.bincount(copies, weights)
    return merged


class Calibration(NamedTuple):
    """What the held-out rows of known classes showed."""

    weights: Array  # of the evidence
    cues: Array  # each row's ``match_cues``
    row_weights: Array
    accuracy: float | None


@dataclass(frozen=True)
class Training:
    """The checked arguments of a fit, without the rows of weight zero."""

    X: MatrixLike
    y: Array  # as the learner gets it
    codes: Array
    sample_weight: Array | None
    groups: Array | None
    similarity: Similarity  # fitted on all rows
    seed: int

    @cached_property
    def weights(self) -> Array:
        """Each row's weight."""
        return np.ones(len(self.y)) if self.sample_weight is None else self.sample_weight

    @cached_property
    def ids(self) -> Array:
        """A number for each row that its copies share, whatever the rows' order."""
        return content_ids(Rows(self.similarity.inputs(self.X)))

    @cached_property
    def classes(self) -> Array:
        """Each row's class, numbered so that the classes' names change no fold."""
        return number_by_content(self.codes, self.ids, self.weights)

    def refit(self, rows: Array) -> Similarity:
        """Fit the learner on some rows."""
        weights = None if self.sample_weight is None else self.sample_weight[rows]
        return self.similarity.refit(take_rows(self.X, rows), self.y[rows], sample_weight=weights)

    def gallery(self, similarity: Similarity, rows: Array | None = None) -> Enrolled:
        """Enrol some rows, or all. The codes of their classes are closed up."""
        X = self.X if rows is None else take_rows(self.X, rows)
        which = slice(None) if rows is None else rows
        codes = np.unique(self.codes[which], return_inverse=True)[1]
        space = _input_space(similarity, X, codes, self.weights[which])
        probes = probes_of(similarity, X, space)
        weights = merged_weights(self.ids[which], codes, self.weights[which])
        weights /= weights[weights > 0].mean()
        outputs, inputs = GrowingRows.of(probes.outputs), GrowingRows.of(probes.inputs)
        return Enrolled(outputs, inputs, codes, weights, space, similarity.width)

    def row_splits(self, cv: CVLike) -> list[Split]:
        """Keep copies, or groups, together. A class with only one of those is never held out."""
        units = self.ids if self.groups is None else self.groups
        class_of_unit = np.unique(np.c_[self.classes, units], axis=0)[:, 0]
        can_spare = np.bincount(class_of_unit)[self.classes] > 1
        units = np.where(np.isin(units, units[can_spare]), units, -1)
        strata = np.full(units.max() + 2, self.classes.max())
        np.minimum.at(strata, units, self.classes)  # a group may hold several classes
        return make_splits(units, _n_folds(cv), self.seed, strata[units])

    def calibrate(self, splits: list[Split], enough: float) -> Calibration:
        """Fit the evidence's weights on held-out rows whose class is in their fold's gallery."""
        splits = [(t, h[np.isin(self.codes[h], self.codes[t])]) for t, h in splits]
        folds = []
        for held, weights, present, evidence in self._evidence(splits, enough):
            truth = np.searchsorted(present, self.codes[held])
            folds.append((np.concatenate(list(evidence)), truth, weights))
        if sum(len(truth) for _, truth, _ in folds) < MIN_HELD_OUT:
            return Calibration(NEAREST_ROW_ALONE, np.empty((0, 3)), np.empty(0), None)
        row_weights = np.concatenate([weights for _, _, weights in folds])
        w = fit_weights([(E, truth, weights / row_weights.mean()) for E, truth, weights in folds])
        cues = np.concatenate([match_cues(E @ w, E) for E, _, _ in folds])
        is_right = [(E @ w).argmax(axis=1) == truth for E, truth, _ in folds]
        accuracy = float(np.average(np.concatenate(is_right), weights=row_weights))
        return Calibration(w, cues, row_weights, accuracy)

    def stand_ins(
        self, cv: CVLike, known: Calibration, rate: float
    ) -> tuple[ImpostorScores, Array]:
        """Score the rows of classes that are held out whole, from the learner too.

        Also return the scoring under which the rate costs the fewest known rows.
        """
        splits = class_splits(self.classes, _n_folds(cv), self.seed)
        enough = n_stand_ins(rate)
        cues, sizes, classes = [], [], []
        for held, _, present, evidence in self._evidence(splits, enough, least_queries=enough):
            cues += [match_cues(E @ known.weights, E) for E in evidence]
            # A fold's gallery is smaller, which lets fewer in. But a learner that had fewer classes
            # lets more in, and about makes up for that.
            counted = np.isin(self.codes, present) | (not is_prefit(self.similarity.model))
            sizes += [len(np.unique(self.ids[counted]))] * len(held)
            classes += self.classes[held].tolist()
        require_rows_for(rate, len(classes))

        def under(scoring: Array) -> ImpostorScores:
            scores = np.concatenate(cues) @ scoring
            return ImpostorScores(
                scores, np.array(sizes), np.array(classes), np.full(len(scores), -1)
            )

        def cost(scoring: Array) -> float:
            threshold = under(scoring).threshold(rate, len(np.unique(self.ids)))
            return float(known.row_weights @ (known.cues @ scoring <= threshold))

        best = min(SCORINGS, key=cost)
        return under(best), best

    def _evidence(
        self, splits: list[Split], enough: float, least_queries: float = 0
    ) -> Iterator[tuple[Array, Array, Array, Iterator[Array]]]:
        """Yield each fold's queries, their weights, its gallery's classes and their evidence."""
        # All rows give a class its size. In a fold it is smallest where a row was taken from it.
        sizes = np.bincount(self.codes, self.weights)
        most = int(max(min(MAX_QUERIES, MAX_EVIDENCE // len(sizes)), least_queries, 1))
        usable = [(t, h) for t, h in splits if len(h) and len(np.unique(self.codes[t])) > 1]
        sampled = [(train, self._distinct(held)[:most]) for train, held in usable]
        folds = held_out_folds(sampled, self.refit, enough)
        for fold, (_, held) in zip(folds, usable, strict=False):
            weights = np.zeros(len(self.y))
            weights[held] = merged_weights(self.ids[held], self.codes[held], self.weights[held])
            gallery = self.gallery(fold.similarity, fold.train)
            probes = probes_of(fold.similarity, take_rows(self.X, fold.held_out), gallery.space)
            present = np.unique(self.codes[fold.train])
            blocks = (evidence for _, evidence in gallery.evidence(probes, sizes[present]))
            yield fold.held_out, weights[fold.held_out], present, blocks

    def _distinct(self, rows: Array) -> Array:
        """Return the first copy of each row, in a random order that follows from their content."""
        first = np.unique(np.c_[self.ids[rows], self.classes[rows]], axis=0, return_index=True)[1]
        return np.asarray(rows[first[shuffle(len(first), self.seed)]])


def n_stand_ins(rate: float) -> int:
    """Return how many stand-ins for strangers are enough for a rate."""
    return int(max(ENOUGH_ROWS, ACCEPTS_TO_SEE / rate))


def _n_folds(cv: CVLike) -> int:
    return check.integer("cv", cv, least=2) if isinstance(cv, Integral) else N_FOLDS


def _input_space(similarity: Similarity, X: MatrixLike, codes: Array, weights: Array) -> InputSpace:
    """Centre the learner's inputs, and scale them as it did, so that no unit decides."""
    inputs = similarity.inputs(X)
    data = make_dataset(inputs, codes, weights)
    marginals = Marginals.of(replace(data, outliers=find_outliers(data)).without_outliers())
    learner = similarity.learner
    scale = getattr(learner, "scale_", None)
    if scale is None and learner is not None:
        scale = feature_scale(marginals, learner.chosen_params_["standardize"])
    return InputSpace(marginals.mean, scale, is_sparse(inputs))


def require_rows_for(rate: float, n_rows: int) -> None:
    """Refuse a rate that so few rows cannot show."""
    if n_rows < rows_needed(rate):
        raise ValueError(
            f"false_accept_rate={rate:g} takes at least {rows_needed(rate):,} different rows to "
            f"measure, and there are {n_rows:,}. Add rows, or ask for {1 / n_rows:.2g} or more."
        )
