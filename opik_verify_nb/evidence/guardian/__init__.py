"""The values and held codes that a case policy and a Guardian receipt share."""
