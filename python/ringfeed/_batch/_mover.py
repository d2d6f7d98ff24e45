"""`pin_memory` and `device`: copies a batch's tensors out of its slot.

Pinned memory comes from torch's own pool, which reuses a block once the CUDA events of every copy
from it have passed. Slots are never registered with CUDA.
"""

import copy
import ctypes
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy as np

from .._fields import Ragged
from ..errors import _require
from ._tensors import is_plain_tensor


class Mover:
    """Copies a batch's tensors to pinned memory or, if there is one, to `device`."""

    def __init__(self, device: Any) -> None:
        import torch

        self._torch = torch
        self._device = device
        self._gpu: int | None = None
        self._stream: Any = None

    def begin(self) -> None:
        """On the trainer's thread, and late, so that torch.cuda.set_device() has been called."""
        cuda: Any = self._torch.cuda
        if self._device is None:
            self._gpu = cuda.current_device()
        elif self._device.type == "cuda":
            self._stream = cuda.Stream(self._device)
            self._device = self._stream.device
            self._gpu = self._device.index

    def enter_thread(self) -> None:
        """A new thread's device is 0, where pinning would make every rank a context."""
        if self._gpu is not None:
            self._torch.cuda.set_device(self._gpu)

    def move(self, batch: Any) -> Callable[[], Any]:
        """Returns what hands the copy over, on the thread and stream that will use it."""
        cuda: Any = self._torch.cuda
        sent: list[Any] = []
        if self._stream is None:
            moved = self._walk(batch, sent)
            return lambda: moved
        with cuda.stream(self._stream):
            moved = self._walk(batch, sent)
        arrived = self._stream.record_event()

        def hand_over() -> Any:
            stream = cuda.current_stream(self._device)
            stream.wait_event(arrived)
            for tensor in sent:
                tensor.record_stream(stream)
            return moved

        return hand_over

    def _pin(self, tensor: Any) -> Any:
        if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
            return tensor.pin_memory()
        pinned = self._torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
        # torch's copy would start a pool of threads, to fight the workers for their cores.
        ctypes.memmove(pinned.data_ptr(), tensor.data_ptr(), tensor.nbytes)
        return pinned

    def _move_tensor(self, tensor: Any, sent: list[Any]) -> Any:
        if self._device is None:
            return self._pin(tensor) if is_plain_tensor(tensor) else tensor.pin_memory()
        if self._stream is None:
            return tensor.to(self._device)
        if is_plain_tensor(tensor):
            tensor = self._pin(tensor)
        sent.append(tensor.to(self._device, non_blocking=True))
        return sent[-1]

    def _walk(self, value: Any, sent: list[Any]) -> Any:
        if isinstance(value, self._torch.Tensor):
            return self._move_tensor(value, sent)
        if isinstance(value, np.ndarray):
            return value if value.flags.owndata else value.copy()
        if isinstance(value, Ragged):
            parts = (value.data, value.offsets, value.lengths)
            data, offsets, lengths = (self._walk(part, sent) for part in parts)
            return Ragged(data, offsets, lengths, value.dims)
        if self._device is None and hasattr(type(value), "pin_memory"):
            return value.pin_memory()
        if isinstance(value, Mapping):
            twin = copy.copy(value) if isinstance(value, MutableMapping) else {}
            for key, item in list(value.items()):
                twin[key] = self._walk(item, sent)
            return twin
        if isinstance(value, list | tuple):
            items = [self._walk(item, sent) for item in value]
            if all(new is old for new, old in zip(items, value, strict=True)):
                return value
            return getattr(value, "_make", type(value))(items)
        if dataclasses.is_dataclass(type(value)):
            names = [field.name for field in dataclasses.fields(value)]
        elif hasattr(type(value), "pin_memory"):
            names = list(getattr(value, "__dict__", ()))
        else:
            return value
        holder = copy.copy(value)
        for name in names:
            object.__setattr__(holder, name, self._walk(getattr(value, name), sent))
        return holder


def choose_mover(pin_memory: bool, device: Any) -> Mover | None:
    """None if the batches are already where they should be."""
    _require("torch", "pin_memory or device")
    import torch

    device = torch.device("cpu" if device is None else device)
    if device.type == "cpu":
        return Mover(None) if pin_memory and torch.cuda.is_available() else None
    if device.type != "cuda" or not torch.cuda.is_available():
        torch.empty(0, device=device)  # for torch's own error
    return Mover(device)
