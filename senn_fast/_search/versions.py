"""Every search that a saved calibration may name, and the choice of one for a new calibration."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from senn_fast import _kernels
from senn_fast._ball import Ball, per_concept
from senn_fast._core import options
from senn_fast._core.devices import Device
from senn_fast._heads.base import BaseHead
from senn_fast._heads.mlp import MlpHead
from senn_fast._kernels.table import Backend
from senn_fast._search.adaptive import Adaptive
from senn_fast._search.base import Search
from senn_fast._search.exact import Exact
from senn_fast._search.gradient_free import GradientFreeGreedy, ShorteningGreedy
from senn_fast._search.greedy import Greedy
from senn_fast._search.limited import LIMITED_SEARCHES
from senn_fast._search.pgd import Pgd

SEARCHES: tuple[type[Search], ...] = (
    Adaptive,
    Exact,
    GradientFreeGreedy,
    ShorteningGreedy,
    Greedy,
    Pgd,
    *LIMITED_SEARCHES,
)
"""A ``method`` stands for the last of these that has it and suits the head. None ever goes."""

METHODS = ("auto", *dict.fromkeys(search.method for search in SEARCHES if search is not Pgd))

_MANY_CONCEPTS = 32
_LARGE_HEAD_CONCEPTS, _LARGE_HEAD_LABELS = 512, 128


def saved_search(settings: dict[str, Any]) -> type[Search]:
    """Return the search that wrote these settings."""
    search = next((search for search in SEARCHES if search.settings() == settings), None)
    if search is None:
        raise ValueError(
            f"the calibration was made with another search than this release has: {settings}. "
            "Upgrade senn_fast, or calibrate again"
        )
    return search


class _Case(NamedTuple):
    """What the choice of a search depends on.

    Attributes:
        is_calibrated: whether a calibration will make up for the greedy search's larger radii.
    """

    head: BaseHead
    ball: Ball
    backend: Backend
    is_calibrated: bool


def _has_no_bound(case: _Case) -> bool:
    """Only with the bound, and on kernels or a fused stack, do the thorough searches pay."""
    head = case.head
    return not (head.is_fused and (case.backend.is_compiled or isinstance(head, MlpHead)))


def _greedy_sets_are_as_small(case: _Case) -> bool:
    """That takes many concepts that are free to move. With 8, sets can be half as large again."""
    ball = case.ball
    has_greedy = case.backend.has(Greedy.name) or not case.backend.is_compiled
    is_plain = ball.space == "activation" and ball.k is None and ball.max_changes is None
    if not (case.is_calibrated and has_greedy and is_plain):
        return False
    return _count_free_concepts(case.head, ball) >= max(_MANY_CONCEPTS, case.head.n_concepts / 2)


def _count_free_concepts(head: BaseHead, ball: Ball) -> int:
    """Behind a sigmoid, a concept is free only if its bounds let it turn both on and off."""
    cost, low, high = per_concept(ball, head.n_concepts, np.dtype(np.float64))
    has_room = (low < 0) & (high > 0) if head.link else low < high
    return int(np.count_nonzero(has_room & (cost < math.inf)))


def _is_large_for_the_simplex(case: _Case) -> bool:
    """On a smaller head the exact search predicts as fast as the greedy, and calibrates faster."""
    head = case.head
    is_large = head.n_concepts >= _LARGE_HEAD_CONCEPTS and head.n_labels >= _LARGE_HEAD_LABELS
    return is_large and _greedy_sets_are_as_small(case)


def _has_simplex(case: _Case) -> bool:
    """It runs on the host alone."""
    return Exact.applies(case.head, case.ball) and not case.backend.on_gpu


_AUTO: tuple[tuple[Callable[[_Case], bool], str], ...] = (
    (_has_no_bound, "greedy"),
    (_is_large_for_the_simplex, "greedy"),
    (_has_simplex, "exact"),
    (_greedy_sets_are_as_small, "greedy"),
    (lambda case: True, "adaptive"),
)
"""``method="auto"`` stands for that of the first row whose condition holds."""


def radius_search(method: str, head: BaseHead, ball: Ball, backend: Backend) -> type[Search]:
    """Return the search that a ``method`` stands for, or raise if it cannot search this head."""
    return _chosen(method, _Case(head, ball, backend, is_calibrated=False))


def search_for_sets(method: str, head: BaseHead, ball: Ball, backend: Backend) -> type[Search]:
    """Likewise for a calibration."""
    return _chosen(method, _Case(head, ball, backend, is_calibrated=True))


def _chosen(method: str, case: _Case) -> type[Search]:
    if options.choice(method, "method", METHODS) == "auto":
        method = next(name for holds, name in _AUTO if holds(case))
    is_limited = case.ball.max_changes is not None
    versions = [x for x in SEARCHES if x.method == method and x.limits_changes == is_limited]
    if not case.head.has_gradient and method == Greedy.method:
        versions = [x for x in versions if not x.needs_gradient]
    versions[-1].check(case.head, case.ball)
    return versions[-1]


def kernel_request(head: BaseHead, device: Device, method: str = "auto") -> _kernels.KernelRequest:
    """Return what a backend needs, to run a method on a head."""
    needs = {
        head.prepare_kernel or head.kind: "has no kernel for this head. All run fused heads: an "
        "optional Sigmoid, then Linear or Linear-ReLU-Linear. 'native' and 'cuda' also run a "
        "PerRowHead, and 'native' a layered head"
    }
    if options.choice(method, "method", METHODS) != "auto":
        needs[method] = f"has no kernel for method={method!r}, which runs in torch"
    width = max(head.n_concepts, head.n_labels)
    return _kernels.KernelRequest("search", None, device, width, needs)
