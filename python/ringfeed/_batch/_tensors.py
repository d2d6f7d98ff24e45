"""Between torch's tensors and NumPy's arrays, without importing torch for those who have none."""

import copy
import functools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_plain_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biufc" and value.dtype.isnative


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_plain_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return (
        torch is not None
        and type(value) is torch.Tensor
        and value.layout == torch.strided
        and value.device.type == "cpu"
        and not (value.is_quantized or value.is_nested or value.requires_grad)
    )


def without_subclass(value: Any) -> Any:
    """A plain tensor over the same memory, if its class is only a tag, as tv_tensors.Image is."""
    torch, kind = sys.modules.get("torch"), type(value)
    if torch is None or torch.Tensor not in kind.__mro__[1:]:
        return value
    is_tag = not (vars(value) or getattr(kind, "__slots__", ())) and all(
        getattr(kind, name) is getattr(torch.Tensor, name)
        for name in ("__torch_dispatch__", "__reduce_ex__")
    )
    return value.as_subclass(torch.Tensor) if is_tag else value


@functools.cache
def type_name(dtype: np.dtype[Any]) -> str:
    """NumPy takes microseconds to work it out."""
    return str(dtype.name)


def tensor_as_array(tensor: Any) -> tuple[NDArray[Any], str]:
    """Its bits and its type's name: NumPy lacks some of torch's types."""
    torch = sys.modules["torch"]
    name = str(tensor.dtype).removeprefix("torch.")
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if not hasattr(np, name) and name != "bool":
        tensor = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))
    return tensor.numpy(), name


def array_as_tensor(array: NDArray[Any], name: str) -> Any:
    import torch

    tensor = torch.from_numpy(array)
    return tensor if type_name(array.dtype) == name else tensor.view(getattr(torch, name))


def typed_storage(tensor: Any, dtype: Any) -> Any:
    import torch

    storage = tensor.untyped_storage()
    return torch.storage.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def bytes_of(storage: Any) -> Any:
    torch = sys.modules["torch"]
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)


def as_tensors(value: Any) -> Any:
    """With tensors for the numeric arrays in its dicts, lists and tuples."""
    if is_plain_array(value):
        return sys.modules["torch"].from_numpy(value)
    if isinstance(value, dict):
        twin = copy.copy(value)
        twin.update((name, as_tensors(it)) for name, it in value.items())
        return twin
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(map(as_tensors, value))
    return value
