"""Learn how to compare things, with scikit-learn's interface."""

from . import plot, retrieval
from ._classifier import GeneralizedCorrelationClassifier
from ._encoder import TableEncoder
from ._learners.base import BaseLearner
from ._learners.closed_form import OneDimensionWarning
from ._learners.csml import CSML
from ._learners.iem import IEMMetricLearner
from ._learners.kernel_csml import KernelCSML
from ._pairs import IdentityKFold, draw_pairs
from ._storage import load, save
from ._tasks.adapter import RetrievalAdapter
from ._tasks.clustering import IdentityClustering
from ._tasks.explanation import Explanation
from ._tasks.gallery import GalleryClassifier
from ._tasks.similar_cases import SimilarCasesClassifier, SimilarCasesRegressor
from ._tasks.verifier import PairVerifier

__version__ = "0.1.0"

__all__ = [
    "CSML",
    "BaseLearner",
    "Explanation",
    "GalleryClassifier",
    "GeneralizedCorrelationClassifier",
    "IEMMetricLearner",
    "IdentityClustering",
    "IdentityKFold",
    "KernelCSML",
    "OneDimensionWarning",
    "PairVerifier",
    "RetrievalAdapter",
    "SimilarCasesClassifier",
    "SimilarCasesRegressor",
    "TableEncoder",
    "draw_pairs",
    "load",
    "plot",
    "retrieval",
    "save",
]
