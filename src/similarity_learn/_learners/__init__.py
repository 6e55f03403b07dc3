"""The three learners: their parameters, the fit that they share, and their fitted attributes."""
