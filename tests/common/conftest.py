import pytest

from similarity_learn._clustering import training
from similarity_learn._gallery import classifier
from similarity_learn._learners.solve.search import folds
from similarity_learn.retrieval import _search


@pytest.fixture(autouse=True)
def one_fold(monkeypatch):
    """Thousands of fits run here. Each further fold would only repeat the same code."""
    monkeypatch.setattr(folds, "ENOUGH_CASES", 1)
    monkeypatch.setattr(classifier, "ENOUGH_ROWS", 10)
    monkeypatch.setattr(training, "N_DRAWS", 1)
    monkeypatch.setattr(_search, "ENOUGH_QUERIES", 1)
