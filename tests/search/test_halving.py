from types import SimpleNamespace

from similarity_learn._search.halving import successive_halving


def halve(scores, n_cases):
    """Candidate k scores scores[k] on each of twelve folds, and is a family of its own."""
    folds = [SimpleNamespace(n_cases=n_cases)] * 12
    return successive_halving(
        range(len(scores)), folds, lambda fold, alive: {k: scores[k] for k in alive}, int
    )


def test_the_worst_leave_first_and_the_earlier_wins_a_tie():
    results = halve([0.1, 0.5, 0.9, 0.2, 0.9, 0.3, 0.4, 0.6], n_cases=5)
    assert [result.candidate for result in results] == [2, 4, 7, 1, 6, 5, 3, 0]
    assert [result.n_folds for result in results] == [12, 12, 4, 4, 2, 2, 2, 2]


def test_large_folds_decide_sooner():
    results = halve([0.1, 0.5, 0.9, 0.2], n_cases=500)
    assert [result.n_folds for result in results] == [12, 12, 1, 1]
