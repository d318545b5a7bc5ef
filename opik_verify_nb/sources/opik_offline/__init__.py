"""Opik results without a server. Each form becomes the rows that a server would have sent."""
