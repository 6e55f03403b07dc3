"""The defaults on ordinary tables, beside the models that a user would pick instead."""

import warnings

import numpy as np
from common import header, row, run
from protocols import table_splits
from sklearn import ensemble, neighbors
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler
from sklearn.svm import SVC

from similarity_learn import CSML, GeneralizedCorrelationClassifier, KernelCSML

CLASSES = "attrition cells churn credit dna glass ionosphere iris pima sonar spam vehicle"


def tuned_knn():
    return GridSearchCV(
        neighbors.KNeighborsClassifier(weights="distance"),
        {"n_neighbors": [1, 3, 5, 9, 15, 25, 41]},
        cv=4,
    )


def scaled(*steps):
    return make_pipeline(StandardScaler(), *steps)


def classifiers(n_features):
    def voting(*steps):
        return make_pipeline(*steps, GeneralizedCorrelationClassifier("auto"))

    grid = {"C": [1, 10, 100], "gamma": np.array([0.03, 0.25, 1, 3]) / n_features}
    return {
        "k-NN": scaled(tuned_knn()),
        "NCA + k-NN": scaled(neighbors.NeighborhoodComponentsAnalysis(max_iter=30), tuned_knn()),
        "SVC": scaled(GridSearchCV(SVC(), grid, cv=3)),
        "Boosting": ensemble.HistGradientBoostingClassifier(random_state=0),
        "`CSML()`": voting(CSML()),
        '`KernelCSML(kernel="auto")`': voting(KernelCSML(kernel="auto")),
        "… on quantiles": voting(QuantileTransformer(), KernelCSML(kernel="auto")),
    }


def classes(arguments):
    """Print the error of each model on each table, and each model's geometric mean."""
    header("Error, %", *classifiers(1))
    table = []
    for name in CLASSES.split():
        errors = []
        for A, a, B, b in table_splits(name, arguments):
            with warnings.catch_warnings(action="ignore"):
                models = [model.fit(A, a) for model in classifiers(A.shape[1]).values()]
            errors.append([100 * (1 - model.score(B, b)) for model in models])
        if errors:
            table.append(np.mean(errors, axis=0))
            row(name, *(f"{error:.0f}" for error in table[-1]))
    row("Geometric mean", *(f"{mean:.1f}" for mean in np.exp(np.log(table).mean(axis=0))))


if __name__ == "__main__":
    run(__doc__, {"classes": classes})
