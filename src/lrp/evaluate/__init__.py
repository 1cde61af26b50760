"""Replay decisions on graded outcomes: baselines, tuning, gates and the report."""
