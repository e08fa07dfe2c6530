"""torch, imported when it is first used. It takes seconds to load, and the kernels need none of it.

``importlib.util.LazyLoader`` will not do: it enters the module in ``sys.modules``, which is how
this package and others tell whether torch is in use.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["torch"]


class _LazyTorch:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # pickle and inspect ask for these
            raise AttributeError(name)
        value = vars(self)[name] = getattr(importlib.import_module("torch"), name)
        return value


if TYPE_CHECKING:
    import torch
else:
    torch = _LazyTorch()
