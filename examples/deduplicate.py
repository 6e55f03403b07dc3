"""Find the duplicates in a catalogue with no labels, and then improve on them by a review."""

import numpy as np
from sklearn.metrics import adjusted_rand_score

from similarity_learn import RecordMatcher

# Generated listings: a title among sellers' words that say nothing, a brand, and a price.
BRANDS = ["Arvo", "Belka", "Corin", "Dunet", "Elmar"]
KINDS = ["kettle", "toaster", "blender", "speaker", "monitor", "router"]
PUFFS = ["brand new", "free shipping", "best price today", "refurbished", "limited offer", "boxed"]
rng = np.random.default_rng(0)

listings, product = [], []
for number in range(600):
    brand, kind, price = rng.choice(BRANDS), rng.choice(KINDS), rng.lognormal(4, 0.8)
    letters, digits = "".join(rng.choice(list("ABCDEFGHKMPRSTXZ"), 2)), rng.integers(100, 1000)
    for _ in range(rng.integers(1, 4)):
        code = f"{letters}{rng.choice(['', '-', ' '])}{digits}"
        title = " ".join(rng.permutation([kind, code, rng.choice(PUFFS)]))
        shown_price = f"${price * rng.normal(1, 0.03):,.2f}"
        listings.append([title, brand if rng.random() < 0.8 else None, shown_price])
        product.append(number)
product = np.array(product)

matcher = RecordMatcher().fit(listings)  # or a pandas or polars frame
print(f"No labels: adjusted Rand index {adjusted_rand_score(product, matcher.labels_):.2f}")

print(matcher.explain(matcher.review(2)))
for _ in range(3):
    pairs = matcher.review(20)
    same = product[pairs[:, 0]] == product[pairs[:, 1]]  # in real use, you judge these
    matcher.calibrate(pairs, same)
print(f"60 verdicts: adjusted Rand index {adjusted_rand_score(product, matcher.labels_):.2f}")
print(f"It expects a precision of {matcher.precision_:.0%}.")
