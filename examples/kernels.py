"""Separate rings that no linear similarity can, with the exact kernel and a few landmarks."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_gaussian_quantiles
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from similarity_learn import CSML, GeneralizedCorrelationClassifier, KernelCSML
from similarity_learn.plot import SearchDisplay

X, y = make_gaussian_quantiles(n_samples=1200, n_features=4, n_classes=3, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, train_size=600, random_state=0)

for learner in (CSML(), KernelCSML(n_landmarks=50), KernelCSML()):
    model = make_pipeline(learner, GeneralizedCorrelationClassifier()).fit(X_train, y_train)
    print(f"{learner!s:28} {1 - model.score(X_test, y_test):6.1%} error")

SearchDisplay.from_estimator(learner, setting="gamma")
plt.show()
