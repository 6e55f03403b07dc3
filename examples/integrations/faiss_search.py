"""Embed, adapt, evaluate, and serve from a FAISS index that is never rebuilt.

Needs `pip install faiss-cpu sentence-transformers`, and downloads all-MiniLM-L6-v2.
"""

from itertools import product

import faiss
import numpy as np
from sentence_transformers import SentenceTransformer

from similarity_learn import RetrievalAdapter
from similarity_learn.retrieval import ndcg_at_k

# Generated help pages, and questions that do not use the pages' words for the topic
PRODUCTS = "laptop sofa bicycle coat camera blender guitar tent kettle lamp phone watch".split()  # noqa: SIM905
TOPICS = {
    "Returns policy": ["I changed my mind about the {}", "I want my money back for the {}"],
    "Shipping times": ["Where is my {}?", "The {} is still not here"],
    "Warranty claims": ["My {} stopped working", "The {} fell apart"],
    "Care instructions": ["My {} got dirty", "How do I keep the {} like new?"],
}
pages = list(product(PRODUCTS, TOPICS))
questions = [question.format(item) for item, topic in pages for question in TOPICS[topic]]
answers = np.repeat(np.arange(len(pages)), 2)
is_judged = answers < 2 * len(pages) // 3  # the test questions are about other products

encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
documents = encoder.encode([f"{topic}: {item}" for item, topic in pages], normalize_embeddings=True)
queries = encoder.encode(questions)
index = faiss.IndexFlatIP(documents.shape[1])
index.add(documents)

adapter = RetrievalAdapter(documents, adapt="queries").fit(queries[is_judged], answers[is_judged])
new, relevance = queries[~is_judged], np.eye(len(pages))[answers[~is_judged]]
print(f"nDCG@10, raw:     {ndcg_at_k(new, relevance, documents):.2f}")
print(f"nDCG@10, adapted: {adapter.score(new, relevance):.2f}")

theirs = index.search(adapter.transform(new), 3)[1]
print(
    f"FAISS and search agree on {np.mean(theirs == adapter.search(new, 3)[1]):.0%} of the results."
)
