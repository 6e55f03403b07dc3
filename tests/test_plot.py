import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from support import assert_close, blobs

from similarity_learn import CSML, IEMMetricLearner, KernelCSML, PairVerifier, draw_pairs
from similarity_learn.plot import EmbeddingDisplay, MetricDisplay, SearchDisplay, SimilarityDisplay

matplotlib.use("Agg")
X, y = blobs()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_the_embedding_shows_each_class_and_the_forces():
    model, ax = IEMMetricLearner(2, cv=2).fit(X, y), pyplot.subplots()[1]
    assert EmbeddingDisplay.from_estimator(model, X, y, forces=True, ax=ax).ax_ is ax
    assert_close(ax.collections[1].get_offsets(), model.transform(X[y == 1]))
    net, arrows = np.add(*model.forces(X, y)), ax.collections[3]
    assert_close(np.c_[arrows.U, arrows.V], net / np.linalg.norm(net, axis=1, keepdims=True))
    with pytest.raises(TypeError, match="has forces"):
        EmbeddingDisplay.from_estimator(CSML(), X, y, forces=True)


def test_the_metric_shows_its_matrix_spectrum_and_images():
    model = CSML(4, reg=0.1, blend={"whitened": 1}).fit(X, y)
    ax = MetricDisplay.from_estimator(model, image_shape=(2, 3)).ax_
    assert_close(ax[0].images[0].get_array(), model.M_)
    assert_close(ax[1].lines[0].get_ydata(), np.linalg.eigvalsh(model.M_)[::-1][:4])
    last = model.components_[3]
    assert_close(ax[2].images[0].get_array()[3:, :3], last.reshape(2, 3) / abs(last).max())


def test_the_similarities_show_the_threshold():
    pairs, same = draw_pairs(y, 200)
    verifier = PairVerifier(CSML(cv=2), rows=X).fit(pairs, same)
    display = SimilarityDisplay.from_estimator(verifier, pairs, same)
    assert display.ax_.lines[0].get_xdata()[0] == verifier.threshold_
    plain = SimilarityDisplay.from_estimator(verifier.learner_, X[pairs], same)
    assert_close(plain.similarities, display.similarities)


@pytest.mark.parametrize("setting", ["reg", "gamma"])
def test_the_search_shows_the_winner(setting):
    model = KernelCSML(cv=2).fit(X, y)
    table = model.search_results_
    best = table["stage"].index("gamma" if setting == "gamma" else "final")
    ax = SearchDisplay.from_estimator(model, setting=setting).ax_
    points = {tuple(point) for line in ax.lines for point in line.get_xydata()}
    assert (table["params"][best][setting], table["score"][best]) in points
    with pytest.raises(ValueError, match="did not try"):
        SearchDisplay.from_estimator(CSML(2, solver="orthogonal", reg=0).fit(X, y))


def test_labels_are_plain_text_and_unknown_rows_are_grey():
    labels = np.array(["$$", "_hidden", None])[y]
    model = CSML(2, reg=0.1, blend={"identity": 1}, unknown_label=np.nan)
    display = EmbeddingDisplay.from_estimator(model.fit(X, labels), X, labels)
    display.figure_.canvas.draw()
    shown = [text.get_text() for text in display.ax_.get_legend().get_texts()]
    assert shown == ["$$", "_hidden", "Unknown"]
    assert_close(display.ax_.collections[2].get_offsets(), model.transform(X[y == 2]))


def test_nearly_equal_similarities_are_drawn():
    display = SimilarityDisplay(np.array([1, 1 - 2e-16, 1]), np.array([True, False, True])).plot()
    assert [patch.get_xy()[:, 1].max() for patch in display.ax_.patches] == [2, 1]
