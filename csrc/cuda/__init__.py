"""CUDA sources, installed as ``senn_fast._cuda_sources`` for CuPy to compile."""
