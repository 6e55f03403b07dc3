"""Encoders, which turn raw data into the numbers that a learner takes."""
