"""Finding identities that were entered many times, each time with slips or gaps.

Such records are each other's rivals and background, just like a family of products. What tells the
two apart is how the members differ: here only by slips, and there by a word or a number.
"""

from collections import Counter
from difflib import SequenceMatcher

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from similarity_learn._records.fields import Records
from similarity_learn._records.rivals import FEATURES
from similarity_learn._records.table import Table
from similarity_learn._shared.arrays import Array
from similarity_learn._shared.reporting import track

MIN_RECORDS = 7  # fewer leave a record's background intact
LEAST_BACKGROUND = 0.35  # in the view of fields; pairs with less are left to the model
LEAST_SHARED = 0.5  # of the fields, that both records must have
MAX_SLIP = 2  # characters of a word
# One character can change a name or a number into another. So a number, a short word, or a word
# that occurs over RARE_COUNT times is a slip only if the other spelling is this much commoner.
SLIP_RARITY = 5
RARE_COUNT = 2
LEAST_AGREEING = 2 / 3  # of a chain of variants must be variants of its consensus


def with_consensus(table: Table, is_exclusive: Array) -> Records | None:
    """Give a large identity's records each field's most usual value. None if there is none."""
    similarity, lead = (
        table.features[:, FEATURES.index(("fields", measure))]
        for measure in ("similarity", "over background")
    )
    is_crowded = np.minimum(similarity, similarity - lead) >= LEAST_BACKGROUND
    pairs = table.pairs[is_crowded][np.argsort(-similarity[is_crowded], kind="stable")]
    values = list(zip(*table.records.texts, strict=True))
    counts = Counter(word for text in table.records.whole for word in text.split())

    identities = DisjointSet(range(len(values)))
    for first, second in track(pairs.tolist(), "large identities"):
        is_open = not identities.connected(first, second)
        if is_open and _are_variants(values[first], values[second], counts):
            identities.merge(first, second)

    records = table.records
    donors = np.repeat(np.arange(len(values))[:, None], len(records.texts), axis=1)
    large = [sorted(members) for members in identities.subsets() if len(members) >= MIN_RECORDS]
    for members in large:
        usual = [members[_most_usual(texts[members].tolist(), counts)] for texts in records.texts]
        consensus = tuple(values[record][j] for j, record in enumerate(usual))
        agreeing = [i for i in members if _are_variants(consensus, values[i], counts)]
        n_of_source = np.bincount(records.sources[agreeing], minlength=len(is_exclusive))
        is_allowed = (n_of_source[is_exclusive] <= 1).all()
        if is_allowed and len(agreeing) >= max(MIN_RECORDS, LEAST_AGREEING * len(members)):
            donors[agreeing] = usual
    if (donors == np.arange(len(values))[:, None]).all():
        return None
    texts = tuple(each[rows] for each, rows in zip(records.texts, donors.T, strict=True))
    return Records(texts, np.take_along_axis(records.numbers, donors, 0), records.sources)


def _most_usual(texts: list[str], counts: Counter[str]) -> int:
    """Return the place of the most frequent text, and among those, of one with few rare words."""
    n_equal = Counter(filter(None, texts))
    n_rare = [sum(counts[word] <= RARE_COUNT for word in text.split()) for text in texts]
    return max(range(len(texts)), key=lambda i: (n_equal[texts[i]], -n_rare[i]))


def _are_variants(first: tuple[str, ...], second: tuple[str, ...], counts: Counter[str]) -> bool:
    """Whether two records differ only by gaps and slips."""
    shared = [(a, b) for a, b in zip(first, second, strict=True) if a and b]
    if len(shared) <= LEAST_SHARED * max(sum(map(bool, first)), sum(map(bool, second))):
        return False
    different = sorted((pair for pair in shared if pair[0] != pair[1]), key=lambda p: len(p[0]))
    for a, b in ((a.split(), b.split()) for a, b in different):
        for tag, i1, i2, j1, j2 in SequenceMatcher(None, a, b).get_opcodes():
            if tag != "equal" and not _is_slip(a[i1:i2], b[j1:j2], counts):
                return False
    return True


def _is_slip(a: list[str], b: list[str], counts: Counter[str]) -> bool:
    """Whether some adjacent words are a rare misspelling of others."""
    if not a or not b:
        lost = "".join(a + b)
        return len(lost) == 1 and lost.isalpha()
    if len(a) == len(b) > 1:
        return all(_is_slip([x], [y], counts) for x, y in zip(a, b, strict=True))
    rarer, commoner = sorted(min(counts[word] for word in words) for words in (a, b))
    is_fragile = rarer > RARE_COUNT or any(len(word) <= 2 or not word.isalpha() for word in a + b)
    if is_fragile and SLIP_RARITY * rarer > commoner:
        return False
    texts = " ".join(a), " ".join(b)
    n_kept = sum(block.size for block in SequenceMatcher(None, *texts).get_matching_blocks())
    return max(map(len, texts)) - n_kept <= min(MAX_SLIP * max(len(a), len(b)), n_kept)
