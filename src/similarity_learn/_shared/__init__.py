"""Helpers that two or more folders use."""
