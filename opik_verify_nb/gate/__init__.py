"""Policies, their criteria, and the decision."""
