"""Checks of what users pass, and its conversion into the typed values of the core."""
