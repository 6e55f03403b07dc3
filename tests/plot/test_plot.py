import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.compose import make_column_transformer
from sklearn.metrics import silhouette_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder
from support import assert_close, blobs

from similarity_learn import CSML, IEMMetricLearner, KernelCSML, PairVerifier, draw_pairs
from similarity_learn.plot import (
    EmbeddingDisplay,
    ImportanceDisplay,
    MetricDisplay,
    SearchDisplay,
    SimilarityDisplay,
)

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
    M = model.M_ * np.outer(X.std(axis=0), X.std(axis=0))
    assert_close(ax[0].images[0].get_array(), M)
    assert_close(ax[1].lines[0].get_ydata(), np.linalg.eigvalsh(M)[::-1][:4])
    last = model.components_[3] * X.std(axis=0)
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
    (star,) = (line for line in ax.lines if line.get_label() == "Winner")
    assert star.get_xydata().tolist() == [[table["params"][best][setting], table["score"][best]]]
    with pytest.raises(ValueError, match="did not try"):
        SearchDisplay.from_estimator(CSML(2, solver="orthogonal", reg=0).fit(X, y))


def test_the_search_shows_the_width_of_a_blend():
    model = CSML(cv=2).fit(X, y)
    ax = SearchDisplay.from_estimator(model, setting="n_components").ax_
    assert ax.lines[-1].get_xdata().tolist() == [model.n_components_]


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


def test_candidates_that_left_early_are_hollow():
    params = [{"reg": reg, "solver": "blend"} for reg in (1, 0.1, 3)]
    table = {"stage": ["final"] * 3, "params": params, "score": [3, 2, 4], "n_folds": [4, 4, 1]}
    ax = SearchDisplay(table).plot().ax_
    assert ax.lines[1].get_markevery() == [True, True, False]
    assert "Left early" in [text.get_text() for text in ax.get_legend().get_texts()]


def test_every_plot_takes_a_pipeline_its_names_and_style_keywords():
    frame = pd.DataFrame({"$$": 1e6 * X[:, 0], "b": X[:, 1], "kind": np.where(y, "p", "q")})
    encode = make_column_transformer(
        (OneHotEncoder(), ["kind"]), remainder="passthrough", verbose_feature_names_out=False
    )
    model = make_pipeline(encode, CSML(cv=2), Normalizer()).fit(frame, y)
    names = np.array(["kind_p", "kind_q", "$$", "b"])

    bars = ImportanceDisplay.from_estimator(model, max_features=3, color="r")
    order = np.argsort(-model[1].feature_importances_, kind="stable")[:3]
    assert [label.get_text() for label in bars.ax_.get_yticklabels()] == list(names[order])
    assert_close([bar.get_width() for bar in bars.ax_.patches], bars.importances[order])
    assert bars.ax_.patches[0].get_facecolor() == (1, 0, 0, 1)

    metric = MetricDisplay.from_estimator(model, cmap="gray")
    metric.figure_.canvas.draw()
    assert [label.get_text() for label in metric.ax_[0].get_xticklabels()] == list(names)
    assert metric.ax_[0].images[0].cmap.name == "gray"

    points = EmbeddingDisplay.from_estimator(model, frame, y, s=3, lw=1).ax_.collections[0]
    assert_close(points.get_offsets(), model[:2].transform(frame)[y == 0, :2])
    assert points.get_sizes() == [3]
    assert SearchDisplay.from_estimator(model, lw=4).ax_.lines[0].get_linewidth() == 4

    histograms = SimilarityDisplay.from_estimator(model, frame, y, bins=5)
    rho = model[1].similarity(model[0].transform(frame))
    expected = rho[y[:, None] != y].mean()
    assert histograms.similarities[~histograms.same].mean() == pytest.approx(expected, abs=0.05)


def test_a_number_gets_a_colour_bar_and_no_label_needs_none():
    prices = pd.Series(np.round(100 * X[:, 0]).astype(int), name="Price")
    model = CSML(target_type="continuous", cv=2).fit(X, prices)
    display = EmbeddingDisplay.from_estimator(model, X, prices)
    assert_close(display.ax_.collections[0].get_array(), prices)
    assert display.figure_.axes[1].get_ylabel() == "Price"
    model = CSML(cv=2).fit(X, triplets=np.c_[:40, 1:41, 2:42])
    assert len(EmbeddingDisplay.from_estimator(model, X, None).ax_.collections) == 1
    assert len(EmbeddingDisplay.from_estimator(model, X, X[:, 0]).figure_.axes) == 2


def test_similarities_look_through_a_search_and_refuse_what_has_no_pairs():
    pairs, same = draw_pairs(y, 100)
    learner = CSML(reg=0.1, blend={"whitened": 1})
    search = GridSearchCV(PairVerifier(learner, rows=X), {"cv": [2]}, cv=2).fit(pairs, same)
    display = SimilarityDisplay.from_estimator(search, pairs, same)
    assert display.threshold == search.best_estimator_.threshold_
    named = learner.fit(pd.DataFrame(X).add_prefix("x"), y)
    assert len(SimilarityDisplay.from_estimator(named, X[pairs], same).similarities) == 100
    with pytest.raises(ValueError, match="pairs of row numbers"):
        SimilarityDisplay.from_estimator(named, pairs, same)
    with pytest.raises(ValueError, match="no same and different"):
        SimilarityDisplay.from_estimator(learner.set_params(target_type="continuous"), X, y)


def test_held_out_rows_show_no_islands_for_random_labels():
    rng = np.random.RandomState(0)
    rows, labels = np.tile(rng.randn(90, 80), (2, 1)), np.tile(np.arange(90) % 3, 2)
    learner = CSML(reg=1e-3, blend={})
    display = EmbeddingDisplay.from_held_out(learner, rows, labels)
    seen = EmbeddingDisplay.from_estimator(display.estimator_, rows, labels)
    train = np.setdiff1d(np.arange(180), display.held_out_)
    assert silhouette_score(seen.embedding[train], labels[train]) > 0.8
    assert silhouette_score(display.embedding, display.labels) < 0.1
    assert np.bincount(display.labels).tolist() == [20, 20, 20]
    assert not hasattr(learner, "components_")
