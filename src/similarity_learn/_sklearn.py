"""scikit-learn's base classes, imported through here so that ``_sklearn.pyi`` can describe them.

scikit-learn ships no types, and a checker lets a class with an untyped base have any attribute.
The stub declares what our estimators inherit, so that a misspelt method is an error.
"""

from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)

__all__ = [
    "BaseEstimator",
    "ClassNamePrefixFeaturesOutMixin",
    "ClassifierMixin",
    "TransformerMixin",
]
