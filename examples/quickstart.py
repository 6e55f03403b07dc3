"""Recognise digits from 30 examples of each, before and after learning what is similar."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from similarity_learn import GalleryClassifier

X, X_new, y, y_new = train_test_split(*load_digits(return_X_y=True), train_size=300, random_state=0)

for name, model in {
    "Nearest neighbour": KNeighborsClassifier(1),
    "... standardised": make_pipeline(StandardScaler(), KNeighborsClassifier(1)),
    "GalleryClassifier": GalleryClassifier(),
}.items():
    print(f"{name:20} {1 - model.fit(X, y).score(X_new, y_new):6.1%} error")
