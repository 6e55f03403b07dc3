"""The choice, by validation, of every setting that was left at `auto`."""
