"""The three learners: their parameters, their one fit, and their fitted attributes."""
