"""Learn how to compare things, with scikit-learn's interface."""

from ._classifier import GeneralizedCorrelationClassifier
from ._correlation import OneDimensionWarning
from ._csml import CSML
from ._iem import IEMMetricLearner
from ._kernel_csml import KernelCSML

__version__ = "0.1.0"

__all__ = [
    "CSML",
    "GeneralizedCorrelationClassifier",
    "IEMMetricLearner",
    "KernelCSML",
    "OneDimensionWarning",
]
