"""Checks of a learner's parameters and supervision, which return the values the solvers take."""
