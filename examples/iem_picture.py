"""Draw held-out digits in two dimensions, before and after maximising the information energy."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

from similarity_learn import IEMMetricLearner
from similarity_learn.plot import EmbeddingDisplay

X, y = load_digits(return_X_y=True)
learners = {"Discriminant start": IEMMetricLearner(2, max_iter=0), "IEM": IEMMetricLearner(2)}

_, axes = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
for ax, (name, learner) in zip(axes, learners.items(), strict=True):
    display = EmbeddingDisplay.from_held_out(learner, X, y, ax=ax)
    ax.set_title(f"{name}: held-out digits")

shown = display.held_out_
EmbeddingDisplay.from_estimator(display.estimator_, X[shown], y[shown], forces=True)
plt.show()
