"""torchvision's v2 ops return what they don't take for an image as it is. Here that is an error."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_V2 = "torchvision.transforms.v2"

# These take arrays, find their own way among their inputs, or only run other ops.
_EXEMPT = frozenset(
    "ToImage ToPILImage ToTensor ToPureTensor Lambda Identity CutMix MixUp "
    "Compose RandomApply RandomChoice RandomOrder".split()
)


class SkippedInput(TypeError):
    """The program's mistake, and so never a reason to replace a sample."""


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield value


def _check_arrays(op: type, leaves: list[Any], sizes: set[tuple[int, ...]]) -> None:
    for array in (it for it in leaves if isinstance(it, np.ndarray) and it.ndim):
        is_mask = op.__module__.endswith("geometry") and sizes & {array.shape[:2], array.shape[-2:]}
        if is_mask or not sizes:
            raise SkippedInput(
                f"torchvision's {op.__name__} would leave a NumPy array as it is; give the loader "
                "output='torch', so that samples are tensors, and image='decode' if images are "
                "still encoded"
            )


def _check_conversion(op: type, leaves: list[Any]) -> None:
    torch = sys.modules["torch"]
    for it in leaves:
        if isinstance(it, np.ndarray) and it.ndim == 3 and it.shape[0] <= 4 < it.shape[2]:
            raise SkippedInput(
                f"torchvision's {op.__name__} would take this array's channels for its rows; give "
                "the loader output='torch'"
            )
        is_image = isinstance(it, torch.Tensor) and it.ndim == 3 and it.dtype == torch.uint8
        if is_image and op.__name__ == "ToTensor":
            raise SkippedInput(
                "torchvision's ToTensor would leave a tensor unscaled; use "
                "ToDtype(torch.float32, scale=True)"
            )


def _check_inputs(module: Any, inputs: tuple[Any, ...]) -> None:
    op = type(module)
    if op.__module__.startswith(_V2) and op.__name__ in ("ToImage", "ToPILImage", "ToTensor"):
        _check_conversion(op, list(_leaves(inputs)))
    if not op.__module__.startswith(_V2) or op.__name__ in _EXEMPT:
        return
    tensor_type = sys.modules["torch"].Tensor
    leaves = list(_leaves(inputs))
    tensors = [it for it in leaves if isinstance(it, tensor_type)]
    pillows = [it.size[::-1] for it in leaves if type(it).__module__.startswith("PIL.")]
    _check_arrays(op, leaves, {*pillows, *(tuple(it.shape[-2:]) for it in tensors if it.ndim > 1)})
    is_unmarked = not pillows and all(type(it) is tensor_type for it in tensors)
    if is_unmarked and any(it.ndim > 2 for it in tensors) and tensors[0].ndim < 2:
        raise SkippedInput(
            f"torchvision's {op.__name__} takes the first tensor for the image, and would leave "
            "the image as it is; give it only the image, or put the image first in fields"
        )


class InputCheck:
    """While it is entered, it sees the inputs of every module that is called."""

    def __init__(self) -> None:
        self._hook: Any = None

    def renew(self) -> None:
        """A transform may import torchvision itself."""
        if self._hook is None and _V2 in sys.modules:
            modules = sys.modules["torch"].nn.modules.module
            self._hook = modules.register_module_forward_pre_hook(_check_inputs)

    def __enter__(self) -> "InputCheck":
        self.renew()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._hook:
            self._hook.remove()
