"""Grouping rows by identity."""
