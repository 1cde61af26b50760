"""The spend report: what a gateway spent, what routing saved, and what it would save."""
