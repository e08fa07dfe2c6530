"""Penalised paths over torch tensors, written once: only the Gram kernel has backends."""
