"""Group a catalogue's listings by product, from other listings that were grouped already."""

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

from similarity_learn import CSML, IdentityClustering

# Generated titles: a brand, a kind and a model number, among sellers' words that say nothing.
BRANDS = ["arvo", "belka", "corin", "dunet", "elmar"]
KINDS = ["kettle", "toaster", "blender", "speaker", "monitor", "router"]
PUFFS = ["brand new", "free shipping", "best price today", "refurbished", "limited offer", "boxed"]
rng = np.random.default_rng(0)

titles, product = [], []
for number in range(300):
    code = "".join(rng.choice(list("abcdefghkmprstxz"), 2)) + str(rng.integers(100, 1000))
    words = [rng.choice(BRANDS), rng.choice(KINDS), code]
    for _ in range(rng.integers(1, 4)):
        titles.append(" ".join(rng.permutation([*words, *rng.choice(PUFFS, 2, replace=False)])))
        product.append(number)
titles, product = np.array(titles), np.array(product)
is_known = product < 180
new, truth = titles[~is_known], product[~is_known]

triples = HashingVectorizer(analyzer="char_wb", ngram_range=(3, 3), n_features=1024)
learners = {
    "Letter triples alone": make_pipeline(triples),
    "Learned": make_pipeline(triples, CSML(unseen_classes=True)),
}
for name, learner in learners.items():
    model = IdentityClustering(learner).fit(titles[is_known], product[is_known])
    score = adjusted_rand_score(truth, model.cluster(new))
    print(f"{name}: adjusted Rand index {score:.2f} on new products")
print(f"Held out: precision {model.held_out_precision_:.0%}, recall {model.held_out_recall_:.0%}")

print("The least certain merges:")
for first, second in model.uncertain_merges(new, 3)[0]:
    print(f"  {new[first]}  |  {new[second]}")
