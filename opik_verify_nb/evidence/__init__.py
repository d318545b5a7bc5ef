"""Experiments, their frames, and the pairing of two. Imports no other layer."""
