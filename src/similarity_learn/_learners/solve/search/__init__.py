"""The cross-validated search for every setting that was left at "auto"."""
