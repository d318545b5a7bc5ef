"""The release policy: its keys, its blockers and its twelve criteria."""
