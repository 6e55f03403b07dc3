"""Route messages to intents, answer "other" for the rest, and add an intent without a new fit."""

import numpy as np

from similarity_learn import GalleryClassifier

# Generated messages: two words of an intent's own, among words that any message may have.
INTENTS = {
    "lost_card": "lost stolen missing card",
    "new_pin": "pin code reset forgot",
    "balance": "balance funds left overview",
    "transfer": "send transfer wire recipient",
    "refund": "refund return merchant repay",
    "fees": "fee charge cost commission",
    "exchange": "euro dollar currency exchange",
    "address": "address moved street postcode",
    "close": "close cancel terminate leave",
    "statement": "statement download history pdf",
    "loan": "loan borrow mortgage interest",
    "cash": "cash atm withdraw banknotes",
}
FILLERS = "hello please help today my account need quickly thanks question about the bank app"
rng = np.random.default_rng(0)


def messages(intent, count):
    own, shared = INTENTS[intent].split(), FILLERS.split()
    return [" ".join([*rng.choice(own, 2, False), *rng.choice(shared, 4)]) for _ in range(count)]


*known, later, never = INTENTS
texts = [text for intent in known for text in messages(intent, 12)]

# The gallery encodes the texts itself. It would take their sentence embeddings just as well.
model = GalleryClassifier(false_accept_rate=0.05, stranger_label="other")
model.fit(texts, np.repeat(known, 12))

low, high = model.false_accept_interval_
print(f"Held-out accuracy {model.held_out_accuracy_:.0%}")
print(f"Lets in {low:.0%} to {high:.0%} of other messages")
print(f"Turns away {model.false_reject_rate_:.0%} of the known ones")

asked = ["help, my card was stolen", "can I borrow for a mortgage", "what a lovely day"]
for text, answer, shares in zip(
    asked, model.predict(asked), model.predict_proba(asked), strict=True
):
    print(f"{text!r}: {answer}" + (f" ({shares.max():.0%})" if answer != "other" else ""))

model.enroll(messages(later, 5), [later] * 5)
for intent in (later, never):
    answers, counts = np.unique(model.predict(messages(intent, 50)), return_counts=True)
    print(f"After enrolling {later!r}, messages about {intent!r} get {answers[counts.argmax()]}")
