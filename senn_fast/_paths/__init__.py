"""Regularisation paths in torch. Only the lasso on a Gram matrix has compiled kernels."""
