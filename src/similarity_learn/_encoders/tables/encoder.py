"""The transformer that turns a raw table into numbers for any learner."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from similarity_learn._encoders.tables.column_coding import TableCoding
from similarity_learn._encoders.tables.frames import check_table
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.drafts import draft_of, snapshot_of
from similarity_learn._shared.sklearn_bases import BaseEstimator, TransformerMixin
from similarity_learn._shared.types import MatrixLike


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turn a frame with categories, booleans, dates, missing values and skew into numbers.

    A number, date, duration or ordered category becomes one output: the mean of its softly clipped
    z-score and its standardised rank. A missing value is replaced by the median. If ``fit`` saw
    missing values in that column, a second output indicates them. A text column gets an indicator
    for each of its 60 most frequent levels that occur at least five times, ignoring case and
    spacing. So ids, free text and constant columns have no output.

    Attributes
    ----------
    source_columns_ : ndarray of shape (n_outputs,)
        For each output, the index of the original column that it comes from.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had string column names.

    Examples
    --------
    >>> from similarity_learn import TableEncoder
    >>> table = [[31, "red"], [None, "red"], [45, "blue"], [52, "blue"]]
    >>> TableEncoder().fit(table).get_feature_names_out(["age", "team"]).tolist()
    ['age', 'age_missing', 'team=blue', 'team=red']
    """

    _coding: TableCoding

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Learn each column's distribution or levels.

        Parameters
        ----------
        X : frame of pandas, polars or pyarrow, or array-like of shape (n_samples, n_features)
        y : ignored

        Returns
        -------
        self
        """
        with draft_of(self) as draft:
            table = check_table(X, draft, reset=True)
            draft._coding = TableCoding.fit(table, np.ones(len(table[0].values)))
        return self

    def transform(self, X: MatrixLike) -> Array:
        """Encode the table as numbers.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            The columns of ``fit``, in its order. The kind of frame may differ from that of ``fit``.

        Returns
        -------
        ndarray of shape (n_samples, n_outputs)
        """
        model = snapshot_of(self)
        return model._coding.encode(check_table(X, model, reset=False))

    @property
    def source_columns_(self) -> Array:
        """For each output, the index of the original column that it comes from."""
        return snapshot_of(self)._coding.columns

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the outputs' names, such as ``age``, ``age_missing`` and ``team=red``."""
        check_is_fitted(self)
        columns = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        names: dict[str, None] = {}
        for column, coding in zip(columns, self._coding.codings, strict=True):
            for suffix in coding.suffixes:
                name = f"{column}{suffix}"
                while name in names:  # as when the table has its own "age_missing"
                    name += "_"
                names[name] = None
        return np.array(list(names), dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
