"""The model of a match that needs no labels.

A fixed sum of features ranks the candidate pairs. Among the higher scores, those of different
records thin out exponentially, and duplicates form a bump. A mixture of the two gives the first
probabilities, and a logistic regression on its sure pairs then learns which fields count.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from scipy.stats import norm

from similarity_learn._records.logistic import fit_logistic
from similarity_learn._records.rivals import CONFLICT, FEATURES
from similarity_learn._shared.arrays import Array

# These features each count once in the first score, and a conflict of codes counts against it.
SUMMED = [
    *((view, "similarity") for view in ("whole", "contained", "fields", "code")),
    *((view, "over background") for view in ("whole", "contained", "fields")),
    ("whole", "over one rival"),
]
# A table with fewer candidate pairs shows no distribution, and gets this threshold and slope.
MIN_PAIRS = 200
USUAL_THRESHOLD, USUAL_SLOPE = 3.5, 3.0
# The mixture is fitted to this share of the scores. Where most candidates are duplicates, it takes
# more, so that it still has the second share of those that do not stand out.
TAIL_SHARE, LEAST_TAIL_SHARE = 0.3, 0.15
# Records that share one field, such as a postcode, form a bump too. So the bump of duplicates must
# lie where these features typically reach these values.
LEAST_AT_BUMP = {("contained", "similarity"): 0.55, ("whole", "over background"): 0.15}
# Families of similar records thicken the tail, which passes for a low bump. So a bump counts only
# if its probability reaches CLEAR_PEAK, or if it holds MANY_LINKS for each record. Without one,
# only records that are nearly equal, and like no others, are linked.
CLEAR_PEAK = 0.8
MANY_LINKS = 0.25
STRICT_THRESHOLD = 5.0
MUTUAL_THRESHOLD = 3.0  # which few best partners reached in tables that did not overlap
CONTAINED_DESPITE_CODES = 0.75  # if most links' codes conflict, the rest must agree this well
LEAST_WIDTH = 0.05  # of the bump, as a share of the tail's range
N_BINS = 200
N_ROUNDS = 3
SURE = 0.8  # a pair is sure above this share of the highest probability, or below 1 minus this
MIN_SURE = 20  # fewer sure matches teach nothing
PENALTY = 0.03  # for each sure match. It is strong, because the labels are the model's own.
MAX_TRAINING_PAIRS = 50_000  # of each kind
LEAST_SPREAD = 0.05  # so that a feature that hardly varies is not blown up


class Linear(NamedTuple):
    """A pair's logit is a weighted sum of its features."""

    weights: Array
    intercept: float

    def __call__(self, features: Array) -> Array:
        return np.asarray(features @ self.weights.astype(features.dtype), float) + self.intercept


def learn_without_labels(features: Array, sources: Array) -> Linear:
    """Learn from the features of all candidate pairs, and each record's source."""
    weights = np.zeros(features.shape[1])
    weights[[FEATURES.index(feature) for feature in SUMMED]] = 1
    weights[CONFLICT] = -1
    scores = Linear(weights, 0)(features)
    if len(scores) < MIN_PAIRS:
        return _cut_at(USUAL_THRESHOLD, weights)
    shares = [np.mean(features[:, FEATURES.index(key)] < x) for key, x in LEAST_AT_BUMP.items()]
    below_tail = min(1 - TAIL_SHARE, (1 - LEAST_TAIL_SHARE) * max(shares))
    probabilities = _mixture(scores, *np.quantile(scores, [below_tail, max(shares)]))
    is_link = probabilities > 0.5
    if _is_believable(features[is_link], probabilities.max(), len(sources)):
        model = _cut_at((scores[is_link].min() + scores[~is_link].max()) / 2, weights)
    else:
        # Two tables may overlap widely without a bump. Then many records are each other's best.
        is_mutual = features[:, FEATURES.index(("whole", "over both rivals"))] > 0
        is_link = is_mutual & (scores > MUTUAL_THRESHOLD)
        n_matchable = len(sources) - np.bincount(sources).max()
        if not 0 < MANY_LINKS * n_matchable <= is_link.sum():
            return _cut_at(STRICT_THRESHOLD, weights)
        model = _cut_at(USUAL_THRESHOLD, weights)
        probabilities = np.select([is_link, is_mutual], [1, 0.5], 0)
    for _ in range(N_ROUNDS):
        matches = np.flatnonzero(probabilities > max(SURE * probabilities.max(), 0.5))
        others = np.flatnonzero(probabilities < 1 - SURE)
        if min(len(matches), len(others)) < MIN_SURE:
            break
        model = _trained_on(features, matches, others)
        probabilities = expit(model(features))
    return model


