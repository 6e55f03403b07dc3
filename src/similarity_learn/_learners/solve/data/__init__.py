"""Training rows with their supervision, and the statistics that stand for them in a stream."""
