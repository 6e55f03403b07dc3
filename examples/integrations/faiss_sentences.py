"""Adapt sentence embeddings to support intents, and serve them from a FAISS index.

Needs `pip install faiss-cpu sentence-transformers`, and downloads all-MiniLM-L6-v2.
"""

from itertools import product

import faiss
import numpy as np
from sentence_transformers import SentenceTransformer

from similarity_learn import CSML
from similarity_learn.retrieval import map_at_r, top_k

# Generated sentences. Raw embeddings group them by product, and we want them by intent.
PRODUCTS = ["laptop", "sofa", "bicycle", "winter coat", "camera", "blender", "guitar", "tent"]
PHRASES = {
    "refund": ["I want my money back for the {}", "Please refund the {}", "Repay me for the {}"],
    "delivery": ["Where is my {}?", "The {} has not arrived", "When will the {} ship?"],
    "repair": ["My {} is broken", "Can you fix the {}?", "The {} came damaged"],
    "price": ["What does the {} cost?", "Is the {} on sale?", "Any discount on the {}?"],
}
rows = [
    (phrase.format(item), intent, item in PRODUCTS[:4])
    for intent, phrases in PHRASES.items()
    for phrase, item in product(phrases, PRODUCTS)
]
texts, intents, train = map(np.array, zip(*rows, strict=True))
X = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(texts.tolist())

model = CSML(n_components=8).fit(X[train], intents[train])
for name, learner in {"Raw, 384 wide": None, "Adapted, 8 wide": model}.items():
    print(
        f"{name}: MAP@R {map_at_r(X[~train], intents[~train], learner=learner):.2f} on new products"
    )


def for_the_store(embeddings):
    vectors = ((embeddings - model.mean_) @ model.components_.T).astype(np.float32)
    faiss.normalize_L2(vectors)
    return vectors


index = faiss.IndexFlatIP(model.n_components_)
index.add(for_the_store(X[train]))
theirs = index.search(for_the_store(X[~train]), 3)[1]
ours = top_k(X[~train], X[train], k=3, learner=model)[1]
print(f"FAISS and top_k agree on {np.mean(theirs == ours):.0%} of the neighbours.")
