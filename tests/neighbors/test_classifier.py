import numpy as np
import pytest
import reference
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import cosine_distances
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from support import assert_close, blobs, largest_allocation

from similarity_learn import CSML
from similarity_learn import GeneralizedCorrelationClassifier as Classifier

X, y = blobs(sizes=(60, 45), spread=0.4)
QUERIES = blobs(seed=1)[0]


def shares_of(model, rows):
    """Each class's share of the vote."""
    return np.concatenate([shares for _, shares in model._votes(model._queries(rows))])


@pytest.mark.parametrize("k", [1, 5, 31])
@pytest.mark.parametrize("working_memory", [1024, 0.005])
def test_answers_equal_scikit_learns_cosine_neighbours(k, working_memory):
    theirs = KNeighborsClassifier(k, metric="cosine").fit(X, y)
    with config_context(working_memory=working_memory):
        ours = Classifier(k).fit(X, y)
        assert_array_equal(ours.predict(QUERIES), theirs.predict(QUERIES))
        assert_close(shares_of(ours, QUERIES), theirs.predict_proba(QUERIES), 1e-12)
        found = [ours.kneighbors(QUERIES), ours.kneighbors()]
    for (distances, rows), query in zip(found, [QUERIES, None], strict=True):
        assert_array_equal(rows, theirs.kneighbors(query)[1])
        assert_close(distances**2 / 2, theirs.kneighbors(query)[0])


def test_a_given_matrix_gives_equation_14():
    W = np.random.RandomState(0).randn(6, 3)
    distances, rows = Classifier(M=W @ W.T).fit(X, y).kneighbors(QUERIES, 4)
    rho = reference.correlation(QUERIES, X, W @ W.T)
    assert_array_equal(rows, np.argsort(-rho, 1)[:, :4])
    assert_close(1 - distances**2 / 2, np.take_along_axis(rho, rows, 1))


def test_a_learners_matrix_and_mean_equal_the_pipeline():
    pipeline = make_pipeline(CSML(), Classifier()).fit(X, y)
    learner = pipeline[0]
    alone = Classifier(M=learner.M_).fit(X - learner.mean_, y)
    assert_array_equal(alone.predict(QUERIES - learner.mean_), pipeline.predict(QUERIES))


@pytest.mark.parametrize(
    ("M", "message"),
    [
        (np.triu(np.ones((6, 6))), "symmetric"),
        (np.diag([1, 1, 1, 1, 1, -0.01]), "positive semidefinite"),
        (np.zeros((6, 6)), "not zero"),
        (np.eye(5), "shape"),
        (np.full((6, 6), np.nan), "NaN"),
    ],
)
def test_an_unusable_matrix_is_refused(M, message):
    with pytest.raises(ValueError, match=message):
        Classifier(M=M).fit(X, y)


@pytest.mark.parametrize("names", [("a", "b", "c"), ("c", "b", "a")])
def test_the_more_similar_neighbour_wins_a_tied_vote(names):
    angles = np.array([0.1, 0.2, 0.3, 0.4, 0.5])
    labels = np.array(names)[[1, 2, 0, 0, 2]]
    model = Classifier(5).fit(np.c_[np.cos(angles), np.sin(angles)], labels)
    shares = shares_of(model, [[1, 0]])
    assert (
        model.predict([[1, 0]])[0]
        == model.classes_[model.decision_function([[1, 0]]).argmax()]
        == names[2]
    )
    assert_close(shares, [[0.4, 0.2, 0.4]])


@pytest.mark.parametrize("k", [3, 40])
def test_equally_similar_rows_come_in_their_order(k):
    model = Classifier().fit(np.tile([[1, 0], [0, 1]], (50, 1)), np.arange(100) % 2)
    assert_array_equal(model.kneighbors([[0, 2]], k)[1][0], 1 + 2 * np.arange(k))


def test_a_gallery_of_one_photo_per_person():
    people = np.arange(len(X))
    assert_array_equal(Classifier().fit(X, people).predict(X + 1e-3), people)


def test_more_neighbours_than_rows_is_an_error():
    with pytest.raises(ValueError, match="n_samples=105"):
        Classifier(200).fit(X, y)


def test_queries_never_form_the_whole_matrix():
    gallery, labels = blobs(sizes=(2000, 2000))
    model = Classifier().fit(gallery, labels)
    with config_context(working_memory=2):
        assert largest_allocation(lambda: model.predict(gallery)) < 4000**2


def overlapping(n, seed):
    rng = np.random.RandomState(seed)
    labels = rng.randint(2, size=n)
    return np.c_[rng.randn(n) + 1.5 * labels, rng.randn(n), np.full(n, 20)], labels


def test_auto_votes_where_classes_overlap():
    model = Classifier("auto").fit(*overlapping(600, 0))
    rows, labels = overlapping(2000, 1)
    assert model.n_neighbors_ >= 16
    assert (
        model.score(rows, labels)
        > Classifier().fit(*overlapping(600, 0)).score(rows, labels) + 0.05
    )
    assert (
        roc_auc_score(labels, model.decision_function(rows))
        > roc_auc_score(labels, rows[:, 0]) - 0.04
    )
    assert model.kneighbors(rows)[1].shape == (2000, model.n_neighbors_)


