"""Learn from a million rows, a batch at a time, with a save and a load on the way."""

import tempfile
from pathlib import Path

import numpy as np

from similarity_learn import CSML, load, save
from similarity_learn.retrieval import precision_at_k

rng = np.random.default_rng(0)
centres, noise = rng.normal(size=(50, 32)), 0.6 * rng.normal(size=(32, 32))


def batch(size, n_classes):
    y = rng.integers(n_classes, size=size)
    return centres[y] + rng.normal(size=(size, 32)) @ noise, y


model = CSML()
for _ in range(25):
    model.partial_fit(*batch(20_000, n_classes=30))

with tempfile.TemporaryDirectory() as folder:
    save(model, Path(folder) / "model.simlearn")
    model = load(Path(folder) / "model.simlearn")

for _ in range(25):  # twenty new classes arrive
    model.partial_fit(*batch(20_000, n_classes=50))

X, y = batch(2000, n_classes=50)
print(f"Precision at 1, plain:   {precision_at_k(X, y):.1%}")
print(f"Precision at 1, learned: {precision_at_k(X, y, learner=model):.1%}")  # solves here
