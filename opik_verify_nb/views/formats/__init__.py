"""A report as JSON, text, Markdown, JUnit, a page and a notebook output."""