def _is_believable(links: Array, peak: float, n_records: int) -> bool:
    """Whether a bump holds duplicates, judged by its links' features and highest probability."""
    if peak < CLEAR_PEAK and len(links) < MANY_LINKS * n_records:
        return False
    contained = np.median(links[:, FEATURES.index(("contained", "similarity"))])
    return bool(np.median(links[:, CONFLICT]) == 0 or contained >= CONTAINED_DESPITE_CODES)


def _cut_at(threshold: float, weights: Array) -> Linear:
    return Linear(USUAL_SLOPE * weights, -USUAL_SLOPE * threshold)


def _mixture(scores: Array, start: float, lowest: float) -> Array:
    """Return each pair's probability of lying in the bump, whose centre is above ``lowest``."""
    span = scores.max() - start
    if span < 1e-3 or lowest >= scores.max():
        return np.zeros(len(scores))
    x, least = (scores - start) / span, max((lowest - start) / span, 0)
    counts, edges = np.histogram(x[x > 0], N_BINS, (0, 1))
    centers = (edges[:-1] + edges[1:]) / 2

    def log_densities(parameters: Array, x: Array) -> tuple[Array, Array]:
        log_scale, log_odds, mean, log_width = parameters
        tail = log_expit(-log_odds) - log_scale - x / np.exp(log_scale)
        return tail, log_expit(log_odds) + norm.logpdf(x, mean, np.exp(log_width))

    def loss(parameters: Array) -> float:
        return float(-counts @ np.logaddexp(*log_densities(parameters, centers)) / counts.sum())

    bounds = [(-9, 1), (-15, 3), (least, 1), (np.log(LEAST_WIDTH), 0)]
    log_scale = np.log(np.median(x[x > 0]))
    starts = [[log_scale, -2, least + share * (1 - least), -1.8] for share in (0.3, 0.8)]
    best = min((minimize(loss, each, bounds=bounds) for each in starts), key=lambda fit: fit.fun).x
    # Beyond the bump's centre, a higher score must not lower the probability.
    tail, bump = log_densities(best, x.clip(0, best[2]))
    return np.asarray(expit(bump - tail) * (x > 0))


def _trained_on(features: Array, matches: Array, others: Array) -> Linear:
    """Fit a logistic regression to sure pairs."""
    steps = [1 + len(each) // MAX_TRAINING_PAIRS for each in (matches, others)]
    samples = [matches[:: steps[0]], others[:: steps[1]]]
    sizes = list(map(len, samples))
    X, weights = features[np.concatenate(samples)].astype(float), np.repeat(steps, sizes)
    mean, factors = standardization(features)
    design = np.c_[np.ones(len(X)), (X - mean) * factors]
    spreads = np.r_[100, np.full(X.shape[1], (PENALTY * len(matches)) ** -0.5)]
    w = fit_logistic(design, np.repeat([1, 0], sizes), weights, np.zeros(len(X)), spreads).mean
    return Linear(w[1:] * factors, float(w[0] - w[1:] * factors @ mean))


def standardization(features: Array) -> tuple[Array, Array]:
    """Return the features' means, and one over their spreads."""
    if len(features) == 0:
        return np.zeros(features.shape[1]), np.ones(features.shape[1])
    sample = features[:: 1 + len(features) // MAX_TRAINING_PAIRS].astype(float)
    return sample.mean(axis=0), 1 / np.maximum(sample.std(axis=0), LEAST_SPREAD)
