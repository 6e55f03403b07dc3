"""Verification: are these two rows the same?"""
