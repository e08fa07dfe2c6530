"""This library's parts inside its neighbours. Each module needs the extra of its name."""

import importlib

_MODULES = "knockpy", "mapie", "pytorch_concepts", "torchcp"


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
