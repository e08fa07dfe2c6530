"""A torch in which some CPU tensors say that they are on a GPU, and are held to a GPU's rules.

Mixing them with other tensors or with NumPy raises, as it would there, and whatever is brought to
the host is counted.
"""

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from tests.gpu import pretend_record
from tests.gpu.pretend_record import add_copy, operations_of

GPU = torch.device("cuda", 0)
_REBINDING = "__set__", "_has_compatible_shallow_copy_type"  # how a module moves its parameters
_FROM_DATA = "tensor", "as_tensor", "asarray", "new_tensor"
_PRODUCTS = "matmul", "__matmul__", "mm", "mv", "bmm", "addmm", "einsum", "linear"


def is_on_gpu(value):
    return _place_of(value) == "gpu"


def is_pinned(value):
    return _place_of(value) == "pinned"


def _place_of(value):
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return getattr(value.untyped_storage(), "pretended_place", None) if is_dense else None


def _placed(result, place):
    for value in tree_leaves(result):
        if isinstance(value, torch.Tensor):
            value.untyped_storage().pretended_place = place
    return result


class PretendGpu(TorchFunctionMode):
    """``downloads`` holds the number of floats in each copy to the host.

    ``with gpu.recording() as record`` gives a ``pretend_record.Record`` of the code within.
    """

    device = GPU
    recording = staticmethod(pretend_record.recording)

    def __init__(self):
        super().__init__()
        self.downloads = []
        self._properties = {"device": self.device, "is_cuda": self.device == GPU, "is_cpu": False}

    def __torch_function__(self, function, _, arguments=(), options=None):
        options, name = dict(options or {}), function.__name__
        if name == "__get__" and function.__self__.__name__ in self._properties:
            on_gpu = is_on_gpu(arguments[0])
            return self._properties[function.__self__.__name__] if on_gpu else function(*arguments)
        if name == "get_device" and is_on_gpu(arguments[0]):
            return GPU.index
        if name == "is_pinned":
            return is_pinned(arguments[0])
        if name == "pin_memory":
            return self._pin(arguments[0])
        if options.pop("pin_memory", False):
            return self._pin(self.__torch_function__(function, (), arguments, options))
        if name in ("to", "cpu", "cuda"):
            target = arguments[1:] if name == "to" else [name]
            return self._move(name, arguments[0], *target, **options)
        if name == "copy_" and is_on_gpu(arguments[0]) != is_on_gpu(arguments[1]):
            self._count_copy(name, arguments[1], *arguments[2:], **options)
            return function(*arguments, **options)
        if name == "new_tensor" and is_on_gpu(arguments[0]):
            options.setdefault("device", self.device)
        if options.get("device") is not None:
            return self._create(function, arguments, options)
        if name in _REBINDING or not any(map(is_on_gpu, tree_leaves((arguments, options)))):
            return function(*arguments, **options)
        return self._call_on_gpu(function, arguments, options)

    def _call_on_gpu(self, function, arguments, options):
        name, values = function.__name__, tree_leaves((arguments, options))
        if name == "__array__" or (name == "numpy" and not options.get("force")):
            raise TypeError("can't convert a cuda tensor to NumPy")
        if name in ("numpy", "tolist"):
            return function(self._move(name, arguments[0], "cpu"), **options)
        if name in ("__getitem__", "__setitem__"):  # indices may be on the host
            values = arguments[::2]
            for index in arguments[1] if isinstance(arguments[1], tuple) else arguments[1:2]:
                if isinstance(index, list) or _is_host_array(index):
                    add_copy(name)
        if any(map(_is_host_array, values)):
            raise RuntimeError(f"{name} was given arrays on both the host and the GPU")
        if name in _PRODUCTS and not all(x.is_floating_point() for x in values if is_on_gpu(x)):
            raise RuntimeError(f"CUDA has no {name} of integers")
        _check_generator(options, on_gpu=True)
        with operations_of(name):
            result = function(*arguments, **options)
        return _placed(result, "gpu")

    def _create(self, function, arguments, options):
        """Call a function that is told on which device to put its result."""
        name, to_gpu = function.__name__, torch.device(options["device"]).type == self.device.type
        _check_generator(options, on_gpu=to_gpu)
        if to_gpu:
            options["device"] = "cpu"
        if name in _FROM_DATA and to_gpu != is_on_gpu(data := arguments[name == "new_tensor"]):
            result = function(*arguments, **options).clone()
            self._count_copy(name, data)
        elif to_gpu:
            with operations_of(name):
                result = function(*arguments, **options)
        else:
            result = function(*arguments, **options)
        return _placed(result, "gpu") if to_gpu else result

    def _move(self, name, tensor, *arguments, **options):
        if arguments and isinstance(other := arguments[0], torch.Tensor):
            arguments = self.device if is_on_gpu(other) else "cpu", other.dtype, *arguments[1:]
        copy = options.pop("copy", False)
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*arguments, **options)
        to_gpu = is_on_gpu(tensor) if device is None else device.type == self.device.type
        form = {"dtype": dtype or tensor.dtype, "memory_format": layout or torch.preserve_format}
        if to_gpu != is_on_gpu(tensor):
            self._count_copy(name, tensor, non_blocking)
            result = tensor.to(**form, copy=True)
        elif to_gpu:
            with operations_of(name):
                result = tensor.to(**form, copy=copy)
        else:
            result = tensor.to(**form, copy=copy)
        return _placed(result, "gpu") if to_gpu else result

    def _count_copy(self, name, source, non_blocking=False):
        add_copy(name, non_blocking)
        if is_on_gpu(source) and source.is_floating_point():
            self.downloads.append(source.numel())

    def _pin(self, tensor):
        if is_on_gpu(tensor):
            raise RuntimeError("only a tensor on the host can be pinned")
        return tensor if is_pinned(tensor) else _placed(tensor.clone(), "pinned")


class PretendMps(PretendGpu):
    """Apple's GPU, which stands for any device but CUDA's. It has no float64."""

    device = torch.device("mps", 0)

    def __torch_function__(self, *arguments, **options):
        result = super().__torch_function__(*arguments, **options)
        if any(is_on_gpu(x) and x.dtype == torch.float64 for x in tree_leaves(result)):
            raise TypeError("the MPS framework doesn't support float64")
        return result


def _check_generator(options, *, on_gpu):
    generator = options.get("generator")
    if generator is not None and getattr(generator, "is_on_gpu", False) != on_gpu:
        raise RuntimeError("the generator is on another device than the tensor")


def _is_host_array(value):
    return isinstance(value, torch.Tensor | np.ndarray) and value.ndim > 0 and not is_on_gpu(value)
