"""The reports and plots of several candidates, and of a history."""
