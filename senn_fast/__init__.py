"""Conformal sets and FDR-controlled concept selection for self-explaining neural networks.

``__init__.pyi`` lists the whole public interface. Each name is imported on first use, so that
``import senn_fast`` loads neither torch nor Numba.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, _, _NAMES = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _NAMES if name != "plots"]  # which needs an extra


def __dir__() -> list[str]:
    return [*_NAMES, "__version__"]
