"""Matching raw records: which rows of a table describe the same thing?"""
