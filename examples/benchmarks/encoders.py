"""The image and text encoders in front of a gallery, against HOG and TF-IDF. Needs scikit-image."""

import csv
from unittest.mock import patch

import numpy as np
from common import allocated, header, load, optional_file, per_class_split, row, run, seconds
from skimage.feature import hog
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_union
from sklearn.svm import SVC

from similarity_learn import GalleryClassifier, ImageEncoder

IMAGES_PER_CLASS = {"yale": 2, "orl": 2, "pie": 5, "mnist": 50, "cifar": 50}
TEXTS_PER_CLASS = 10
N_TEST = 1000


def split(y, per_class, seed):
    train, others = per_class_split(y, per_class, seed)
    return train, np.random.default_rng(seed).permutation(others)[:N_TEST]


def error_of(model, A, a, B, b):
    return 100 - 100 * model.fit(A, a).score(B, b)


def hog_of(images, cell):
    options = {"pixels_per_cell": (cell, cell), "cells_per_block": (2, 2)}
    axis = -1 if images.ndim == 4 else None
    return np.array([hog(image, channel_axis=axis, **options) for image in images])


def read_images(name, arguments):
    if name == "cifar":
        file = optional_file(name, arguments)
        return (file["X"], file["y"]) if file else (None, None)
    X, y, _ = load(name, arguments)
    side = round(X.shape[1] ** 0.5)
    return X.reshape(-1, side, side), y


def images(arguments):
    """The peer is the best of two cell sizes and three classifiers, picked on the test set."""
    header("Error, %", "Images per class", "`GalleryClassifier()`", "… on pixels", "HOG")
    for name, per_class in IMAGES_PER_CLASS.items():
        X, y = read_images(name, arguments)
        if X is None:
            continue
        errors = []
        for seed in range(arguments.splits or (1 if arguments.quick else 3)):
            train, test = split(y, per_class, seed)
            pixels = X.reshape(len(X), -1)
            found = [
                error_of(GalleryClassifier(), form[train], y[train], form[test], y[test])
                for form in (X, pixels)
            ]
            for cell in (4, 8):
                A, B = hog_of(X[train], cell), hog_of(X[test], cell)
                lda = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.5)
                for peer in (SVC(C=10), LogisticRegression(C=10, max_iter=300), lda):
                    found.append(error_of(peer, A, y[train], B, y[test]))
            errors.append(found)
        ours, on_pixels, *peers = np.mean(errors, axis=0)
        row(name, per_class, ours, on_pixels, min(peers))


def texts(arguments):
    """The peer's C is picked on the test set. Classes with under twenty texts are left out."""
    header("Error, %", "Classes", "`GalleryClassifier()`", "TF-IDF and logistic", "Our fit, s")
    for path in sorted(arguments.data.glob("texts/*.csv")) if arguments.data else []:
        with path.open(encoding="utf-8", newline="") as file:
            table = np.array([(line["text"], line["label"]) for line in csv.DictReader(file)])
        _, y, sizes = np.unique(table[:, 1], return_inverse=True, return_counts=True)
        is_kept = sizes[y] >= 2 * TEXTS_PER_CLASS
        X, y = table[is_kept, 0], y[is_kept]
        results = []
        for seed in range(arguments.splits or (1 if arguments.quick else 3)):
            train, test = split(y, TEXTS_PER_CLASS, seed)
            model = GalleryClassifier()
            time = seconds(lambda: model.fit(X[train], y[train]))  # noqa: B023
            vectorizer = make_union(
                TfidfVectorizer(sublinear_tf=True),
                TfidfVectorizer(sublinear_tf=True, analyzer="char_wb", ngram_range=(2, 5)),
            )
            A, B = vectorizer.fit_transform(X[train]), vectorizer.transform(X[test])
            peers = [
                error_of(LogisticRegression(C=C, max_iter=300), A, y[train], B, y[test])
                for C in (3, 30, 300)
            ]
            results.append([100 - 100 * model.score(X[test], y[test]), time, *peers])
        ours, time, *peers = np.mean(results, axis=0)
        row(path.stem, len(set(y)), ours, min(peers), time)


def cost(arguments):
    X, y = read_images("pie", arguments)
    encoder = ImageEncoder().fit(X[:1000])
    header("For 32 × 32 images", "Ours", "HOG with cells of 4")
    times = [
        seconds(action, 3)
        for action in (lambda: encoder.transform(X[:1000]), lambda: hog_of(X[:1000], 4))
    ]
    row("Time for one, ms", *times)
    many = np.resize(X, (10_000 if arguments.quick else 100_000, 32, 32))
    peak = allocated(lambda: encoder.transform(many))[1]
    output = len(many) * encoder.transform(X[:1]).nbytes / 1e6
    row(f"Memory beyond the output of {len(many):,}, MB", peak - output, "")
    train, _ = split(y, 3, 0)
    with patch.object(
        ImageEncoder, "transform", autospec=True, side_effect=ImageEncoder.transform
    ) as spy:
        GalleryClassifier(false_accept_rate=0.05).fit(X[train], y[train])
    row(
        "Times that a gallery's fit encodes each",
        sum(len(c.args[1]) for c in spy.mock_calls) / len(train),
        "",
    )


if __name__ == "__main__":
    run(__doc__, {f.__name__: f for f in (images, texts, cost)})
