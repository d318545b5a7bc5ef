"""The case policy, with its manifest, and Guardian's receipts in and out."""
