"""Adapting frozen embeddings: to judged queries, to a few pairs, and to graded pairs."""

import numpy as np
from common import allocated, header, optional_file, row, run, seconds
from scipy import sparse
from scipy.special import softmax
from scipy.stats import ortho_group, spearmanr
from sklearn.preprocessing import normalize

from similarity_learn import CSML, RetrievalAdapter
from similarity_learn.retrieval import ndcg_at_k

EPOCHS = (1, 3, 10, 30)
BATCH = 32


def judged(name, arguments):
    """Return queries, documents, gains, and each fold's mask of test queries; or None."""
    if (file := optional_file(name, arguments)) is None:
        return None
    Q, D = (file[side].astype(np.float32) for side in "QD")
    query, document, gain = file["qrels"].T
    gains = sparse.csr_array((gain.astype(float), (query, document)), shape=(len(Q), len(D)))
    return (
        Q,
        D,
        gains,
        [file["fold"] == k for k in range(3)] if "fold" in file else [file["is_test"]],
    )


# A method yields candidates. Each is a function from queries and documents to both, mapped.


def raw(Q, D, gains):
    yield lambda Q, D: (Q, D)


def whitening(Q, D, gains):
    variances, axes = np.linalg.eigh(np.cov(D.T))
    for ridge in (0.1, 1, 10):
        W = axes / np.sqrt(variances + ridge * variances.mean())
        yield lambda *sides, W=W, mean=D.mean(axis=0): [(X - mean) @ W for X in sides]  # noqa: B008


