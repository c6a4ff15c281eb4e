"""Scores and calibration. Needs no torch."""
