"""Samples into a batch, for a transform that has no `collate_fn`."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._serialized import Stack
from ._tensors import (
    array_as_tensor,
    is_plain_array,
    is_plain_tensor,
    tensor_as_array,
    without_subclass,
)

# Smaller rows are quicker to copy twice than to keep track of.
MIN_DEFERRED_ROW = 16 * 1024

_NUMBERS = (int, float, np.number, np.bool_)


def _finish(value: Any, as_tensors: bool) -> Any:
    if as_tensors and is_plain_array(value):
        return array_as_tensor(np.require(value, requirements=["C", "W"]), value.dtype.name)
    return value


def are_alike(values: Sequence[Any]) -> bool:
    first = values[0]
    if not (is_plain_array(first) or is_plain_tensor(first)):
        return False
    kind, shape, dtype = type(first), first.shape, first.dtype
    return not [
        1 for it in values if type(it) is not kind or it.shape != shape or it.dtype != dtype
    ]


def _stack(values: Sequence[Any], as_tensors: bool, defers: bool) -> Any:
    first = values[0]
    if is_plain_array(first):
        if defers and first.nbytes >= MIN_DEFERRED_ROW:
            return Stack(values, first.dtype.name if as_tensors else None)
        return _finish(np.array(values), as_tensors)
    if defers and first.numel() * first.element_size() >= MIN_DEFERRED_ROW:
        return Stack([tensor_as_array(it)[0] for it in values], tensor_as_array(first)[1])
    return sys.modules["torch"].stack(values)


def collate(values: Sequence[Any], as_tensors: bool, defers: bool) -> Any:
    """Stacks arrays of one shape, and numbers. Anything else stays a list.

    If it `defers`, large arrays are left for a SerializedBatch to stack.
    """
    first = values[0]
    if isinstance(first, Mapping):
        keys = first.keys()
        if any(it.keys() != keys for it in values):
            raise ValueError("samples differ in their keys; give a collate_fn that allows it")
        return {key: collate([it[key] for it in values], as_tensors, defers) for key in keys}
    if isinstance(first, tuple):
        columns = [collate(column, as_tensors, defers) for column in zip(*values, strict=True)]
        return type(first)(*columns) if hasattr(first, "_fields") else tuple(columns)
    if isinstance(first, _NUMBERS) and is_plain_array(numbers := np.array(values)):
        return _finish(numbers, as_tensors)
    if all(isinstance(it, list) and it and isinstance(it[0], _NUMBERS) for it in values):
        arrays = [np.array(it) for it in values]
        values = arrays if all(map(is_plain_array, arrays)) else values
    if are_alike(values):
        return _stack(values, as_tensors, defers)
    if are_alike(plain := [without_subclass(it) for it in values]):
        return _stack(plain, as_tensors, defers)
    return [_finish(it, as_tensors) for it in values]
