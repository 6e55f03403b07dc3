"""Training rows with their supervision, and the statistics that summarise a stream of them."""
