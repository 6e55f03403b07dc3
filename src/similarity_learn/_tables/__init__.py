"""Prediction from the similar cases in a raw table."""
