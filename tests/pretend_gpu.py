"""A GPU that is pretended on the processor. It finds what a real one would refuse, and says nothing about speed."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
# These take tensors of any device, or are torch's own plumbing.
_UNCHECKED = {
    "copy_",
    "backward",
    "grad",
    "untyped_storage",
    "_parse_to",
    "__set__",
    "_has_compatible_shallow_copy_type",
}
_FOLLOW_THE_FIRST = {"__getitem__", "__setitem__", "view_as", "expand_as", "new_tensor"}


class PretendGpu(TorchFunctionMode):
    """A tensor that is sent to "cuda" stays where it is, with a mark on its storage that all results inherit.

    Mixing marked tensors with others, or handing one to NumPy, raises as it would there.
    """

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name in ("to", "cpu", "cuda"):
            return _moved(name, *args, **kwargs)
        if name == "__get__" and _is_marked(args[0]):
            pretended = {"device": GPU, "is_cpu": False}
            attribute = getattr(function.__self__, "__name__", "")
            return pretended[attribute] if attribute in pretended else _marked(function(*args))
        if name in _UNCHECKED:
            result = function(*args, **kwargs)
            return _marked(result) if name == "grad" and any(map(_is_marked, _tensors(args))) else result
        tensors = _tensors((args, kwargs))
        on_gpu = any(map(_is_marked, tensors))
        if on_gpu and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("a tensor on the GPU was handed to NumPy")
        if name in _FOLLOW_THE_FIRST:
            on_gpu = _is_marked(args[0])
            if name == "__getitem__" and not on_gpu and any(_is_marked(each) and each.ndim for each in tensors):
                raise RuntimeError("a tensor on the processor was indexed by one on the GPU")
        elif on_gpu and any(each.ndim and _is_marked(each) is False for each in tensors):
            raise RuntimeError(f"{name} was given tensors on two devices")
        if kwargs.get("device") is not None:
            on_gpu, kwargs["device"] = _is_gpu(kwargs["device"]), "cpu"
        result = function(*args, **kwargs)
        return _marked(result) if on_gpu else result


def _moved(name, tensor, *targets, **options):
    was_there = bool(_is_marked(tensor))
    there, dtype = {"cpu": False, "cuda": True, "to": was_there}[name], tensor.dtype
    for target in (*targets, options.get("device"), options.get("dtype")):
        if isinstance(target, torch.Tensor):
            there, dtype = bool(_is_marked(target)), target.dtype
        elif isinstance(target, torch.dtype):
            dtype = target
        elif isinstance(target, str | torch.device):
            there = _is_gpu(target)
    layout = options.get("memory_format", torch.preserve_format)
    result = tensor.to(dtype, copy=there != was_there or options.get("copy", False), memory_format=layout)
    return _marked(result) if there else result


def _is_gpu(device):
    return torch.device(device).type == "cuda"


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _is_marked(tensor):
    """None for the tensors of `torch.func`, which have no storage."""
    try:
        return getattr(tensor.untyped_storage(), "on_gpu", False)
    except NotImplementedError:
        return None


def _marked(result):
    for tensor in _tensors(result):
        if _is_marked(tensor) is False:
            tensor.untyped_storage().on_gpu = True
    return result
