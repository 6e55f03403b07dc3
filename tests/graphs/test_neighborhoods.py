import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import assert_close, blobs

from similarity_learn._graphs import neighborhoods
from similarity_learn._graphs.edges import Distances, nearest_edges, tree_edges
from similarity_learn._utils.rows import Rows


@pytest.mark.parametrize("same", [True, False, None])
@pytest.mark.parametrize("share", [1, 0.5])
def test_trees_find_the_same_neighbours_as_comparing_all_rows(same, share):
    Y, classes = blobs(sizes=(40, 1, 3, 30, 9), width=2)
    classes[classes == 4] = -1
    request = classes, 4, same, np.random.RandomState(0).rand(2, len(Y)) < share
    found = tree_edges(Y, *request), nearest_edges(Distances(Rows(Y)), *request)
    assert_close(*(np.array(sorted(zip(*edges, strict=True))) for edges in found), 1e-12)


@pytest.mark.parametrize("d", [2, 5])
def test_many_rows_find_their_neighbours_in_a_sample(monkeypatch, d):
    monkeypatch.setattr(neighborhoods, "SAMPLE_ROWS", 60)
    Y, classes = blobs(sizes=(400, 200, 5, 1), width=d)
    found, other = (neighborhoods.class_neighborhoods(Y, classes, (2, 3), seed) for seed in (0, 1))
    assert set(found.target) != set(other.target)
    assert len(set(found.target[~found.similar])) <= 60
    for similar, k in ((True, 2), (False, 3)):
        source, target = (end[found.similar == similar] for end in (found.source, found.target))
        offered = np.isin(np.arange(len(Y)), target) & ~np.eye(len(Y), dtype=bool)
        permitted = offered & ((classes[:, None] == classes) == similar)
        nearest = np.sort(np.where(permitted, cdist(Y, Y), np.inf))[:, :k]
        lengths = np.linalg.norm(Y[source] - Y[target], axis=1)
        assert_close(lengths[np.argsort(source, kind="stable")], nearest[np.isfinite(nearest)])
        # The sample leaves no row short of neighbours, even in a small class.
        assert len(source) == k * (len(Y) - similar)
