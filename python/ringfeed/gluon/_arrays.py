"""NDArrays, to and from the NumPy arrays that slots hold. Without MXNet they stay NumPy's."""

import dataclasses
import importlib
import importlib.util
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._batch._collate import are_alike
from .._batch._serialized import SerializedBatch, Stack


def find_mxnet() -> Any:
    """None if it isn't installed."""
    return importlib.import_module("mxnet") if importlib.util.find_spec("mxnet") else None


def _is_ndarray(value: Any) -> bool:
    mxnet = sys.modules.get("mxnet")
    return mxnet is not None and isinstance(value, mxnet.nd.NDArray)


def _as_ndarray(array: Any, is_numpy_like: bool) -> Any:
    mxnet = importlib.import_module("mxnet")
    make = mxnet.np.array if is_numpy_like else mxnet.nd.array
    return make(array, dtype=array.dtype, ctx=mxnet.cpu())


@dataclasses.dataclass
class _ToBeNDArray:
    rows: Any
    is_numpy_like: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return _as_ndarray, (self.rows, self.is_numpy_like)


class NDArraySerializedBatch(SerializedBatch):
    def reducer_override(self, obj: Any) -> Any:
        if _is_ndarray(obj) and obj.stype == "default":
            return _as_ndarray, (obj.asnumpy(), isinstance(obj, sys.modules["mxnet"].np.ndarray))
        return super().reducer_override(obj)


def batchify(samples: Sequence[Any], defers: bool = False) -> Any:
    """Gluon's default. If it `defers`, the result is only fit for a SerializedBatch."""
    if isinstance(samples[0], tuple):
        return [batchify(column, defers) for column in zip(*samples, strict=False)]
    if _is_ndarray(samples[0]):
        samples = [it.asnumpy() for it in samples]
    rows = Stack(samples) if defers and are_alike(samples) else np.asarray(samples)
    if mxnet := sys.modules.get("mxnet"):
        return (_ToBeNDArray if defers else _as_ndarray)(rows, mxnet.util.is_np_array())
    return rows


def pinned(batch: Any, device: int) -> Any:
    if _is_ndarray(batch):
        return batch.as_in_context(sys.modules["mxnet"].cpu_pinned(device))
    return [pinned(it, device) for it in batch] if isinstance(batch, list | tuple) else batch
