"""CSML's closed forms: scatter matrices in a PCA basis, and the solvers that use them."""
