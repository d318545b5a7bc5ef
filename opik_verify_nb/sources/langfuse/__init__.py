"""Langfuse experiments: stored ones, and the results of `run_experiment`."""
