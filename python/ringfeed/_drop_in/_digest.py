"""A cheap digest of a batch or of its keys, to tell whether a replay gives the same again.

Resume states hold these, so a change here needs a new version of theirs.
"""

import marshal
import os
import sys
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._batch._serialized import Stack
from .._batch._tensors import is_plain_array, is_plain_tensor, tensor_as_array
from .._reach import own_attributes

_NUMBERS = {int, float, bool, complex, type(None)}
_MAX_BYTES = 512 * 1024
_RUNS = 8
_MAX_DEPTH = 8
_GOLDEN_RATIO = 0.6180339887

# Later versions mark objects that recur, which depends on their reference counts.
_MARSHAL_VERSION = 2


def _excerpts(array: NDArray[Any], max_bytes: int) -> list[NDArray[Any]]:
    """All of it, or else its start and other runs, at offsets that fit no row's length."""
    flat = np.ascontiguousarray(array).reshape(-1)
    if flat.nbytes <= max_bytes:
        return [flat]
    length = max(max_bytes // _RUNS // flat.itemsize, 1)
    starts = (int(it * _GOLDEN_RATIO % 1 * (flat.size - length)) for it in range(_RUNS))
    return [flat[it : it + length] for it in starts]


def _parts(value: Any) -> Any:
    if isinstance(value, list | tuple | range):
        return value
    if isinstance(value, np.ndarray):
        return [plain] if is_plain_array(plain := np.asarray(value)) else plain.ravel().tolist()
    if isinstance(value, np.generic):
        return [value.item()]
    if isinstance(value, Mapping):
        # Keys that came from a set are in another order in each run.
        return [value[key] for key in sorted(value, key=str)]
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return [it for it in [value.detach().as_subclass(torch.Tensor)] if is_plain_tensor(it)]
    return list(own_attributes(value).values())


class _Contents:
    def __init__(self, value: Any) -> None:
        self.scalars: list[Any] = []
        self.arrays: list[NDArray[Any]] = []
        self._gather(value, 0)

    def _gather_rows(self, rows: Any) -> None:
        if rows[0].nbytes * len(rows) <= _MAX_BYTES:
            self.arrays.append(np.asarray(rows).reshape(-1))
        else:
            self.arrays += (it for row in rows for it in _excerpts(row, _MAX_BYTES // len(rows)))

    def _gather(self, value: Any, depth: int) -> None:
        if type(value) in _NUMBERS:
            self.scalars.append(value)
        elif type(value) is str or type(value) is bytes:
            self.scalars += (len(value), value[:_MAX_BYTES])
        elif isinstance(value, Stack):
            self._gather_rows(value.rows)
        elif is_plain_array(value):
            self.arrays += _excerpts(value, _MAX_BYTES)
        elif is_plain_tensor(value):
            self.arrays += _excerpts(tensor_as_array(value)[0], _MAX_BYTES)
        elif depth < _MAX_DEPTH:
            parts = _parts(value)
            if _NUMBERS.issuperset(map(type, parts)):
                self.scalars += parts
            else:
                for part in parts:
                    self._gather(part, depth + 1)

    def digest(self, before: int = 0) -> int:
        crc = zlib.crc32(marshal.dumps(self.scalars, _MARSHAL_VERSION), before)
        for array in self.arrays:
            crc = zlib.crc32(array.view(np.uint8).data, crc)
        return crc

    def erase(self, number: int) -> bool:
        """Whether it was there."""
        was_there = number in self.scalars
        if was_there:
            self.scalars = [None if it == number else it for it in self.scalars]
        for at, array in enumerate(self.arrays):
            is_wide = array.dtype.kind in "iuf" and array.itemsize >= 4
            if is_wide and (found := array == number).any():
                self.arrays[at], was_there = np.where(found, array.dtype.type(0), array), True
        return was_there


def digest(value: Any, before: int = 0) -> int:
    """It covers every number and text, and up to 512 KiB of each array."""
    return _Contents(value).digest(before)


class Trail(NamedTuple):
    """All that a worker has yielded. Samples may hold its PID, so one leaves that out."""

    plain: int = 0
    without_pid: int = 0

    @classmethod
    def of(cls, batch: Any) -> "Trail":
        contents = _Contents(batch)
        plain = contents.digest()
        return cls(plain, contents.digest() if contents.erase(os.getpid()) else plain)

    def then(self, later: "Trail") -> "Trail":
        pairs = zip(later, self, strict=True)
        return Trail(*(zlib.crc32(it.to_bytes(4, "little"), before) for it, before in pairs))

    def matches(self, other: "Trail") -> bool:
        return self.plain == other.plain or self.without_pid == other.without_pid
