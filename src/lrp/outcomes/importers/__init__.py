"""Readers for the result files of evaluation tools."""
