"""Classify wines by their most similar neighbour, before and after learning what is similar."""

from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from similarity_learn import CSML, GeneralizedCorrelationClassifier

X, y = load_wine(return_X_y=True)
nearest = GeneralizedCorrelationClassifier()

for name, model in {
    "Plain cosine": nearest,
    "Standardised cosine": make_pipeline(StandardScaler(), nearest),
    "Learned by CSML": make_pipeline(CSML(), nearest),
}.items():
    print(f"{name:20} {1 - cross_val_score(model, X, y).mean():6.1%} error")