def infonce(both):
    """A linear map from the identity, by Adam on a softmax over all or the judged documents."""

    def method(Q, D, gains):
        judged = np.unique(gains.indices)
        yield from trained(Q, D, gains)
        yield from trained(Q, D[judged], gains[:, judged])

    def trained(Q, D, gains):
        wanted = normalize(gains.toarray(), "l1").astype(np.float32)
        for rate, temperature in ((3e-4, 0.05), (1e-3, 0.05), (1e-3, 0.02), (1e-3, 0.1)):
            rng = np.random.default_rng(0)
            W = np.eye(Q.shape[1], dtype=np.float32)
            first, second, step = 0, 0, 0
            for epoch in range(1, EPOCHS[-1] + 1):
                # Mapping all documents at each step is slow, so that variant takes larger batches.
                n_batches = max(len(Q) // (BATCH * (4 if both else 1)), 2)
                for batch in np.array_split(rng.permutation(len(Q)), n_batches):
                    slope = infonce_slope(W, Q[batch], D, wanted[batch], temperature, both)
                    step += 1
                    first = 0.9 * first + 0.1 * slope
                    second = 0.999 * second + 0.001 * slope**2
                    size = np.sqrt(second / (1 - 0.999**step)) + 1e-8
                    W = W - rate * first / (1 - 0.9**step) / size
                if epoch in EPOCHS:
                    yield lambda Q, D, W=W: (Q @ W, D @ W if both else D)

    return method


def infonce_slope(W, Q, D, wanted, temperature, both):
    U, query_lengths = normalize(Q @ W, return_norm=True)
    V, document_lengths = normalize(D @ W if both else D, return_norm=True)
    G = (softmax(U @ V.T / temperature, axis=1) - wanted) / (temperature * len(Q))

    def through(X, unit, lengths, pull):
        return X.T @ ((pull - unit * (pull * unit).sum(axis=1)[:, None]) / lengths[:, None])

    slope = through(Q, U, query_lengths, G @ V)
    return slope + through(D, V, document_lengths, G.T @ U) if both else slope


def ours(**params):
    def method(Q, D, gains):
        adapter = RetrievalAdapter(D, **params).fit(Q, gains)
        yield lambda Q, D: (adapter.transform(Q), adapter.documents_)

    return method


def quality(mapping, Q, D, gains):
    Q, D = mapping(Q, D)
    return 100 * ndcg_at_k(Q, gains, D)


def tuned(method, Q, D, gains):
    """Choose a candidate on a quarter of the queries, and return it as fitted on all."""
    candidates = list(method(Q, D, gains))
    if len(candidates) == 1:
        return candidates[0]
    held = np.arange(len(Q)) % 4 == 0
    scores = [quality(m, Q[held], D, gains[held]) for m in method(Q[~held], D, gains[~held])]
    return candidates[np.argmax(scores)]


def queries(arguments):
    sets = {name: data for name in ("nl2bash", "cranfield") if (data := judged(name, arguments))}
    header("nDCG@10, %", *sets)
    for title, method in {
        "Raw embeddings": raw,
        "Whitening": whitening,
        "InfoNCE, both sides": infonce(True),
        "InfoNCE, queries only": infonce(False),
        "`RetrievalAdapter`": ours(),
        '`RetrievalAdapter(adapt="queries")`': ours(adapt="queries"),
        "`RetrievalAdapter(move_documents=True)`": ours(move_documents=True),
    }.items():
        cells = []
        for Q, D, gains, folds in sets.values():
            mappings = (tuned(method, Q[~test], D, gains[~test]) for test in folds)
            scores = [quality(m, Q[t], D, gains[t]) for m, t in zip(mappings, folds, strict=True)]
            cells.append(np.mean(scores))
        row(title, *cells)


def codes(arguments):
    """Signs and int8, of the output as it is, and after one random rotation."""
    header(
        "nDCG@10, %",
        "Vectors",
        "float32",
        "Signs",
        "Rotated signs",
        "… against float queries",
        "Rotated int8",
    )
    for name in ("nl2bash", "cranfield"):
        if (data := judged(name, arguments)) is None:
            continue
        Q, D, gains, folds = data
        table = []
        for test in folds:
            adapter = RetrievalAdapter(D).fit(Q[~test], gains[~test])
            sides = (Q[test], D), (adapter.transform(Q[test]), adapter.documents_)
            table.append([code_scores(*map(normalize, side), gains[test]) for side in sides])
        for title, cells in zip(("raw", "adapted"), np.mean(table, axis=0), strict=True):
            row(name, title, *cells)


def code_scores(Q, D, gains):
    rotation = ortho_group.rvs(D.shape[1], random_state=0)
    turned_queries, turned = Q @ rotation, D @ rotation
    scale = 127 / np.abs(turned).max()
    return [
        100 * ndcg_at_k(queries, gains, documents)
        for queries, documents in (
            (Q, D),
            (np.sign(Q), np.sign(D)),
            (np.sign(turned_queries), np.sign(turned)),
            (turned_queries, np.sign(turned)),
            (np.clip(scale * turned_queries, -127, 127).round(), (scale * turned).round()),
        )
    ]


def few(arguments):
    if (data := judged("nl2bash", arguments)) is None:
        return
    Q, D, gains, (test,) = data
    cells = [100 * ndcg_at_k(Q[test], gains[test], D)]
    for n in (5, 20, 100):
        scores = []
        for start in (0, 100, 200):
            rows = np.r_[Q[start : start + n], D[start : start + n]]
            model = CSML().fit(rows, pairs=np.c_[:n, n : 2 * n])
            scores.append(100 * ndcg_at_k(Q[test], gains[test], D, learner=model))
        cells.append(np.mean(scores))
    header("NL2Bash", "Raw", "5 pairs", "20 pairs", "100 pairs")
    row("nDCG@10 of `CSML()`, %", *cells)


def graded(arguments):
    if (file := optional_file("stsb", arguments)) is None:
        return
    X, pairs, scores = file["X"].astype(np.float32), file["pairs"], file["score"]
    train = file["split"] == 0
    used, numbers = np.unique(pairs[train].ravel(), return_inverse=True)
    model = CSML().fit(X[used], pairs=numbers.reshape(-1, 2), pair_scores=scores[train])
    A, B = X[pairs[~train].T]
    similarities = (normalize(A) * normalize(B)).sum(axis=1), model.pair_similarity(A, B)
    header("STS benchmark", "Raw", "`CSML()`")
    row("Spearman, %", *(100 * spearmanr(s, scores[~train])[0] for s in similarities))


def large(arguments):
    rng = np.random.default_rng(0)
    n = 1000 if arguments.quick else 10_000
    D = rng.standard_normal((10 * n, 384), np.float32)
    noise = np.r_[np.full(10, 30), np.ones(374)].astype(np.float32)
    Q = D[:n] + noise * rng.standard_normal((n, 384), np.float32)
    header(
        f"{n:,} generated queries",
        "Fit, s",
        "MB beyond the mapped documents",
        "One `search`, ms",
        "The bare product, ms",
    )
    adapter = RetrievalAdapter(D)
    time, megabytes = allocated(lambda: adapter.fit(Q, np.arange(n)))
    actions = (lambda: adapter.search(Q[:1]), lambda: D @ Q[0])
    times = [1e3 * seconds(action, 5) for action in actions]
    row(f"{len(D):,} × 384, float32", time, megabytes - D.nbytes / 1e6, *times)


if __name__ == "__main__":
    run(__doc__, {f.__name__: f for f in (queries, codes, few, graded, large)})
