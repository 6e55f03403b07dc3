"""The kinds of supervision. Each provides graphs, neighbours, a loss and a validation score."""
