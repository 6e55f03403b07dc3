"""The refinement loop, on losses that it has never heard of."""

from dataclasses import dataclass
from itertools import count

import numpy as np
from support import assert_close, blobs

from similarity_learn._closed_form.problem import Solution
from similarity_learn._features.linear import LinearMap
from similarity_learn._features.space import FeatureParams, FixedParams
from similarity_learn._refine.lbfgs import StopRule, refine
from similarity_learn._validation.supervision import make_dataset

SPACE = LinearMap(FixedParams()).fit(make_dataset(*blobs()), FeatureParams())
F = SPACE.coordinates()
START = Solution(np.eye(6, 2), np.empty(0), None)


def squared_error(target):
    return lambda Y: (np.sum((Y - target) ** 2), 2 * (Y - target))


@dataclass(frozen=True)
class LeastSquares:
    """Round k descends to the k-th target. Every round is judged by ``goal``."""

    targets: list
    goal: np.ndarray
    tether: float = 0.0

    def width_for(self, space, start):
        return 2.0

    def rounds(self, data, width, seed):
        rounds = count()
        return lambda Y: (
            squared_error(self.goal),
            squared_error(self.targets[min(next(rounds), len(self.targets) - 1)]),
        )


def test_least_squares_under_the_tether_is_ridge_regression():
    target = np.random.RandomState(0).randn(45, 2)
    ridge = 30 * F.var(axis=0).sum() / (2.0 * 45)
    expected = np.linalg.solve(F.T @ F + ridge * np.eye(6), F.T @ target + ridge * START.W)
    refined = refine(SPACE, START, LeastSquares([target], target, 30), StopRule(100, 1e-12))
    assert_close(refined.W, expected)
    assert refined.converged


def test_the_best_round_wins_over_later_ones():
    targets = [factor * F[:, 2:4] for factor in (1, 2, 3, 4)]
    refined = refine(SPACE, START, LeastSquares(targets, targets[1]), StopRule(40, 0))
    assert len(refined.history) > 20
    assert_close(refined.embedding, targets[1], 1e-2)
