"""The benchmarks. Without this file, a package of the same name that pyarrow 17 installs wins."""
