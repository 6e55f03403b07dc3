"""Checks of a learner's parameters and supervision, which become the solver's typed values."""
