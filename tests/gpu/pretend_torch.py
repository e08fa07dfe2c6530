"""A torch in which some CPU tensors say that they are on a GPU, and are held to a GPU's rules.

Mixing them with other tensors or with NumPy raises, as it would there, and whatever is brought to
the host is counted.
"""

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
_PROPERTIES = {"device": GPU, "is_cuda": True, "is_cpu": False}
_REBINDING = "__set__", "_has_compatible_shallow_copy_type"  # how a module moves its parameters


def is_on_gpu(value):
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return is_dense and hasattr(value.untyped_storage(), "pretends")


def _on_gpu(result):
    for value in tree_leaves(result):
        if isinstance(value, torch.Tensor):
            value.untyped_storage().pretends = True
    return result


class PretendGpu(TorchFunctionMode):
    """``downloads`` holds the number of floats in each copy to the host."""

    def __init__(self):
        super().__init__()
        self.downloads = []

    def __torch_function__(self, function, _, arguments=(), options=None):
        options, name = dict(options or {}), function.__name__
        if name == "__get__" and function.__self__.__name__ in _PROPERTIES:
            on_gpu = is_on_gpu(arguments[0])
            return _PROPERTIES[function.__self__.__name__] if on_gpu else function(*arguments)
        if name in ("to", "cpu", "cuda"):
            return self._move(arguments[0], *(arguments[1:] if name == "to" else [name]), **options)
        if options.get("device") is not None and torch.device(options["device"]).type == "cuda":
            result = function(*arguments, **options | {"device": "cpu"})
            return result if is_on_gpu(result) else _on_gpu(result.clone())
        values = tree_leaves((arguments, options))
        if name in _REBINDING or not any(map(is_on_gpu, values)):
            return function(*arguments, **options)
        if name == "__array__" or (name == "numpy" and not options.get("force")):
            raise TypeError("can't convert a cuda tensor to NumPy")
        if name in ("numpy", "tolist"):
            return function(self._move(arguments[0], "cpu"), **options)
        if name in ("__getitem__", "__setitem__"):  # indices may be on the host
            values = arguments[::2]
        for value in values[:1] if name == "new_tensor" else values:
            if isinstance(value, torch.Tensor | np.ndarray) and value.ndim and not is_on_gpu(value):
                raise RuntimeError(f"{name} was given arrays on both the host and the GPU")
        return _on_gpu(function(*arguments, **options))

    def _move(self, tensor, *arguments, **options):
        if arguments and isinstance(arguments[0], torch.Tensor):
            arguments = GPU if is_on_gpu(arguments[0]) else "cpu", arguments[0].dtype
        copy = options.pop("copy", False)
        device, dtype, _, layout = torch._C._nn._parse_to(*arguments, **options)
        to_gpu = is_on_gpu(tensor) if device is None else device.type == "cuda"
        if is_on_gpu(tensor) and not to_gpu and tensor.is_floating_point():
            self.downloads.append(tensor.numel())
        copy, layout = copy or to_gpu != is_on_gpu(tensor), layout or torch.preserve_format
        result = tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout)
        return _on_gpu(result) if to_gpu else result
