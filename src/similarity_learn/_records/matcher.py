"""``RecordMatcher``: which rows of a raw table describe the same thing?"""

from collections.abc import Hashable, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from similarity_learn._encoders.tables.frames import check_table
from similarity_learn._records.comparison import PairComparison, agreement_of
from similarity_learn._records.fields import Records, read_table
from similarity_learn._records.fitted import Matching
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.checks import params as check
from similarity_learn._shared.checks.labels import as_list, encode_labels, indices_in, listed_labels
from similarity_learn._shared.drafts import draft_of, snapshot_of
from similarity_learn._shared.reporting import progress_bars, track
from similarity_learn._shared.sklearn_bases import BaseEstimator, ClusterMixin
from similarity_learn._shared.types import Labels, MatrixLike, RandomStateLike
from similarity_learn._shared.values import plain_values
from similarity_learn._shared.verdicts import check_row_pairs, check_verdicts

BLOCK_SIZE = 20_000  # new rows, or listed pairs, that are compared at once


class RecordMatcher(ClusterMixin, BaseEstimator):
    """Find the duplicates in a raw table, or link several tables, with no labels to start.

    It compares records field by field, and judges each pair against its rivals. It needs no
    blocking rules. Verdicts on a few dozen pairs improve it, and tell its precision. **The model
    holds its records.**

    Parameters
    ----------
    unique_sources : bool or list of labels, default=False
        The ``sources`` of ``fit`` that have no duplicates of their own, or True for all. An
        identity has at most one record of each.
    random_state : int, RandomState or None, default=0
        Seeds ``review``. ``fit`` draws nothing.
    verbose : bool, default=False
        Show progress bars. It needs the extra ``progress``.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each record's identity, numbered by its first row. A lone record has its own.
    precision_ : float or None
        The expected share of right pairs among those with one label, where copies count once. With
        ``sources``, it counts the pairs from two of them. None until verdicts can support it.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had string column names.

    Examples
    --------
    >>> from similarity_learn import RecordMatcher
    >>> shops = [["Corner Bakery", "12 Mill Lane"], ["Blue Cycles", "4 Dock Road"]]
    >>> matcher = RecordMatcher().fit([*shops, ["corner bakery ltd", "12 Mill Ln."]])
    >>> matcher.labels_.tolist()
    [0, 1, 0]
    >>> matcher.predict([["Blue Cycle", "4 Dock Road"], ["Tea House", None]]).tolist()
    [1, -1]
    """

    _matching: Matching
    _values: tuple[Array, ...]  # for each column, as they were given

    def __init__(
        self,
        *,
        unique_sources: bool | Sequence[Hashable] = False,
        random_state: RandomStateLike = 0,
        verbose: bool = False,
    ) -> None:
        self.unique_sources = unique_sources
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: MatrixLike, y: object = None, *, sources: Labels | None = None) -> Self:
        """Group the records by identity.

        Parameters
        ----------
        X : frame of pandas, polars or pyarrow, or array-like of shape (n_samples, n_features)
            Text, numbers, dates and missing values. A column of ids is ignored.
        y : ignored
        sources : array-like of shape (n_samples,), default=None
            The table that each record came from. Then only records of different sources are
            compared. Two of one source are grouped if they are copies, or share a partner.

        Returns
        -------
        self
        """
        check.seed(self.random_state)
        with draft_of(self) as draft:
            table = check_table(X, draft, reset=True)
            codes, is_exclusive = _check_sources(sources, self.unique_sources, len(table[0].values))
            fields, rows = read_table(table, codes)
            draft._matching = Matching.fit(rows, fields, is_exclusive)
            draft._values = tuple(plain_values(column.values) for column in table)
        return self

    @property
    def labels_(self) -> Array:
        """Each record's identity."""
        return snapshot_of(self)._matching.labels.copy()

    @property
    def precision_(self) -> float | None:
        """The expected share of right pairs among those with one label."""
        return snapshot_of(self)._matching.precision

    def pair_probability(self, pairs: ArrayLike) -> Array:
        """Return the probability that two records of ``fit`` have one identity.

        Without verdicts it ranks pairs well, but its level is only a guess.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2)
            Row numbers.

        Returns
        -------
        ndarray of shape (n_pairs,)
            0 or 1 where your verdicts settle it.
        """
        matching = snapshot_of(self)._matching
        checked = check_row_pairs(pairs, len(matching.labels))
        starts = range(0, max(len(checked), 1), BLOCK_SIZE)
        return np.concatenate([matching.probabilities(checked[i : i + BLOCK_SIZE]) for i in starts])

    def explain(self, pairs: ArrayLike) -> PairComparison:
        """Show each pair's two records side by side, with each field's agreement.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2)
            Row numbers.

        Returns
        -------
        PairComparison
            It prints as text, and shows as tables in a notebook.
        """
        model = snapshot_of(self)
        table = model._matching.table
        checked = check_row_pairs(pairs, len(model._matching.labels))
        names = [field.name for field in table.fields]
        values = {name: each[checked] for name, each in zip(names, model._values, strict=True)}
        agreement = np.column_stack(list(map(agreement_of, table.fields, values.values())))
        return PairComparison(checked.copy(), model.pair_probability(checked), values, agreement)

    def review(self, n_pairs: int = 20) -> Array:
        """Choose pairs for you to judge: doubtful ones, and a random audit of the links.

        Parameters
        ----------
        n_pairs : int, default=20

        Returns
        -------
        ndarray of shape (n_pairs, 2)
            Row numbers of pairs that ``calibrate`` has not had yet. Fewer, if no others are left.
        """
        count = check.integer("n_pairs", n_pairs)
        return snapshot_of(self)._matching.questions(count, check.seed(self.random_state))

    def calibrate(self, pairs: ArrayLike, same: Labels) -> Self:
        """Learn from your verdicts, and update ``labels_`` and ``precision_``.

        Verdicts add up over calls, and ``labels_`` obeys them. Pass the right links too, and not
        only the mistakes.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2)
            Row numbers.
        same : array-like of shape (n_pairs,)
            True or 1 for one identity; False, 0 or -1 for two.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        with draft_of(self) as draft:
            verdicts = check_verdicts(pairs, same, len(draft._matching.labels))
            draft._matching = draft._matching.calibrated(verdicts)
        return self

    def predict(self, X: MatrixLike) -> Array:
        """Place new records in the known identities. They are not compared with each other.

        Parameters
        ----------
        X : frame or array-like of shape (n_new, n_features)
            The columns of ``fit``, in its order.

        Returns
        -------
        ndarray of shape (n_new,)
            One of ``labels_``, or -1 for a record of no known identity.
        """
        model = snapshot_of(self)
        table = check_table(X, model, reset=False)
        fields = model._matching.table.fields
        for field, column in zip(fields, table, strict=True):
            if field.kind == "text":
                column.levels("text")  # which refuses numbers and dates
        no_sources = np.zeros(len(table[0].values), np.intp)
        new = Records.read(table, fields, no_sources)
        with progress_bars(self.verbose):
            blocks = track(np.array_split(np.arange(len(new)), 1 + len(new) // BLOCK_SIZE), "rows")
            return np.concatenate([model._matching.placed(new.take(rows)) for rows in blocks])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_matching")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def _check_sources(
    sources: Labels | None, unique: bool | Sequence[Hashable], n_rows: int
) -> tuple[Array, Array]:
    """Return each row's source as a code, and mask the sources that have no duplicates."""
    try:
        labels, codes = encode_labels(np.zeros(n_rows, int) if sources is None else sources, n_rows)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"sources must name a table for each of the {n_rows:,} rows of X, such as 'crm' or 1, "
            "with none missing."
        ) from error
    if isinstance(unique, bool | np.bool_):
        is_exclusive = np.full(len(labels), unique)
    else:
        places = indices_in(listed_labels(unique, labels), labels)
        if (places < 0).any():
            raise ValueError(
                f"unique_sources={unique!r} names a source that fit did not get. Pass sources to "
                f"fit, and name some of them, such as {as_list(labels)[0]!r}."
            )
        is_exclusive = np.isin(np.arange(len(labels)), places)
    if len(labels) == 1 and is_exclusive.any():
        raise ValueError("unique_sources leaves nothing to match. Pass fit two or more sources.")
    return codes, is_exclusive
