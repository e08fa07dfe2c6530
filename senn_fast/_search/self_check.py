"""The GPU's search kernels against torch on a tiny case, before ``auto`` first trusts them."""

import numpy as np

from senn_fast._ball import Ball
from senn_fast._core.devices import Device, to_device, to_numpy
from senn_fast._heads.mlp import MlpHead
from senn_fast._heads.stack import Head
from senn_fast._inputs.activations import Batch
from senn_fast._kernels.table import CUDA, REFERENCE, Backend
from senn_fast._search.adaptive import Adaptive
from senn_fast._search.base import LabelPairs, StopRadius
from senn_fast._search.bound import prune_labels
from senn_fast._search.pgd import Pgd
from senn_fast._search.prepared import PreparedHead
from senn_fast._search.prototype import prototype_scores

_TOLERANCES = 1e-4, 0, 0, 0.05, 1e-3, 1e-3
"""For each result. The adaptive search can take another turn on a rounding error."""


def kernels_agree(device: Device) -> bool:
    results = zip(_results(CUDA, device), _results(REFERENCE, None), _TOLERANCES, strict=True)
    return all(np.allclose(ours, expected, room, room) for ours, expected, room in results)


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _results(backend: Backend, device: Device) -> list[np.ndarray]:
    layers = [_normal(10, 6), _normal(3, 10)], [_normal(10) / 4, _normal(3) / 4]
    stack, rows = MlpHead(Head(*layers, link="sigmoid")), _normal(4, 6)
    head = PreparedHead(stack, Ball(bounds=(-9, 9)), backend, rows.dtype)
    batch = Batch(to_device(rows, device), slice(0, 4))
    region = head.region(batch)
    pairs = LabelPairs(*(to_device(x, device) for x in np.divmod(np.arange(12), 3)))
    results = (
        *prune_labels(head, region, Adaptive(), 0.5),
        Adaptive().run(head, region, pairs, StopRadius()),
        Pgd(5, 0.5, 0.0).run(head, region, pairs, StopRadius(3.0, 3.0)),
        prototype_scores(head, batch, pairs.labels[:4], 0.1, 3, 0.1),
    )
    return list(map(to_numpy, results))
