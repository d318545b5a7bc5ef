"""A checkable release verdict from two LLM-evaluation experiments."""
