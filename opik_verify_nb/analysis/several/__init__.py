"""More than two experiments, worked out from pairwise verdicts."""
