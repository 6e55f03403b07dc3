"""Task estimators: each turns a similarity into the answer that a user acts on."""
