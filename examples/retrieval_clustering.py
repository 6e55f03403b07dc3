"""Search and cluster by a learned similarity, and export it as one matrix and an offset."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize

from similarity_learn import CSML, KernelCSML
from similarity_learn.retrieval import map_at_r, precision_at_k, top_k

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, train_size=600, random_state=0)
linear, kernel = CSML(n_components=16).fit(X_train, y_train), KernelCSML().fit(X_train, y_train)

print(f"{'':12}{'P@10':>8}{'MAP@R':>8}{'k-means ARI':>13}")
for name, Z in {
    "Pixels": X_test,
    "CSML": linear.transform(X_test),
    "KernelCSML": kernel.transform(X_test),
}.items():
    # On unit-length rows, Euclidean tools such as k-means follow the learned correlation.
    clusters = KMeans(10, n_init=5, random_state=0).fit_predict(normalize(Z))
    scores = precision_at_k(Z, y_test, k=10), map_at_r(Z, y_test)
    print(f"{name:12}{scores[0]:8.2f}{scores[1]:8.2f}{adjusted_rand_score(y_test, clusters):13.2f}")

matrix, offset = linear.components_.T, -linear.mean_ @ linear.components_.T
store, query = normalize(X_train @ matrix + offset), X_test[0] @ matrix + offset
print("Best rows in an inner-product store:", np.argsort(-store @ query)[:5])
print("Best rows by top_k:                 ", top_k(X_test[:1], X_train, k=5, learner=linear)[1][0])
