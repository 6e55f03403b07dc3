"""The matcher's numerics, against direct computations."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from sklearn.metrics import adjusted_rand_score
from support import assert_close, customer_records

from similarity_learn import RecordMatcher
from similarity_learn._records import index
from similarity_learn._records.grouping import group
from similarity_learn._records.learning import Learning
from similarity_learn._records.logistic import fit_logistic
from similarity_learn._records.start import Linear, learn_without_labels
from similarity_learn._shared.verdicts import NO_VERDICTS

RNG = np.random.RandomState(0)
X = RNG.randn(80, 3)
SAME = RNG.rand(80) < expit(X @ [2, -1, 0])


def test_the_logistic_regression_finds_the_mode_of_its_posterior():
    weights, offsets, spreads = RNG.rand(80), RNG.randn(80), np.array([3, 1, 0.2])

    def loss(w):
        return ((w / spreads) ** 2).sum() / 2 - weights @ log_expit(
            (2 * SAME - 1) * (offsets + X @ w)
        )

    found = fit_logistic(X, SAME, weights, offsets, spreads).mean
    assert_close(found, minimize(loss, np.zeros(3)).x, 1e-4)


def test_held_out_logits_are_near_those_of_a_refit():
    start = Linear(np.array([1.0, 0, 0]), 0.0)
    refits = [
        Learning.of(start, X, np.delete(X, i, 0), np.delete(SAME, i)).model()(X[i])
        for i in range(80)
    ]
    learning = Learning.of(start, X, X, SAME)
    errors = [
        np.abs(each - refits).mean() for each in (learning.held_out_logits(), learning.model()(X))
    ]
    assert errors[0] < errors[1] / 3


@pytest.mark.parametrize("seed", range(3))
def test_with_all_pairs_the_groups_are_scipys_average_linkage(seed):
    pairs = np.column_stack(np.triu_indices(25, 1))
    probabilities = np.random.RandomState(seed).rand(len(pairs)) ** 2
    expected = fcluster(linkage(1 - probabilities, "average"), 0.5, "distance")
    found = group(pairs, probabilities, NO_VERDICTS, np.full(25, -1))
    assert adjusted_rand_score(expected, found) == 1


def test_a_small_budget_still_finds_the_duplicates(monkeypatch):
    monkeypatch.setattr(index, "BUDGET", 60)
    monkeypatch.setattr(index, "MAX_POSTINGS", 10)
    frame, who = customer_records(500)
    model = RecordMatcher().fit(frame)
    assert len(model._matching.table.pairs) <= 10 * len(frame)
    assert adjusted_rand_score(who, model.labels_) > 0.95


@pytest.mark.parametrize(
    ("n_of_second_source", "is_linked"), [(0, False), (300, True), (5000, False)]
)
def test_without_a_bump_many_mutual_best_partners_are_linked(n_of_second_source, is_linked):
    scores = np.random.RandomState(0).exponential(0.8, 8000)
    features = np.zeros((8000, 18), np.float32)
    features[:, :2], features[:, 4], features[:, 8] = (
        (scores / 3)[:, None],
        scores / 3,
        scores - 2.5,
    )
    sources = np.arange(10_000) < n_of_second_source
    logits = learn_without_labels(features, sources.astype(int))(features)
    assert (np.mean(logits[scores > 3.2] > 0) > 0.9) == is_linked
