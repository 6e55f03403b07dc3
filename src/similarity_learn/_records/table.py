"""A table's distinct records with their candidate pairs, and the features of any pair."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from similarity_learn._records.comparing import Comparer, Prepared, Similarities, compare
from similarity_learn._records.fields import Field, Records
from similarity_learn._records.index import Index
from similarity_learn._records.rivals import Rivals, features_of
from similarity_learn._records.terms import products
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.memory import require_memory
from similarity_learn._shared.sampling import rank_within_class
from similarity_learn._shared.verdicts import pair_keys

N_PROPOSED = 25  # by the index, for each record
N_CANDIDATES = 10  # the most similar of those
# The rarities of a record's values must add up to this, where 1 singles a record out. Otherwise,
# as with only a state or a common name, it fits many, and is matched with none.
LEAST_INFORMATION = 0.75


@dataclass(frozen=True)
class Table:
    """A file holds the fields and the records. The rest is computed again at its first use."""

    fields: tuple[Field, ...]
    records: Records  # sorted by their content

    @cached_property
    def _comparing(self) -> tuple[Comparer, Prepared]:
        return Comparer.fit(self.records, self.fields)

    @property
    def prepared(self) -> Prepared:
        return self._comparing[1]

    @cached_property
    def is_vague(self) -> Array:
        """Mask the records that say too little to be matched."""
        return _is_vague(self.prepared)

    @cached_property
    def content_ids(self) -> Array:
        """A number that the records with equal values share, whatever their source."""
        return np.unique(self.records.value_ids, axis=0, return_inverse=True)[1].ravel()

    @property
    def has_sources(self) -> bool:
        return bool(self.records.sources.any())

    @cached_property
    def _index(self) -> Index:
        # Without sources, each record is its own, so that it does not find itself.
        sources = self.records.sources if self.has_sources else np.arange(len(self.records))
        return Index.of(self.prepared.keys, sources, ~self.is_vague)

    def _nearest(self, queries: Prepared, sources: Array) -> Array:
        """Return the pairs of a query and each of its candidates."""
        asked = np.flatnonzero(~_is_vague(queries))
        pairs = self._index.candidates(queries.keys[asked], sources[asked], N_PROPOSED)
        pairs[:, 0] = asked[pairs[:, 0]]
        ranks = rank_within_class(pairs[:, 0], -products(queries.whole, self.prepared.whole, pairs))
        return np.asarray(pairs[ranks < N_CANDIDATES])

    @cached_property
    def pairs(self) -> Array:
        """The candidate pairs, each once."""
        n_values = 2 * N_CANDIDATES * len(self.records) * (len(self.fields) + 5)
        require_memory(n_values, "Comparing these records", "Match fewer columns or rows at once.")
        pairs = np.sort(self._nearest(self.prepared, self._index.sources))
        return np.asarray(pairs[np.unique(pair_keys(pairs), return_index=True)[1]])

    @cached_property
    def _compared(self) -> tuple[Array, Rivals]:
        similarities = self.similarities(self.pairs)
        rivals = self._rivals_among(self.pairs, similarities.views)
        return self._features(similarities, self.pairs, rivals), rivals

    def _rivals_among(self, pairs: Array, views: Array) -> Rivals:
        records, partners = np.r_[pairs, pairs[:, ::-1]].T
        return Rivals.of(len(self.records), records, partners, np.r_[views, views])

    @property
    def features(self) -> Array:
        """Those of the candidate pairs."""
        return self._compared[0]

    def similarities(self, pairs: Array) -> Similarities:
        """Compare pairs of these records."""
        return compare(self.prepared, self.prepared, pairs)

    def features_of(self, pairs: Array) -> Array:
        """Return the features of any pairs of these records."""
        return self._features(self.similarities(pairs), pairs, self._compared[1])

    def _features(self, similarities: Similarities, pairs: Array, rivals: Rivals) -> Array:
        first, second = pairs.T
        return features_of(
            similarities, rivals.against(first, second), rivals.against(second, first)
        )

    def rivals_outside(self, identities: Array) -> Rivals:
        """Return the records' rivals among the other identities."""
        is_apart = identities[self.pairs[:, 0]] != identities[self.pairs[:, 1]]
        n_views = self._compared[1].best.shape[1]
        rivals = self._rivals_among(self.pairs[is_apart], self.features[is_apart, :n_views])
        return rivals._replace(background=self._compared[1].background)

    def arrivals(
        self, new: Records, identities: Array, rivals: Rivals
    ) -> tuple[Array, Array, Array]:
        """Return the pairs of a new record and a candidate, their features, and which are copies.

        The records of one identity are no rivals of each other.
        """
        queries = self._comparing[0].prepare(new)
        pairs = self._nearest(queries, np.full(len(new), -1))
        similarities = compare(queries, self.prepared, pairs)
        asking, found = pairs.T
        own = Rivals.of(len(new), asking, identities[found], similarities.views)
        sides = (
            own.against(asking, identities[found]),
            rivals.against(found, np.full(len(found), -2)),
        )
        return pairs, features_of(similarities, *sides), similarities.is_copy


def _is_vague(prepared: Prepared) -> Array:
    return np.asarray(prepared.rarities.sum(axis=1) < LEAST_INFORMATION)
