"""Adapting embeddings to judged queries: the task, its loss and its search."""
