import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

from similarity_learn._supervision.scorers import NeighborScorer, PairScorer, score_embedding


@pytest.mark.parametrize("euclidean", [False, True])
@pytest.mark.parametrize("queries", [np.arange(24, 36), np.arange(24)], ids=["held out", "inside"])
def test_the_neighbor_score_is_the_mean_soft_margin(euclidean, queries):
    Z = np.random.RandomState(0).randn(36, 4)
    classes = np.r_[np.repeat([0, 1, 2], 8), np.arange(12) % 3]
    points = Z if euclidean else normalize(Z)
    distances = cdist(points[queries], points[:24])
    distances[distances == 0] = np.inf
    own = classes[queries, None] == classes[:24]
    p, q = (np.where(mask, distances, np.inf).min(1) for mask in (own, ~own))
    scorer = NeighborScorer(classes, 24, queries, 0.0, euclidean)
    assert score_embedding(scorer, Z) == pytest.approx(expit((q - p) / (q + p) / 0.02).mean(), 1e-4)


def test_the_pair_score_is_the_area_under_the_roc_curve():
    Z = normalize(np.random.RandomState(0).randn(40, 3))
    expected = roc_auc_score(np.arange(20) < 7, (Z[::2] * Z[1::2]).sum(1))
    assert score_embedding(PairScorer(np.arange(40).reshape(-1, 2), 7), Z) == pytest.approx(
        expected
    )
