"""Concept selection with model-X knockoffs. Inside, a matrix of data is ``(columns, rows)``."""
