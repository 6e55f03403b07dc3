"""Rows whose true answer is known, as the evidence that they gave against a gallery.

In biometrics such a comparison is a *trial*. It keeps the evidence for a row's best few classes,
and not the row. That is enough to score the row again when the evidence's weights change.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.special import entr, softmax

from similarity_learn._gallery.evidence import EVIDENCE
from similarity_learn._gallery.strangers import match_cues
from similarity_learn._shared.arrays import Array, reciprocal
from similarity_learn._shared.nearest import smallest
from similarity_learn._shared.softmax import fit_weights

N_CANDIDATES = 16  # classes that a known row keeps
N_STRANGER_CANDIDATES = 3  # a stranger's score needs only its best two, under any likely weights
ABSENT = -1  # in place of a class that was removed, or that a small gallery did not have
UNNAMED = -2  # in place of a class that a file of format 3 did not record


@dataclass(frozen=True)
class Trials:
    """Each array has one entry for each row."""

    evidence: Array  # (n, k, 6)
    candidates: Array  # (n, k): the codes of those classes. A known row's own class is the first.
    # All other classes count as one, with the logit rest · w + entropy. That is their log-sum-exp,
    # to first order around the weights that chose the candidates.
    rest: Array  # (n, 6)
    rest_entropy: Array  # -inf if there are no others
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
        rest, entropy = np.zeros((n, len(EVIDENCE))), np.full(n, -np.inf)
        if truth is not None and n_classes > k:
            np.put_along_axis(costs, best, np.inf, axis=1)
            shares = softmax(-costs, axis=1)
            rest, entropy = np.einsum("ij,ijk->ik", shares, evidence), entr(shares).sum(axis=1)
        sizes, groups = np.full(n, gallery_size), np.zeros(n, np.intp)
        return cls(kept, candidates, rest.astype(np.float32), entropy, np.ones(n), sizes, groups)

    @classmethod
    def joined(cls, parts: list[Trials], are_known: bool) -> Trials:
        """Put the trials of several parts, or of none, one after the other."""
        truth = np.zeros(1, np.intp) if are_known else None
        parts = parts or [cls.of(np.zeros((1, 1, 6)), np.zeros((1, 1)), truth, 1).take(slice(0))]
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, which: Array | slice) -> Trials:
        """Select some."""
        return Trials(*(getattr(self, field.name)[which] for field in fields(self)))

    def distinct(self) -> Trials:
        """Drop repeated trials, which are no new evidence, and count the others as independent."""
        keys = np.c_[
            self.evidence[:, :2].reshape(-1, 2 * len(EVIDENCE)).round(4), self.candidates[:, 0]
        ]
        first = np.sort(np.unique(keys, axis=0, return_index=True)[1])
        return replace(self.take(first), groups=np.arange(len(first)))

    def with_total_weight(self, total: float) -> Trials:
        """Scale the weights to a sum."""
        return replace(self, weights=self.weights * (total / (self.weights.sum() or 1)))

    def renumbered(self, new_codes: Array) -> Trials:
        """Give known rows' classes new codes. A class of code ABSENT is erased, with its rows."""
        candidates = np.r_[new_codes, UNNAMED, ABSENT].astype(np.int32)[self.candidates]
        is_erased = (candidates == ABSENT) & (self.candidates != ABSENT)
        if (new_codes != ABSENT).all():
            return replace(self, candidates=candidates)
        evidence = self.evidence * ~is_erased[:, :, None]
        votes = evidence[:, :, EVIDENCE.index("vote")]  # the other classes share the whole vote
        votes *= reciprocal((votes * (candidates != ABSENT)).sum(axis=1, keepdims=True))
        with np.errstate(divide="ignore"):
            entropy = self.rest_entropy + np.log(np.mean(new_codes != ABSENT))
        trials = replace(self, evidence=evidence, candidates=candidates, rest_entropy=entropy)
        return trials.take(~is_erased[:, 0])

    def _with_rest(self) -> tuple[Array, Array]:
        """Return the evidence (n, k + 1, 6), with the other classes last, and its offsets."""
        evidence = np.concatenate([self.evidence, self.rest[:, None]], axis=1, dtype=np.float64)
        return evidence, np.c_[np.where(self.candidates == ABSENT, -np.inf, 0), self.rest_entropy]

    def outcomes(self, evidence_weights: Array) -> tuple[Array, Array]:
        """Return whether each row's own class wins, and its ``match_cues``. A tie is shared."""
        evidence, offsets = self._with_rest()
        logits = np.where(np.isfinite(offsets), evidence @ evidence_weights, -np.inf)
        is_best = logits == logits.max(axis=1, keepdims=True)
        return is_best[:, 0] / is_best.sum(axis=1), match_cues(logits, evidence)

    def best_evidence_weights(self, has_ridge: bool = True) -> Array:
        """Return the weights under which known rows' own classes are the most likely."""
        evidence, offsets = self._with_rest()
        evidence[:, :, EVIDENCE.index("ridge")] *= has_ridge
        is_present = np.isfinite(offsets)
        counts = is_present.sum(axis=1)
        weights = self.weights * self.weights.sum() / (self.weights @ self.weights)
        folds, fold_offsets = [], []
        for count in np.unique(counts):  # rows with equally many classes form one fold
            is_taken = is_present & (counts == count)[:, None]
            of_rows = weights[counts == count]
            shape = len(of_rows), count
            folds.append((evidence[is_taken].reshape(*shape, -1), np.zeros(shape[0], int), of_rows))
            fold_offsets.append(offsets[is_taken].reshape(shape))
        return fit_weights(folds, fold_offsets)
