"""Noise, margins and slices. Nothing here changes a verdict."""
