"""Grading by a model: what it is asked, its cached calls, and the audit queue."""
