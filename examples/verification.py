"""Learn from judged pairs, and verify people whom the learner has never seen."""

import matplotlib.pyplot as plt
import numpy as np

from similarity_learn import PairVerifier, draw_pairs
from similarity_learn.plot import SimilarityDisplay

# A simulated photo is a person, plus strong lighting that affects everyone alike, plus noise.
rng = np.random.default_rng(0)
person = np.repeat(np.arange(400), 5)
lighting = 2 * rng.normal(size=(2000, 5)) @ rng.normal(size=(5, 40))
photos = rng.normal(size=(400, 40))[person] + lighting + 0.8 * rng.normal(size=(2000, 40))
known, new = photos[:1500], photos[1500:]

pairs, same = draw_pairs(person[:1500], 12_000)
verifier = PairVerifier(criterion=0.01).fit(known[pairs], same, groups=person[pairs])

pairs, same = draw_pairs(person[1500:], 6000)
accepted = verifier.predict(new[pairs])
print(
    f"New people: {accepted[same].mean():.1%} true and {accepted[~same].mean():.1%} false accepts"
)
SimilarityDisplay.from_estimator(verifier, new[pairs], same)
plt.show()
