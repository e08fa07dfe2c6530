"""A head as settings and arrays. Exported programs and jobs know a head by their digest."""

from typing import Any

import numpy as np

from senn_fast._heads import OpaqueForm
from senn_fast._heads.base import BaseHead
from senn_fast._heads.layered import LayeredHead
from senn_fast._heads.mlp import MlpHead
from senn_fast._heads.per_row import PerRowLinearHead
from senn_fast._heads.stack import ClassifierHead, Head, LayerList
from senn_fast._heads.traced import checked_head
from senn_fast._inputs.activations import Batch
from senn_fast._inputs.not_stored import NotStoredError
from senn_fast._kernels.program import Program, Step

_ARRAYS_OF_A_STEP = "weight", "bias", "columns"


def put_head(head: BaseHead, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return its settings, and add any weights that are stored to ``arrays``."""
    if head.is_opaque:
        return OpaqueForm.of(head).settings()
    if isinstance(head, LayeredHead):
        own = {"kind": head.kind, "link": head.link, "skips_masked": head.skips_masked}
        return own | _put_layers(head.layers, arrays)
    if not isinstance(head, MlpHead):
        return {"kind": head.kind, "link": head.link, "skips_masked": head.skips_masked}
    for index, layer in enumerate(zip(head.stack.weights, head.stack.biases, strict=True)):
        arrays[f"head.W{index}"], arrays[f"head.b{index}"] = layer
    names = {"classes": head.classes, "columns": head.columns} if head.classes else {}
    settings = {"link": head.link, "skips_masked": head.skips_masked, **names}
    return {"layers": len(head.stack.weights), **settings}


def get_head(
    settings: dict[str, Any], arrays: dict[str, np.ndarray], given: Any, probe: Batch
) -> BaseHead:
    """Return the stored head, or else the user's own in the form that it was calibrated in."""
    if "layers" in settings:
        weights, biases = (
            [arrays[f"head.{x}{i}"] for i in range(settings["layers"])] for x in "Wb"
        )
        if "classes" in settings:
            stack: Head = ClassifierHead(weights, biases, settings["classes"], settings["columns"])
        else:
            stack = Head(weights, biases, link=settings["link"])
        head: BaseHead = MlpHead(stack)
    elif settings["kind"] == LayeredHead.kind:
        head = checked_head(_get_layers(settings, arrays), probe)
    elif settings["kind"] == PerRowLinearHead.kind:
        head = PerRowLinearHead(settings["link"], probe)
    elif given is None:
        raise NotStoredError("the calibration's head is your own code", "head", "...")
    else:
        return OpaqueForm(**settings).capture(given, probe)
    head.skips_masked = settings.get("skips_masked", False)
    return head


def _put_layers(layers: LayerList, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    steps = []
    for index, step in enumerate(layers.program.steps):
        fields = step._asdict()
        for name in _ARRAYS_OF_A_STEP:
            if (array := fields.pop(name)) is not None:
                arrays[f"head.{index}.{name}"] = np.ascontiguousarray(array)
        steps.append(fields)
    return {
        "concepts": layers.n_concepts,
        "context_shapes": [list(shape) for shape in layers.context_shapes],
        "side_inputs": [list(side) for side in layers.program.context],
        "steps": steps,
    }


def _get_layers(settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> LayerList:
    steps = []
    for index, fields in enumerate(settings["steps"]):
        own = {name: arrays.get(f"head.{index}.{name}") for name in _ARRAYS_OF_A_STEP}
        steps.append(Step(**(fields | own)))
    sides = tuple((index, width) for index, width in settings["side_inputs"])
    program = Program(settings["concepts"], sides, tuple(steps))
    return LayerList(program, settings["link"], tuple(map(tuple, settings["context_shapes"])))
