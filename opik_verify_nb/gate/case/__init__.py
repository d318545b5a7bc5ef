"""The case policy: a reviewed baseline, a manifest of cases and versioned evaluators."""
