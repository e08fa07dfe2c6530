"""Calibrators turn the scores of calibration rows into thresholds and p-values."""