def test_auto_weighs_neighbours_by_how_much_nearer_they_are_than_the_next():
    rows, labels = overlapping(200, 0)
    model = Classifier("auto").fit(rows, labels)
    distances, found = model.kneighbors(rows + 0.1, model.n_neighbors_ + 1)
    expected = np.average(labels[found], axis=1, weights=distances[:, -1:] - distances)
    assert_close(shares_of(model, rows + 0.1)[:, 1], expected, 1e-4)


def test_auto_keeps_the_vote_small_on_fine_structure_and_for_small_classes():
    angles = np.linspace(0, 3, 600)
    stripes = Classifier("auto").fit(np.c_[np.cos(angles), np.sin(angles)], np.arange(600) // 5 % 2)
    assert stripes.n_neighbors_ <= 8
    assert Classifier("auto").fit(X, np.arange(len(X))).n_neighbors_ == 1
    rows, labels = overlapping(1000, 0)
    rare = [3, 3, 20] + 0.05 * np.random.RandomState(1).randn(8, 3)
    model = Classifier("auto").fit(np.r_[rows, rare[:4]], np.r_[labels, [2] * 4])
    assert (model.predict(rare[4:]) == 2).all()


@pytest.mark.parametrize("k", [1, 2, 6, "auto"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_decision_function_agrees_with_predict_even_among_ties(k, n_classes):
    rng = np.random.RandomState(0)
    rows, labels = rng.randint(3, size=(400, 3)), rng.randint(n_classes, size=400)
    model = Classifier(k).fit(rows[:200], labels[:200])
    leads = model.decision_function(rows)
    found = leads > 0 if n_classes == 2 else leads.argmax(1)
    assert_array_equal(found, model.predict(rows))
    assert not hasattr(model, "predict_proba")


def test_with_one_neighbour_the_decision_is_a_difference_of_distances():
    distances = np.sqrt(2 * cosine_distances(QUERIES, X))
    expected = distances[:, y == 0].min(1) - distances[:, y == 1].min(1)
    assert_close(Classifier().fit(X, y).decision_function(QUERIES), expected)


def test_a_calibrated_pipeline_is_as_sure_as_it_is_right():
    rows, labels = blobs(sizes=(300,) * 3, width=30, spread=0.3)
    pipeline = make_pipeline(CSML(reg=0.01, blend={}), Classifier())
    model = CalibratedClassifierCV(pipeline, method="isotonic", ensemble=False)
    model.fit(rows[:200], labels[:200])
    sureness = model.predict_proba(rows[200:]).max(1).mean()
    assert sureness == pytest.approx(model.score(rows[200:], labels[200:]), abs=0.08)


def noisy_pair(count, seed):
    rng = np.random.RandomState(seed)
    labels = rng.randint(2, size=count)
    return rng.randn(count, 4) + np.outer(2 * labels - 1, [0.7, 0, 0, 0]), labels


def test_copies_and_stray_labels_do_not_shrink_the_vote():
    rows, labels = noisy_pair(400, 0)
    once = Classifier("auto").fit(rows, labels)
    twice = Classifier("auto").fit(np.r_[rows, 2 * rows], np.r_[labels, labels])
    strays = Classifier("auto").fit(rows, np.r_[2, 3, 4, labels[3:]])
    assert min(once.n_neighbors_, strays.n_neighbors_) >= 16
    new = noisy_pair(50, 1)[0]
    assert_close(twice.decision_function(new), once.decision_function(new))


@pytest.mark.parametrize("width", [2, 7])
def test_tied_rows_vote_alike_in_any_order(width):
    rng = np.random.RandomState(0)
    rows = np.c_[rng.randint(2, size=(900, width)), np.ones(900)]
    labels = rng.rand(900) < 0.2 + 0.6 * rows[:, 0]
    order = np.argsort(labels)
    P = shares_of(Classifier("auto").fit(rows, labels), rows + 0.01)
    assert_close(shares_of(Classifier("auto").fit(rows[order], labels[order]), rows + 0.01), P)
    assert np.abs(P[:, 1] - (0.2 + 0.6 * rows[:, 0])).mean() < 0.12


def test_groups_keep_a_session_from_choosing_the_vote():
    rows, labels = (np.repeat(part, 4, axis=0) for part in noisy_pair(150, 0))
    rows += 0.001 * np.random.RandomState(0).randn(*rows.shape)
    fooled = Classifier("auto").fit(rows, labels)
    honest = Classifier("auto").fit(rows, labels, groups=np.arange(600) // 4)
    assert honest.n_neighbors_ >= 4 * fooled.n_neighbors_
    assert honest.score(*noisy_pair(2000, 1)) > fooled.score(*noisy_pair(2000, 1)) + 0.02
