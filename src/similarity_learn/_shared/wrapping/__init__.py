"""How a task estimator wraps a learner. This is the one part of ``_shared`` above the learners."""
