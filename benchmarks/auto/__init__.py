"""Replay graded data as live traffic through the steering of `lrp auto`."""
