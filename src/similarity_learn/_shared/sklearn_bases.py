"""scikit-learn's base classes, imported through here so that ``_sklearn.pyi`` can describe them.

scikit-learn ships no types, and a checker lets a class with an untyped base have any attribute.
The stub declares what our estimators inherit, so that a misspelt method is an error.
"""

from sklearn import base
from sklearn.base import (
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)

__all__ = [
    "BaseEstimator",
    "ClassNamePrefixFeaturesOutMixin",
    "ClassifierMixin",
    "RegressorMixin",
    "TransformerMixin",
]


class BaseEstimator(base.BaseEstimator):
    """The notebook display gives a parameter a tooltip only if its estimator has a link."""

    _doc_link_module = "similarity_learn"
    _doc_link_template = "#{estimator_name}"
