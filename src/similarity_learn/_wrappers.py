"""Looking through pipelines, searches and verifiers for the learner inside."""

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline


def transforming_part(model: BaseEstimator) -> BaseEstimator:
    """Return a search's best model, a verifier's learner, or a pipeline less its classifier."""
    model = getattr(model, "best_estimator_", model)
    model = getattr(model, "learner_", model)
    ends_in_classifier = isinstance(model, Pipeline) and not hasattr(model[-1], "transform")
    return model[:-1] if ends_in_classifier else model


def last_step(model: BaseEstimator) -> BaseEstimator:
    """Return the step whose similarity counts."""
    if isinstance(model, FrozenEstimator):
        return last_step(model.estimator)
    model = transforming_part(model)
    return last_step(model[-1]) if isinstance(model, Pipeline) else model
