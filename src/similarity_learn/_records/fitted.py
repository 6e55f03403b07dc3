"""A fitted matcher as one immutable value. ``calibrated`` returns a new one.

A *row* is one of the user's, by its number in the frame. Rows with equal values share a *record*.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from similarity_learn._records.fields import Field, Records
from similarity_learn._records.grouping import group, obeyable, pairs_within_components
from similarity_learn._records.large_identities import with_consensus
from similarity_learn._records.learning import SLIP_RATE, Learning
from similarity_learn._records.rivals import Rivals
from similarity_learn._records.start import Linear, learn_without_labels
from similarity_learn._records.table import Table
from similarity_learn._shared.arrays import Array, components, number_by_first_row
from similarity_learn._shared.precision import MIN_VERDICTS, Curve, precision_of
from similarity_learn._shared.sampling import rank_within_class
from similarity_learn._shared.verdicts import NO_VERDICTS, Verdicts, pair_keys

SURE_LOGIT = 30.0  # of two records with equal values
LEAST_TELLING_LOGIT = -1.0  # a verdict on a less likely pair says little about the links


@dataclass(frozen=True)
class Matching:
    """The records, the model of a match, and what follows from the verdicts so far."""

    table: Table
    record_of: Array  # for each row
    is_exclusive: Array  # for each source: whether it has no duplicates of its own
    start: Linear
    model: Linear
    verdicts: Verdicts  # on rows
    labels: Array  # of the rows
    precision: float | None = None

    @classmethod
    def fit(cls, rows: Records, fields: tuple[Field, ...], is_exclusive: Array) -> Matching:
        """Match the rows without labels."""
        table, record_of = _distinct_records(rows, fields, is_exclusive)
        # The rows of a large identity all get the same values, and so count as copies.
        if (corrected := with_consensus(table, is_exclusive)) is not None:
            table, record_of = _distinct_records(corrected.take(record_of), fields, is_exclusive)
        start = learn_without_labels(table.features, table.records.sources)
        return cls(table, record_of, is_exclusive, start, start, NO_VERDICTS, record_of)._grouped()

    @cached_property
    def _sorted_rows(self) -> Array:
        """The rows by their records, so that their order in the frame breaks no tie."""
        return np.argsort(self.record_of, kind="stable")

    @cached_property
    def _row_of(self) -> Array:
        """Each record's first row."""
        return np.asarray(np.unique(self.record_of, return_index=True)[1])

    @property
    def _sources(self) -> Array:
        """Each row's source."""
        return np.asarray(self.table.records.sources[self.record_of])

    # Pairs

    def _logits(self, records: Array, features: Array) -> Array:
        """Return the logits of pairs of records, whatever the verdicts on them."""
        table = self.table
        logits = self.model(features)
        logits[np.equal(*table.content_ids[records.T])] = SURE_LOGIT
        logits[table.is_vague[records].any(axis=1)] = -SURE_LOGIT
        first, second = table.records.sources[records.T]
        logits[(first == second) & self.is_exclusive[first]] = -SURE_LOGIT
        return logits

    def _logits_of_rows(self, pairs: Array) -> Array:
        records = self.record_of[pairs]
        return self._logits(records, self.table.features_of(records))

    @cached_property
    def _obeyed(self) -> Verdicts:
        """The verdicts without their slips."""
        return obeyable(self.verdicts, len(self.record_of))

    @cached_property
    def _confirmed(self) -> Array:
        """For each row, a number that the rows share which verdicts call the same."""
        return components(self._obeyed.pairs[self._obeyed.same], len(self.record_of))

    def probabilities(self, pairs: Array) -> Array:
        """Return those of pairs of rows. What the verdicts settle is 0 or 1."""
        probabilities = expit(self._logits_of_rows(pairs))
        confirmed = self._confirmed[pairs]
        apart = self._confirmed[self.verdicts.pairs[~self.verdicts.same]]
        probabilities[np.isin(pair_keys(confirmed), pair_keys(apart))] = 0
        probabilities[confirmed[:, 0] == confirmed[:, 1]] = 1
        return np.asarray(probabilities)

    # Identities

    def _scored_pairs(self) -> tuple[Array, Array]:
        """Return the pairs of records that links connect, and their probabilities."""
        table = self.table
        logits = self._logits(table.pairs, table.features)
        links = np.r_[
            table.pairs[logits > 0], self.record_of[self.verdicts.pairs[self.verdicts.same]]
        ]
        is_inside = np.equal(*components(links, len(table.records))[table.pairs.T])
        more = pairs_within_components(links, len(table.records))
        more = more[~np.isin(pair_keys(more), pair_keys(table.pairs[is_inside]))]
        if table.has_sources:
            more = more[np.not_equal(*table.records.sources[more.T])]
        logits = np.r_[logits[is_inside], self._logits(more, table.features_of(more))]
        return np.r_[table.pairs[is_inside], more], expit(logits)

    def _grouped(self) -> Matching:
        """Return the matching with its labels."""
        records, probabilities = self._scored_pairs()
        rows = self._sorted_rows
        firsts = self._row_of[self.record_of[rows]]
        copies = np.c_[firsts, rows][(firsts != rows) & ~self.table.is_vague[self.record_of[rows]]]
        places = np.argsort(rows)
        pairs = places[np.r_[copies, self._row_of[records]]]
        probabilities = np.r_[np.ones(len(copies)), probabilities]
        verdicts = self._obeyed._replace(pairs=places[self._obeyed.pairs])
        exclusive = np.where(self.is_exclusive[self._sources], self._sources, -1)[rows]
        labels = group(pairs, probabilities, verdicts, exclusive)[places]
        return replace(self, labels=number_by_first_row(labels))

    # Verdicts

    def _learning(self) -> Learning:
        """Gather the verdicts on pairs that the model decides, which are no copies."""
        records = np.sort(self.record_of[self.verdicts.pairs])
        which = np.unique(pair_keys(records), return_index=True)[1]
        features = self.table.features_of(records[which])
        is_open = np.abs(self._logits(records[which], features)) != SURE_LOGIT
        same = self.verdicts.same[which][is_open]
        return Learning.of(self.start, self.table.features, features[is_open], same)

    def calibrated(self, later: Verdicts) -> Matching:
        """Return the matching after more verdicts."""
        n_slips = int(SLIP_RATE * len(later.same))  # a large set of labels always has a few
        matching = replace(self, verdicts=self.verdicts.followed_by(later, n_slips))
        matching._require_exclusive_sources()
        learning = matching._learning()
        matching = replace(matching, model=learning.model())._grouped()
        return replace(matching, precision=matching._expected_precision(learning))

    def _require_exclusive_sources(self) -> None:
        rows = np.flatnonzero(self.is_exclusive[self._sources])
        keys = self._confirmed[rows] * len(self.is_exclusive) + self._sources[rows]
        distinct, counts = np.unique(keys, return_counts=True)
        if (counts > 1).any():
            raise ValueError(
                f"The verdicts join the rows {rows[keys == distinct[counts.argmax()]].tolist()}, "
                "whose source is among unique_sources. Correct them, or fit without that."
            )

    def _expected_precision(self, learning: Learning) -> float | None:
        """Correct the links' probabilities by the verdicts. Copies of a row count once."""
        logits = learning.held_out_logits()
        curve = Curve.fit(logits, learning.same)
        rows = self._row_of

        def are_confirmed(records: Array) -> Array:
            return np.asarray(np.equal(*self._confirmed[rows[records].T]))

        def probabilities(records: Array) -> Array:
            # An unlikely pair that shares a group is vouched for by its other members.
            corrected = curve(self._logits_of_rows(rows[records]).clip(min=0))
            return np.where(are_confirmed(records), 1, corrected)

        sources = self.table.records.sources if self.table.has_sources else None
        if np.count_nonzero(logits > LEAST_TELLING_LOGIT) >= MIN_VERDICTS:
            return precision_of(self.labels[rows], probabilities, sources)
        # Fewer verdicts support a precision only if they confirm every link.
        return 1.0 if precision_of(self.labels[rows], are_confirmed, sources) == 1 else None

    def questions(self, count: int, seed: int) -> Array:
        """Return pairs of rows whose answer the verdicts do not imply."""
        table = self.table
        rows = self._row_of[table.pairs]
        is_open = np.abs(self._logits(table.pairs, table.features)) != SURE_LOGIT
        is_open &= ~np.isin(pair_keys(table.pairs), pair_keys(self.record_of[self.verdicts.pairs]))
        is_open &= np.not_equal(*self._confirmed[rows.T])
        rng = np.random.RandomState((seed + len(self.verdicts.same)) % 2**32)
        is_link = np.equal(*self.labels[rows[is_open].T])
        chosen = self._learning().questions(table.features[is_open], is_link, count, rng)
        return np.asarray(np.sort(rows[is_open][chosen], axis=1))

    # New rows

    @cached_property
    def _rivals(self) -> Rivals:
        return self.table.rivals_outside(self.labels[self._row_of])

    def placed(self, new: Records) -> Array:
        """Return the label of each new row's most probable identity, or -1 if none is likely."""
        identities = self.labels[self._row_of]
        pairs, features, is_copy = self.table.arrivals(new, identities, self._rivals)
        # As in the linkage, an identity's probability is the mean over its candidates.
        keys, of_pair = np.unique(
            np.c_[pairs[:, 0], identities[pairs[:, 1]]], axis=0, return_inverse=True
        )
        of_pair = of_pair.ravel()
        means = np.bincount(of_pair, expit(self.model(features))) / np.bincount(of_pair)
        means[of_pair[is_copy]] = np.inf
        is_best = (rank_within_class(keys[:, 0], -means) == 0) & (means > 0.5)
        labels = np.full(len(new), -1)
        labels[keys[is_best, 0]] = keys[is_best, 1]
        return labels


def _distinct_records(
    rows: Records, fields: tuple[Field, ...], is_exclusive: Array
) -> tuple[Table, Array]:
    """Return the records, sorted by content, and each row's record."""
    ids = np.unique(np.c_[rows.value_ids, rows.sources], axis=0, return_inverse=True)[1].ravel()
    # Equal rows of a source without duplicates are different records.
    copy_numbers = rank_within_class(ids, np.arange(len(ids))) * is_exclusive[rows.sources]
    keys = ids * len(ids) + copy_numbers
    _, first, record_of = np.unique(keys, return_index=True, return_inverse=True)
    return Table(fields, rows.take(first)), record_of
