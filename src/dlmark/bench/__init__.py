"""Experiments: those of the paper, and more."""
