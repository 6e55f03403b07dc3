"""Gradient steps from a closed form: one loop, and the losses that it can descend."""
