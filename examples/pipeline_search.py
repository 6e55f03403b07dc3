"""See what CSML chose for itself, then tune a whole pipeline with GridSearchCV."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline

from similarity_learn import CSML, GeneralizedCorrelationClassifier
from similarity_learn.plot import MetricDisplay, SearchDisplay

X_train, X_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)

pipeline = make_pipeline(CSML(), GeneralizedCorrelationClassifier()).fit(X_train, y_train)
print(f"Default: {1 - pipeline.score(X_test, y_test):.1%} error with {pipeline[0].chosen_params_}")
SearchDisplay.from_estimator(pipeline)
MetricDisplay.from_estimator(pipeline, image_shape=(8, 8))

# With a solver of the paper and numbers for n_components and reg, fit searches nothing itself.
grid = {
    "csml__solver": ["orthogonal", "ratio_trace"],
    "csml__n_components": [9, 30],
    "csml__reg": [0, 1],
    "generalizedcorrelationclassifier__n_neighbors": [1, 5],
}
search = GridSearchCV(pipeline, grid, cv=3).fit(X_train, y_train)
print(f"Grid: {1 - search.score(X_test, y_test):.1%} error with {search.best_params_}")
plt.show()
