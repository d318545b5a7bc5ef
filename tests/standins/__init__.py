"""Loopback servers that stand in for the services that the library reads."""
