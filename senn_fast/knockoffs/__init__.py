"""Concept selection with model-X knockoffs: sample, score, decide.

Inside, data is ``(q, n)``: ``q`` distinct, varying columns by ``n`` rows. The *augmented* data is
``(1 + copies, q, n)``: the columns, and then their knockoff copies.
"""
