"""The threshold that lets in a given share of strangers, and how sure that share is."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np
from scipy.special import betaincinv

from similarity_learn._gallery.evidence import EVIDENCE
from similarity_learn._shared.arrays import Array

CONFIDENCE = 0.9
ACCEPTS_TO_SEE = 10  # held-out strangers above the threshold, where the data has enough
# Three ways to score a match, as weights of its ``match_cues``; held-out rows choose. The second
# suits faces, where a stranger is like several people at once. The third suits embeddings.
SCORINGS = np.array([[1, 0, 0], [1, -0.5, 0], [0, 0, 1]])
MAX_GROWTH = 1.5  # of the gallery, after which a stand-in is stale


def match_cues(logits: Array, evidence: Array) -> Array:
    """Return each row's best logit, its second best, and the best's ridge output; (n, 3)."""
    best = np.arange(len(logits)), logits.argmax(axis=1)
    second = np.partition(logits, -2, axis=1)[:, -2] if logits.shape[1] > 1 else logits[best]
    second = np.where(np.isfinite(second), second, logits[best])  # a lone class counts twice
    return np.column_stack([logits[best], second, evidence[best][:, EVIDENCE.index("ridge")]])


@dataclass(frozen=True)
class ImpostorScores:
    """Rows that stood in for strangers: neither the learner nor the gallery had their class."""

    scores: Array
    gallery_sizes: Array  # how many rows it was compared with
    classes: Array  # a number that the rows of one class share
    matches: Array  # the code of its best class, for an enrolled row; otherwise -1

    def take(self, which: Array | slice) -> ImpostorScores:
        """Select some."""
        return ImpostorScores(*(getattr(self, field.name)[which] for field in fields(self)))

    @staticmethod
    def joined(parts: list[ImpostorScores]) -> ImpostorScores:
        """Pool several, in their order."""
        names = [field.name for field in fields(ImpostorScores)]
        return ImpostorScores(
            *(np.concatenate([getattr(p, name) for p in parts]) for name in names)
        )

    def latest(self, most: int, rate: float, gallery_size: int) -> ImpostorScores:
        """Drop the oldest beyond ``most``, and the stale ones as far as the others suffice."""
        n_fresh = int(np.count_nonzero(self._growth(gallery_size) <= MAX_GROWTH))
        least = int(ACCEPTS_TO_SEE / 2 / rate)
        return self.take(slice(-min(max(n_fresh, least), most), None))

    def _growth(self, gallery_size: int) -> Array:
        """A gallery of twice the size gives a stranger up to twice the chances."""
        return np.asarray(np.maximum(gallery_size / self.gallery_sizes, 1))

    def threshold(self, rate: float, gallery_size: int) -> float:
        """Return the lowest score such that, at this size, at most ``rate`` of them lie above.

        As in conformal prediction, the stranger to come counts as one more above it.
        """
        order = np.argsort(-self.scores, kind="stable")
        growth = self._growth(gallery_size)
        rates = _rate(1 + np.arange(len(order)), len(order) + 1, _running_mean(growth[order]))
        return float(self.scores[order[max(int(np.searchsorted(rates > rate, True)) - 1, 0)]])

    def interval(self, threshold: float, gallery_size: int) -> tuple[float, float]:
        """Return Clopper and Pearson's interval for the share that a threshold lets in.

        The rows of one class pass or fail together, so they count as fewer (Kish's design effect).
        """
        passes = self.scores >= threshold
        share = float(passes.mean())
        residuals = np.bincount(self.classes, passes - share)
        variance = max(len(passes) * share * (1 - share), 1e-12)
        n = len(passes) / max(float(residuals @ residuals / variance), 1)
        tail = (1 - CONFIDENCE) / 2
        low = betaincinv(n * share, n * (1 - share) + 1, tail) if share > 0 else 0.0
        high = betaincinv(n * share + 1, n * (1 - share), 1 - tail) if share < 1 else 1.0
        growth = self._growth(gallery_size)[passes if share > 0 else slice(None)].mean()
        return float(_rate(low, 1, growth)), float(_rate(high, 1, growth))


def rows_needed(rate: float) -> int:
    """Return how many stand-ins can show a rate at all."""
    return int(np.ceil(1 / rate)) - 1


def _rate(n_above: Array | float, n: int, growth: Array | float) -> Array:
    """Return the share that passes at least once in ``growth`` independent chances."""
    return np.asarray(1 - (1 - n_above / n) ** growth)


def _running_mean(values: Array) -> Array:
    return np.asarray(np.cumsum(values) / np.arange(1, len(values) + 1))
