"""Refinement of a closed-form solution by L-BFGS: one loop, and the losses that it minimises."""
