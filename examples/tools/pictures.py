"""Draw the manual's pictures into docs/images. They show only rows that the fits did not see."""

import re
import runpy
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import matplotlib.pyplot as plt
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from similarity_learn import CSML
from similarity_learn.plot import EmbeddingDisplay, ImportanceDisplay

ROOT = Path(__file__).resolve().parents[2]
IMAGES = ROOT / "docs" / "images"

with patch.object(plt, "show"):
    runpy.run_path(ROOT / "examples" / "iem_picture.py")
plt.figure(1).savefig(IMAGES / "digits.png", dpi=80)

X, y = load_wine(return_X_y=True, as_frame=True)
figure, (before, after, bars) = plt.subplots(1, 3, figsize=(13, 3.6), layout="constrained")
EmbeddingDisplay.from_held_out(make_pipeline(StandardScaler(), PCA(2)), X, y, ax=before, s=30)
display = EmbeddingDisplay.from_held_out(CSML(), X, y, ax=after, s=30)
ImportanceDisplay.from_estimator(display.estimator_, max_features=6, ax=bars)
before.set_title("Held-out wines: standardised, and PCA")
after.set_title("Held-out wines: CSML")
figure.savefig(IMAGES / "wine.png", dpi=80)

manual = (ROOT / "docs" / "images.md").read_text("utf-8")
with TemporaryDirectory() as folder, chdir(folder):
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), {})
plt.gcf().savefig(IMAGES / "matches.png", dpi=70)
