"""Draw held-out digits in two dimensions, before and after maximising the information energy."""

import matplotlib.pyplot as plt
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

from similarity_learn import IEMMetricLearner
from similarity_learn.plot import EmbeddingDisplay

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, train_size=1000, random_state=0)

learner = IEMMetricLearner(n_components=2).fit(X_train, y_train)
start = clone(learner).set_params(max_iter=0, **learner.chosen_params_).fit(X_train, y_train)

_, axes = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
for ax, name, model in zip(axes, ("Discriminant start", "IEM"), (start, learner), strict=True):
    # In two dimensions a cosine is just an angle, so neighbours are found by distance.
    nearest = KNeighborsClassifier(1).fit(model.transform(X_train), y_train)
    title = f"{name}: {1 - nearest.score(model.transform(X_test), y_test):.1%} error on new digits"
    EmbeddingDisplay.from_estimator(model, X_test, y_test, ax=ax).ax_.set_title(title)
    print(title)

EmbeddingDisplay.from_estimator(learner, X_test, y_test, forces=True)
plt.show()
