"""Learners, calibration, ensembles and strengths."""
