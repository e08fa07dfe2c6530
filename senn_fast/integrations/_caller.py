"""The other library's object that is calling ours."""

import inspect
from typing import Any


def caller(kind: type) -> Any:
    """Return the nearest object of this class whose method is running, or ``None``.

    TorchCP and knockpy do not tell their parts of settings that would void those parts' results.
    This is the only place where such a setting can be seen, and refused.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if "self" in frame.f_code.co_varnames and isinstance(frame.f_locals.get("self"), kind):
            return frame.f_locals["self"]
        frame = frame.f_back
    return None
