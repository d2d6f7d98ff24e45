"""What torch's default_collate gives, but stacked only once there is a slot to stack into."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.utils.data import default_collate
from torch.utils.data._utils import collate as stock

from .._batch._collate import MIN_DEFERRED_ROW, are_alike
from .._batch._serialized import Stack
from .._batch._tensors import is_plain_tensor, tensor_as_array, type_name


def additions() -> dict[Any, Any]:
    """The types that the user has taught default_collate."""
    known = stock.default_collate_fn_map
    return {
        it: how for it, how in known.items() if getattr(how, "__module__", "") != stock.__name__
    }


def collate_into_slot(values: Sequence[Any]) -> Any:
    """Whatever is unusual, mistakes included, is left to torch."""
    first = values[0]
    kind = type(first)
    if kind is dict:
        return {key: collate_into_slot([it[key] for it in values]) for key in first}
    if kind is tuple or kind is list:
        if all(len(it) == len(first) for it in values):
            return [collate_into_slot(column) for column in zip(*values, strict=True)]
    elif kind is np.ndarray:
        if first.dtype.char not in "gG" and are_alike(values):
            return Stack(values, type_name(first.dtype))
    elif kind is int or kind is float:
        if set(map(type, values)) == {kind} and (numbers := np.array(values)).dtype == kind:
            return Stack(numbers, type_name(numbers.dtype))
    elif is_plain_tensor(first) and first.nbytes >= MIN_DEFERRED_ROW:
        # torch stacks images that are channels-last into a batch that is too.
        if are_alike(values) and all(map(is_plain_tensor, values)) and first.dim() < 4:
            return Stack([tensor_as_array(it)[0] for it in values], tensor_as_array(first)[1])
    return default_collate(values)
