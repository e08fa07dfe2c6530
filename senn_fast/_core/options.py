"""Checks of scalar options. Each returns the option as a plain Python value."""

import functools
import math
import operator
from collections.abc import Collection
from typing import Any

import numpy as np


def number(value: Any, name: str) -> float:
    """Return a real scalar of any array library as a float."""
    if type(value) is float:
        return value
    if isinstance(value, str | bytes | bool) or getattr(value, "ndim", 0) != 0:
        raise TypeError(f"{name} must be a number, got {value!r}")
    try:
        return float(value)
    except TypeError:
        raise TypeError(f"{name} must be a number, got {value!r}") from None


def positive(value: Any, name: str) -> float:
    result = number(value, name)
    if not 0 < result < math.inf:
        raise ValueError(f"{name} must be finite and above 0, got {value!r}")
    return result


def non_negative(value: Any, name: str, *, allow_inf: bool = False) -> float:
    result = number(value, name)
    if not result >= 0 or (result == math.inf and not allow_inf):
        raise ValueError(f"{name} must be {'' if allow_inf else 'finite and '}>= 0, got {value!r}")
    return result


def integer(value: Any, name: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    return operator.index(value)


def count(value: Any, name: str, *, least: int = 1) -> int:
    """Return an integer that is at least ``least`` and fits the kernels' 32 bits."""
    result = integer(value, name)
    if not least <= result < 2**31:
        raise ValueError(f"{name} must be at least {least} and below 2**31, got {value!r}")
    return result


def choice(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value


def link(value: Any) -> str | None:
    if value not in (None, "sigmoid"):
        raise ValueError(f"link must be None or 'sigmoid', got {value!r}")
    return value


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def miscoverage(alpha: Any) -> float:
    return share(alpha, "alpha", "rows that may be missed: for 90% coverage pass alpha=0.1")


def confidence(value: Any) -> float:
    return share(value, "confidence", "calibrations that keep the bound, as 0.95")


def shares_by_label(given: Any, name: str) -> dict[Any, float]:
    """Return a dict of labels, as users know them, to the share of each that may be missed."""
    if given is None:
        return {}
    if not hasattr(given, "items"):
        raise TypeError(f"{name} must be a dict such as {{'melanoma': 0.02}}, got {given!r:.80}")
    meaning = "that label's rows that may be missed, as 0.02"
    return {label: share(x, f"{name}[{label!r}]", meaning) for label, x in given.items()}


def false_discovery_rate(fdr: Any) -> float:
    return share(fdr, "fdr", "selected concepts that may be false: for 10% pass fdr=0.1")


def share(given: Any, name: str, meaning: str) -> float:
    """Return the decimal that the user typed: ``1 - 0.9`` becomes 0.1."""
    # A NumPy float32 prints as its shortest decimal, which its float64 value does not.
    value = float(str(given)) if isinstance(given, np.floating) else number(given, name)
    if not 0 < (value := _to_12_digits(value)) < 1:
        raise ValueError(
            f"{name} must lie strictly between 0 and 1, got {given!r}. It is the share of {meaning}"
        )
    return value


@functools.lru_cache(64)
def _to_12_digits(value: float) -> float:
    return float(f"{value:.12g}")


def random_state(value: Any) -> Any:
    if value is None or isinstance(value, np.random.Generator | np.random.RandomState):
        return value
    return integer(value, "random_state, unless it is a NumPy generator or None,")


def seeds(value: Any, purpose: str) -> np.random.SeedSequence:
    """Return seeds that are independent of whatever else is drawn from one ``random_state``."""
    seed = random_state(value)
    if isinstance(seed, np.random.Generator | np.random.RandomState):
        seed = int.from_bytes(seed.bytes(16))
    if seed is not None and seed < 0:
        raise ValueError(f"random_state must be at least 0, got {seed}")
    return np.random.SeedSequence(seed, spawn_key=tuple(purpose.encode()))


def check_k_fits(k: int | None, n_concepts: int) -> None:
    if k is not None and k > n_concepts:
        raise ValueError(f"k is {k}, but activations has only {n_concepts} concepts")
