"""A package, so that the one of this name that TorchCP installs cannot hide it."""
