"""Predict how a patient's diabetes will progress, and show the comparable patients."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

from similarity_learn import SimilarCasesRegressor
from similarity_learn.plot import CasesDisplay

data = load_diabetes(scaled=False)
X, X_new, y, y_new = train_test_split(data.data, data.target, random_state=0)
model = SimilarCasesRegressor().fit(X, y)
print(
    f"R²: {model.held_out_score_:.2f} held out in fit, {model.score(X_new, y_new):.2f} on new rows"
)

low, high = model.predict_interval(X_new, coverage=0.9).T
print(f"The 90% intervals hold {np.mean((low <= y_new) & (y_new <= high)):.0%} of the new patients")

leading = model.feature_importances_.argsort()[::-1][:3]
print(
    "What makes patients comparable:", ", ".join(f"{data.feature_names[j]} (x{j})" for j in leading)
)
print(model.explain(X_new[:1], 3))

CasesDisplay.from_estimator(model, X_new[:1])
plt.show()
