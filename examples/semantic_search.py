"""Improve a search from 200 judged queries, and leave the documents' index as it is."""

import numpy as np

from similarity_learn import RetrievalAdapter
from similarity_learn.retrieval import mrr_at_k, ndcg_at_k

# Generated embeddings. A query is its document plus a style, which says nothing of the answer.
rng = np.random.default_rng(0)
documents = rng.normal(size=(1000, 64))
styles = rng.normal(size=(300, 6)) @ rng.normal(size=(6, 64))
queries = documents[:300] + styles + rng.normal(size=(300, 64))
judged = [{number: 1} for number in range(300)]  # for each query: its documents and their gains

adapter = RetrievalAdapter(documents, adapt="queries").fit(queries[:200], judged[:200])
print(f"Validated nDCG@10: {adapter.baseline_score_:.2f} -> {adapter.validation_score_:.2f}")

for name, learner in {"Raw": None, "Adapted": adapter}.items():
    test = queries[200:], judged[200:], documents
    ndcg, mrr = (metric(*test, learner=learner) for metric in (ndcg_at_k, mrr_at_k))
    print(f"{name:8} new queries: nDCG@10 {ndcg:.2f}, MRR {mrr:.2f}")

print("Best documents for query 200:", adapter.search(queries[200:201], k=3)[1][0])
