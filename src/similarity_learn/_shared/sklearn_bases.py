"""scikit-learn's base classes, imported through here so that a stub file can describe them.

scikit-learn ships no types, and a checker lets a class with an untyped base have any attribute.
The stub declares what our estimators inherit, so that a misspelt method is an error.
"""

from sklearn import base
from sklearn.base import (
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    RegressorMixin,
    TransformerMixin,
)

__all__ = [
    "BaseEstimator",
    "ClassNamePrefixFeaturesOutMixin",
    "ClassifierMixin",
    "ClusterMixin",
    "RegressorMixin",
    "TransformerMixin",
]


class BaseEstimator(base.BaseEstimator):
    """Adds a documentation link, without which the notebook display shows no parameter tooltips."""

    _doc_link_module = "similarity_learn"
    _doc_link_template = "#{estimator_name}"
