"""The judge against people's labels."""
