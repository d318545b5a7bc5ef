"""Readers that turn Opik, Langfuse, files and the demo into experiments."""
