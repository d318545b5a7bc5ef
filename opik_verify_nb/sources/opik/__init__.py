"""Opik experiments, from a server or from what its SDK and UI save."""
