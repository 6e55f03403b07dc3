"""Learn from a number: find the patients whose diabetes went on as a new patient's will."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from similarity_learn import CSML
from similarity_learn.plot import EmbeddingDisplay
from similarity_learn.retrieval import top_k

data = load_diabetes(scaled=False)
X, X_new, y, y_new = train_test_split(data.data, data.target, random_state=0)

plain = make_pipeline(StandardScaler(), KNeighborsRegressor(20))
learner = CSML(target_type="continuous")
learned = make_pipeline(learner, Normalizer(), KNeighborsRegressor(20)).fit(X, y)
for name, model in {"standardised": plain, "learned": learned}.items():
    r2 = cross_val_score(model, data.data, data.target).mean()
    print(f"R² of 20 neighbours, {name}: {r2:.2f}")

leading = learner.feature_importances_.argsort()[::-1][:3]
print("What makes patients comparable:", ", ".join(data.feature_names[j] for j in leading))

_, comparable = top_k(X_new[:3], X, k=5, learner=learner)
for outcome, rows in zip(y_new, comparable, strict=False):
    print(f"Progression {outcome:.0f}; that of the most comparable patients: {y[rows]}")

EmbeddingDisplay.from_estimator(learned, X_new, y_new)
plt.show()
