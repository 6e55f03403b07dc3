import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

from similarity_learn._supervision import scorers
from similarity_learn._supervision.scorers import NeighborScorer, PairScorer, score_embedding


def wins(p, q):
    return expit((q - p - scorers.LEAST_MARGIN) / (q + p) / scorers.TEMPERATURE)


@pytest.mark.parametrize("euclidean", [False, True])
@pytest.mark.parametrize(
    ("queries", "n_parts"),
    [(np.arange(24, 36), 1), (np.arange(24, 36), 2), (np.arange(24), 1)],
    ids=["held out", "with a vote", "inside"],
)
def test_the_neighbor_score_is_the_weighted_mean_soft_margin(euclidean, queries, n_parts):
    rng = np.random.RandomState(0)
    Z = rng.randn(36, 4)
    weights = rng.rand(len(queries))
    classes = np.r_[np.repeat([0, 1, 2], 8), np.arange(12) % 3]
    points = Z if euclidean else normalize(Z)
    distances = cdist(points[queries], points[:24])
    distances[distances == 0] = np.inf
    by_part = distances.reshape(-1, 3, n_parts, 8 // n_parts).min(3)
    own = classes[queries, None] == np.arange(3)
    rules = []
    for by_class in (by_part.min(2), np.sqrt(np.mean(by_part**2, 2))):
        other = np.where(own, np.inf, by_class).min(1)
        rules.append(np.average(wins(by_class[own], other), weights=weights))
    share = scorers.BETTER_RULE_SHARE
    expected = share * max(rules) + (1 - share) * min(rules)

    parts = np.arange(24) % 8 // (8 // n_parts)
    scorer = NeighborScorer(classes, parts, queries, weights, 0.0, euclidean)
    assert score_embedding(scorer, Z) == pytest.approx(expected, 1e-3)


def test_the_pair_score_is_the_weighted_area_under_the_roc_curve():
    rng = np.random.RandomState(0)
    Z = normalize(rng.randn(40, 3))
    weights = rng.rand(20)
    expected = roc_auc_score(np.arange(20) < 7, (Z[::2] * Z[1::2]).sum(1), sample_weight=weights)
    scorer = PairScorer(np.arange(40).reshape(-1, 2), weights, 7)
    assert score_embedding(scorer, Z) == pytest.approx(expected)


@pytest.mark.parametrize("noise", [0, 1e-7])
def test_an_output_that_tells_nothing_apart_scores_nothing(noise):
    Z = 1 + noise * np.random.RandomState(0).randn(30, 2)
    classes = np.r_[np.repeat([0, 1, 2], 8), np.arange(6) % 3]
    neighbors = NeighborScorer(classes, np.zeros(24, int), np.arange(24, 30), np.ones(6), 0.04)
    assert score_embedding(neighbors, Z) < 1e-3
    assert score_embedding(PairScorer(np.arange(30).reshape(-1, 2), np.ones(15), 7), Z) == 0
