"""Every search that a saved calibration may name, and the choice of one for a new calibration."""

from typing import Any

from senn_fast import _kernels
from senn_fast._ball import Ball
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


def radius_search(method: str, head: BaseHead, ball: Ball, backend: Backend) -> type[Search]:
    """Return the search that a ``method`` stands for, or raise if it cannot search this head."""
    if options.choice(method, "method", METHODS) == "auto":
        if not (backend.is_compiled or (isinstance(head, MlpHead) and head.prepare_kernel)):
            method = "greedy"
        else:  # the simplex runs on the host alone
            method = "exact" if Exact.applies(head, ball) and not backend.on_gpu else "adaptive"
    named = [x for x in SEARCHES if x.method == method]
    named = [x for x in named if x.limits_changes == (ball.max_changes is not None)] or named
    search = ([x for x in named if head.has_gradient or not x.needs_gradient] or named)[-1]
    search.check(head, ball)
    return search


def search_for_sets(method: str, head: BaseHead, ball: Ball, backend: Backend) -> type[Search]:
    """Likewise for a calibration, which makes up for the greedy search's larger radii.

    That takes many concepts that are free to move. With 8, sets can be half as large again. The
    exact search stays unless the head is large: it predicts as fast, and calibrates faster.
    """
    search = radius_search(method, head, ball, backend)
    has_greedy = backend.has(Greedy.name) or not backend.is_compiled
    has_free_concepts = head.n_concepts >= _MANY_CONCEPTS and ball == Ball()
    is_large = head.n_concepts >= _LARGE_HEAD_CONCEPTS and head.n_labels >= _LARGE_HEAD_LABELS
    is_faster = is_large or not search.is_exact
    if method == "auto" and has_greedy and has_free_concepts and is_faster:
        return radius_search(Greedy.method, head, ball, backend)
    return search


def kernel_request(head: BaseHead, device: Device, method: str = "auto") -> _kernels.KernelRequest:
    """Return what a backend needs, to run a method on a head."""
    needs = {
        head.prepare_kernel or head.kind: "runs only fused heads: an optional Sigmoid, then Linear "
        "or Linear-ReLU-Linear; and 'native' and 'cuda' also a PerRowHead"
    }
    if options.choice(method, "method", METHODS) != "auto":
        needs[method] = f"has no kernel for method={method!r}, which runs in torch"
    width = max(head.n_concepts, head.n_labels)
    return _kernels.KernelRequest("search", None, device, width, needs)
