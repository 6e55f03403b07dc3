"""Checks of the rows, labels, pairs and parameters that users pass."""
