"""``label_radius`` with one head and one set of options, as a score has to be."""

from typing import Any

import numpy as np

from senn_fast import _kernels
from senn_fast._ball import Ball, as_ball
from senn_fast._core import files, options
from senn_fast._core.arrays import Array
from senn_fast._heads import check_head
from senn_fast._heads.snapshot import weights_of
from senn_fast._heads.traced import as_layers
from senn_fast._ops.label_radius import label_radius
from senn_fast._search.versions import METHODS


class Radii:
    """A module is traced once, and again only if its weights have changed."""

    def __init__(self, head: Any, ball: Ball | None, method: str, backend: str) -> None:
        check_head(head)
        self._head, self._ball = head, as_ball(ball)
        self._stack, self._weights = as_layers(head), _digest_of_weights(head)
        self._method = options.choice(method, "method", METHODS)
        self._backend = options.choice(backend, "backend", _kernels.NAMES)

    def __call__(self, activations: Array, labels: Array | None = None) -> Array:
        if self._stack and (weights := _digest_of_weights(self._head)) != self._weights:
            self._stack, self._weights = as_layers(self._head), weights
        # A module that picks some of its columns does not show how many there are.
        fits = self._stack and np.shape(activations)[1:] == (self._stack.n_concepts,)
        return label_radius(
            self._stack if fits else self._head,
            activations,
            labels,
            ball=self._ball,
            method=self._method,
            backend=self._backend,
        )


def _digest_of_weights(head: Any) -> str:
    return files.digest({}, weights_of(head))
