"""Rows whose true answer is known, as the evidence that they gave against a gallery.

In biometrics such a comparison is a *trial*. It keeps the evidence for a row's best few classes,
and not the row. That is enough to score the row again when the evidence's weights change.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

import numpy as np

from similarity_learn._gallery.evidence import EVIDENCE
from similarity_learn._gallery.strangers import match_cues
from similarity_learn._shared.arrays import Array, reciprocal
from similarity_learn._shared.nearest import smallest
from similarity_learn._shared.softmax import fit_weights

N_CANDIDATES = 16  # classes that a known row keeps; the others have almost no probability
N_STRANGER_CANDIDATES = 3  # a stranger's score needs only its best two, under any likely weights
ABSENT = -1  # in place of a class that was removed, or that a small gallery did not have
UNNAMED = -2  # in place of a class that a file of format 3 did not record


@dataclass(frozen=True)
class Trials:
    """Each array has one entry for each row."""

    evidence: Array  # (n, k, 6)
    candidates: Array  # (n, k): the codes of those classes. A known row's own class is the first.
    weights: Array
    gallery_sizes: Array  # how many rows it was compared with
    groups: Array  # a number that rows share if they tend to pass or fail together

    @classmethod
    def of(cls, evidence: Array, logits: Array, truth: Array | None, gallery_size: int) -> Trials:
        """Keep the classes with the highest logits. ``truth`` is None for strangers."""
        n, n_classes = logits.shape
        k = N_STRANGER_CANDIDATES if truth is None else N_CANDIDATES
        costs = -logits
        if truth is not None:
            costs[np.arange(n), truth] = -np.finfo(costs.dtype).max
        best, found = smallest(costs, min(k, n_classes))
        candidates = np.full((n, k), ABSENT, np.int32)
        candidates[:, : best.shape[1]] = np.where(found < np.inf, best, ABSENT)
        kept = evidence[np.arange(n)[:, None], candidates].astype(np.float32)
        return cls(kept, candidates, np.ones(n), np.full(n, gallery_size), np.zeros(n, np.intp))

    @classmethod
    def joined(cls, parts: list[Trials], are_known: bool) -> Trials:
        """Put the trials of several parts, or of none, one after the other."""
        k = N_CANDIDATES if are_known else N_STRANGER_CANDIDATES
        evidence, candidates = np.empty((0, k, len(EVIDENCE)), np.float32), np.empty((0, k), "i4")
        parts = [cls(evidence, candidates, np.empty(0), *np.empty((2, 0), np.intp)), *parts]
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, which: Array | slice) -> Trials:
        """Select some."""
        return Trials(*(getattr(self, field.name)[which] for field in fields(self)))

    def with_total_weight(self, total: float) -> Trials:
        """Scale the weights to a sum."""
        return replace(self, weights=self.weights * (total / (self.weights.sum() or 1)))

    def renumbered(self, new_codes: Array) -> Trials:
        """Give known rows' classes new codes. A class of code ABSENT is erased, with its rows."""
        candidates = np.r_[new_codes, UNNAMED, ABSENT].astype(np.int32)[self.candidates]
        is_erased = (candidates == ABSENT) & (self.candidates != ABSENT)
        if not is_erased.any():
            return replace(self, candidates=candidates)
        evidence = self.evidence * ~is_erased[:, :, None]
        votes = evidence[:, :, EVIDENCE.index("vote")]  # the other classes share the whole vote
        votes *= reciprocal((votes * (candidates != ABSENT)).sum(axis=1, keepdims=True))
        trials = replace(self, evidence=evidence, candidates=candidates)
        return trials.take(~is_erased[:, 0])

    def logits(self, evidence_weights: Array) -> Array:
        """Return each candidate's logit, (n, k)."""
        return np.where(self.candidates == ABSENT, -np.inf, self.evidence @ evidence_weights)

    def cues(self, evidence_weights: Array) -> Array:
        """Return each row's ``match_cues``, (n, 3)."""
        return match_cues(self.logits(evidence_weights), self.evidence)

    def best_evidence_weights(self) -> Array:
        """Return the weights under which known rows' own classes are the most likely."""
        is_present = self.candidates != ABSENT
        counts = is_present.sum(axis=1)
        weights = self.weights * self.weights.sum() / (self.weights @ self.weights)
        folds = []
        for count in np.unique(counts):
            rows = np.flatnonzero(counts == count)
            evidence = self.evidence[rows][is_present[rows]].reshape(len(rows), count, -1)
            folds.append((evidence.astype(np.float64), np.zeros(len(rows), int), weights[rows]))
        return fit_weights(folds)
