"""The papers' classifier: nearest neighbours by generalised correlation."""
