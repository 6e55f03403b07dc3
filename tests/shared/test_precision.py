"""From verdicts to a stated precision."""

import numpy as np
import pytest
from scipy.special import expit

from similarity_learn._shared.precision import Curve, precision_of


def test_the_curve_finds_the_true_correction_and_starts_from_none():
    rng = np.random.RandomState(0)
    logits = 3 * rng.randn(5000)
    same = rng.rand(5000) < expit(0.5 * logits - 1)
    assert Curve.fit(logits, same) == pytest.approx((-1, 0.5), abs=0.1)
    assert Curve.fit(logits[:0], same[:0]) == (0, 1)


@pytest.mark.parametrize(("n_rows", "tolerance"), [(40, 1e-12), (900, 0.01)])
def test_the_precision_is_the_mean_over_the_pairs_of_a_group(n_rows, tolerance):
    rng = np.random.RandomState(0)
    labels, sources, quality = (
        rng.randint(5, size=n_rows),
        rng.randint(2, size=n_rows),
        rng.rand(n_rows),
    )
    is_counted = (labels[:, None] == labels) & (sources[:, None] != sources)
    found = precision_of(labels, lambda pairs: quality[pairs].prod(axis=1), sources)
    assert found == pytest.approx(np.outer(quality, quality)[is_counted].mean(), abs=tolerance)
    assert precision_of(np.arange(n_rows), None) is None
