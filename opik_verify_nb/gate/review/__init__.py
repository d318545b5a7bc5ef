"""Decisions by people: the review file, and what its entries cover."""
