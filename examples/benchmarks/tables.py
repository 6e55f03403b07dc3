"""The defaults on ordinary tables, beside the models that a user would pick instead."""

import warnings

import numpy as np
from common import header, optional_file, row, run
from protocols import table_splits
from sklearn import ensemble, linear_model, neighbors
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, QuantileTransformer, StandardScaler
from sklearn.svm import SVC

from similarity_learn import CSML, GeneralizedCorrelationClassifier, KernelCSML

CLASSES = "attrition cells churn credit dna glass ionosphere iris pima sonar spam vehicle"
NUMBERS = "reg_ames reg_concrete reg_diabetes reg_sacramento"


def tuned_knn(kind=neighbors.KNeighborsClassifier):
    return GridSearchCV(kind(weights="distance"), {"n_neighbors": [1, 3, 5, 9, 15, 25, 41]}, cv=4)


def scaled(*steps):
    return make_pipeline(StandardScaler(), *steps)


def compare(title, names, models_for, arguments):
    """Print 100 (1 - score) for each table and model, and each model's geometric mean."""
    header(title, *models_for(1))
    table = []
    for name in names.split():
        losses = []
        for A, a, B, b in table_splits(name, arguments):
            with warnings.catch_warnings(action="ignore"):
                models = [model.fit(A, a) for model in models_for(A.shape[1]).values()]
            losses.append([100 * (1 - model.score(B, b)) for model in models])
        if losses:
            table.append(np.mean(losses, axis=0))
            row(name.removeprefix("reg_"), *(f"{loss:.0f}" for loss in table[-1]))
    row("Geometric mean", *(f"{mean:.1f}" for mean in np.exp(np.log(table).mean(axis=0))))


def classifiers(n_features):
    def voting(*steps):
        return make_pipeline(*steps, GeneralizedCorrelationClassifier("auto"))

    grid = {"C": [1, 10, 100], "gamma": np.array([0.03, 0.25, 1, 3]) / n_features}
    logistic = linear_model.LogisticRegression(max_iter=500)
    return {
        "k-NN": scaled(tuned_knn()),
        "NCA + k-NN": scaled(neighbors.NeighborhoodComponentsAnalysis(max_iter=30), tuned_knn()),
        "Logistic": scaled(GridSearchCV(logistic, {"C": [0.01, 0.1, 1, 10]}, cv=3)),
        "SVC": scaled(GridSearchCV(SVC(), grid, cv=3)),
        "Forest": ensemble.RandomForestClassifier(200, random_state=0),
        "Boosting": ensemble.HistGradientBoostingClassifier(random_state=0),
        "`CSML()`": voting(CSML()),
        '`KernelCSML(kernel="auto")`': voting(KernelCSML(kernel="auto")),
        "… on quantiles": voting(QuantileTransformer(), KernelCSML(kernel="auto")),
    }


def regressors(n_features):
    def averaging(learner):
        return make_pipeline(learner, Normalizer(), tuned_knn(neighbors.KNeighborsRegressor))

    return {
        "k-NN": scaled(tuned_knn(neighbors.KNeighborsRegressor)),
        "Ridge": scaled(linear_model.RidgeCV(np.logspace(-4, 3, 15))),
        "Forest": ensemble.RandomForestRegressor(150, random_state=0),
        "Boosting": ensemble.HistGradientBoostingRegressor(random_state=0),
        "`CSML`": averaging(CSML(target_type="continuous")),
        "`KernelCSML`": averaging(KernelCSML(target_type="continuous", kernel="auto")),
    }


def classes(arguments):
    compare("Error, %", CLASSES, classifiers, arguments)


def numbers(arguments):
    compare("1 − R², %", NUMBERS, regressors, arguments)


def importances(arguments):
    header("Credit table", "Correlation with permutation importance", "The first five features")
    for A, a, B, b in table_splits("credit", arguments)[:1]:
        names = optional_file("tables/credit", arguments)["feature_names"]
        for learner in (CSML(), KernelCSML()):
            model = make_pipeline(learner, GeneralizedCorrelationClassifier("auto")).fit(A, a)
            theirs = permutation_importance(
                model, B, b, scoring="roc_auc", n_repeats=2, random_state=0
            )
            ours = learner.feature_importances_
            leading = ", ".join(names[np.argsort(-ours)[:5]])
            row(f"`{learner}`", np.corrcoef(ours, theirs.importances_mean)[0, 1], leading)


if __name__ == "__main__":
    run(__doc__, {f.__name__: f for f in (classes, numbers, importances)})
