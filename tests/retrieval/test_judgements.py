"""Judgements by id, searches that leave groups out, and agreement with trec_eval."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.preprocessing import normalize
from support import blobs, largest_allocation

from similarity_learn import RetrievalAdapter, retrieval
from similarity_learn.retrieval import judgements, ndcg_at_k, top_k

ROWS = [("q2", "a", 2), ("q1", "c", 1), ("q1", "a", -1), ("q2", "b", 0), ("q2", "a", 2)]
IDS = ["q1", "q2", "q3"], ["a", "b", "c"]
GAINS = [[0, 0, 1], [2, 0, 0], [0, 0, 0]]
X, y = blobs()


@pytest.mark.parametrize(
    "qrels",
    [
        ROWS,
        np.array(ROWS),
        pd.DataFrame(ROWS).convert_dtypes(),
        pl.DataFrame(ROWS, orient="row"),
        {"q1": {"c": 1, "a": -1}, "q2": {"a": 2.0}, "q3": {}},
    ],
    ids=type,
)
@pytest.mark.parametrize("listing", [list, np.array, pd.Index, pl.Series])
def test_every_form_gives_one_matrix(qrels, listing):
    gains = judgements(qrels, *map(listing, IDS))
    assert gains.nnz == 2
    assert_array_equal(gains.toarray(), GAINS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([("q9", "a", 1)], *IDS), r"query ids.*\['q9'\].*Drop"),
        (([("q1", 7, 1)], IDS[0], ["7"]), r"\[7\].*\['7'\].*one type"),
        ((ROWS, IDS[0], list("abca")), r"more than once, such as \['a'\]"),
        (([*ROWS, ("q1", "c", 3)], *IDS), "'q1' and document 'c' are judged twice"),
        (([("q1", "Q0", "a", 1)], *IDS), "Select those three"),
        (([("q1", "a", np.nan)], *IDS), "grade of query 'q1'"),
        (({"q1": ["a"]}, *IDS), "fromkeys"),
        ((ROWS, set(IDS[0]), IDS[1]), "rows' order"),
        (({}, *IDS), "no judgement"),
        (("qrels.tsv", *IDS), "read_csv"),
    ],
)
def test_bad_ids_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        judgements(*arguments)


@pytest.mark.parametrize(
    "y", [{"q1": {"a": 1}}, [{"a": 1}] * 3, ROWS, pd.DataFrame(ROWS), list("abc")]
)
def test_judgements_in_the_wrong_form_name_the_function(y):
    with pytest.raises((ValueError, TypeError), match=r"judgements\("):
        RetrievalAdapter(X[:4]).fit(X[:3], y)


@pytest.mark.parametrize(
    "gapped",
    [
        [2, None, 0],
        pd.Series([2, None, 0], dtype="Int64"),
        np.ma.masked_equal([2, 3, 0], 3),
        pd.Series([{2: 1}, np.nan, {0: 1}]),
        np.ma.masked_equal([[0, 0, 1, 9], [9, 9, 9, 9], [1, 0, 0, 0]], 9),
    ],
    ids=type,
)
def test_a_gap_is_a_query_without_a_judgement(gapped):
    model = RetrievalAdapter(X[:4]).fit(X[:4], np.arange(4))
    assert model.score(X[5:8], gapped) == model.score(X[[5, 7]], [2, 0])


# What pytrec_eval 0.5 gives for the ranking a, b, c with the grades -1, 2, 1, at a cut-off of 10
TREC = {
    "ndcg_at_k": 0.66967182,
    "precision_at_k": 0.2,
    "recall_at_k": 1,
    "mrr_at_k": 0.5,
    "hit_rate_at_k": 1,
}


@pytest.mark.parametrize("name", TREC)
def test_negative_grades_and_a_short_corpus_score_as_in_trec_eval(name):
    metric, query, documents = getattr(retrieval, name), [[1, 0]], [[1, 0], [1, 1], [0, 1]]
    assert metric(query, [[-1, 2, 1]], documents, k=10) == pytest.approx(TREC[name])
    assert metric(query, [[0, 0, -1]], documents, k=10) == 0


@pytest.mark.parametrize("n_groups", [2, 40])
@pytest.mark.parametrize("kind", [int, str, object])
def test_a_query_finds_no_row_of_its_group(n_groups, kind):
    rows = blobs(sizes=(100, 100))[0]
    codes = np.arange(200) % n_groups
    groups = codes.astype(kind)
    S = np.where(codes[:, None] == codes, -9, normalize(rows) @ normalize(rows).T)
    assert_array_equal(top_k(rows, k=5, groups=groups)[1], np.argsort(-S)[:, :5])
    found = top_k(rows[:7], rows, k=5, groups=groups[:7], gallery_groups=groups)[1]
    assert_array_equal(found, np.argsort(-S)[:7, :5])


@pytest.mark.parametrize("name", [*TREC, "map_at_r", "r_precision"])
@pytest.mark.parametrize("as_matrix", [False, True])
def test_a_metric_with_groups_equals_each_querys_own_gallery(name, as_matrix):
    metric, groups = getattr(retrieval, name), np.arange(len(y)) % 3
    k = {"k": 40} if name in TREC else {}
    each = [
        metric(X[[i]], y[[i]], X[groups != g], y[groups != g], **k) for i, g in enumerate(groups)
    ]
    judged = sparse.csr_array(y[:, None] == y) if as_matrix else y
    assert metric(X, judged, groups=groups, **k) == pytest.approx(np.mean(each))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": y, "k": 24}, "23 rows available"),
        ({"gallery": X, "groups": y}, "go together"),
        ({"gallery_groups": y}, "needs a gallery"),
        ({"gallery": X, "groups": y, "gallery_groups": y.astype(str)}, "never be equal"),
        ({"gallery": X, "groups": y, "gallery_groups": y[:3]}, "45 rows"),
    ],
)
def test_bad_groups_name_the_cure(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        top_k(X, **arguments)


def test_a_dense_square_matrix_needs_no_gallery():
    assert ndcg_at_k(X, y[:, None] == y) == pytest.approx(ndcg_at_k(X, y))


def test_a_whole_ranking_is_scored_in_blocks():
    rows, labels = blobs(sizes=(700, 700), width=3)
    with config_context(working_memory=0.25):
        assert largest_allocation(lambda: ndcg_at_k(rows, labels, k=1399)) < 2 * 1400**2


def test_hashed_ids_of_two_integer_types_still_match():
    groups = 2**60 + np.arange(len(y)) % 5
    found = top_k(X, X, k=30, groups=groups.astype(np.uint64), gallery_groups=groups)[1]
    assert (groups[found] != groups[:, None]).all()


def test_a_dict_of_ids_gives_their_rows_or_its_own_order():
    qrels = {"q": {"a": 1}}
    assert judgements(qrels, ["q"], {"a": 2, "b": 0, "c": 1}).toarray().tolist() == [[0, 0, 1]]
    assert judgements(qrels, ["q"], {"b": "a text", "a": "another"}).toarray().tolist() == [[0, 1]]
    with pytest.raises(ValueError, match="document_ids is a dict of numbers"):
        judgements(qrels, ["q"], {"a": 1, "b": 2})
