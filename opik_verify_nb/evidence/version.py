"""The library's version, which reports and saved files state."""

__version__ = "0.2.0"
