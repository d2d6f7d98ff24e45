"""What a worker made, in a slot: a pickle, and then the arrays that it leaves out of band."""

import contextlib
import ctypes
import dataclasses
import inspect
import io
import pickle
import struct
import sys
import traceback
import weakref
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._reach import is_importable
from ..errors import WorkerError, WorkerTraceback
from ._tensors import (
    array_as_tensor,
    bytes_of,
    is_plain_array,
    is_plain_tensor,
    tensor_as_array,
    type_name,
    typed_storage,
    without_subclass,
)

_UINT8 = np.dtype(np.uint8)
_HEADER = struct.Struct("Q")
_LARGE_STACK = 1 << 20


def _aligned(size: int) -> int:
    return size + -size % 64


@dataclasses.dataclass
class Stack:
    """Arrays of one shape and type, which are stacked only once there is a slot to stack into."""

    rows: Sequence[NDArray[Any]] | NDArray[Any]
    tensor_type: str | None = None  # torch's name for the type, if it is to arrive as a tensor

    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.rows[0].shape)


def _reduce_permuted(tensor: Any) -> Any:
    """So that a batch which is channels-last, say, stays so."""
    if tensor.is_contiguous():
        return None
    order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    if not (dense := tensor.permute(order)).is_contiguous():
        return None
    return methodcaller("permute", [order.index(it) for it in range(len(order))]), (dense,)


def _array(at: int, dtype: str, shape: tuple[int, ...], tensor_type: str | None) -> NoReturn:
    """Only its name is pickled: the reader puts its own method in its place."""
    raise AssertionError


_local_classes = weakref.WeakValueDictionary[tuple[int, str], type]()


def _local_class(address: int, name: str) -> type:
    kinds, seen = [object], set()
    while (found := _local_classes.get((address, name))) is None and kinds:
        if (id(kind := kinds.pop()), kind.__qualname__) == (address, name):
            _local_classes[address, name] = kind
        elif id(kind) not in seen:
            seen.add(id(kind))
            kinds += type.__subclasses__(kind)
    if found is None:
        raise pickle.UnpicklingError(f"{name} was defined after the workers were started")
    return found


def reduce_local_class(obj: Any) -> Any:
    """Pickle can't name a class made in a function, but a fork has it at the same address."""
    if isinstance(obj, type) and obj.__module__ != "builtins" and not is_importable(obj):
        return _local_class, (id(obj), obj.__qualname__)
    return NotImplemented


def _has_own_arguments(kind: type[BaseException]) -> bool:
    """Pickle would call such a class with its `args`, which are seldom what it takes."""
    reducers = (kind.__reduce__, kind.__reduce_ex__)
    return inspect.isfunction(kind.__init__) and not any(map(inspect.isfunction, reducers))


def _rebuild_error(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    base: Any = next(
        it for it in kind.__mro__ if it.__module__ == "builtins" and issubclass(it, BaseException)
    )
    error: BaseException = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)
    return error


class SerializedBatch(pickle.Pickler):
    """With `as_tensors`, arrays arrive as tensors."""

    def __init__(self, value: object, as_tensors: bool = False) -> None:
        self._stream = io.BytesIO()
        super().__init__(self._stream, 5)
        self._as_tensors = as_tensors
        self._arrays: list[tuple[int, NDArray[Any] | Stack]] = []
        self._arrays_size = 0
        self.dump(value)
        self._arrays_at = _aligned(_HEADER.size + self._stream.tell())
        self.size = self._arrays_at + self._arrays_size

    def _place(self, value: NDArray[Any] | Stack, tensor_type: str | None) -> Any:
        first = value.rows[0] if isinstance(value, Stack) else value
        shape = value.shape() if isinstance(value, Stack) else value.shape
        at = self._arrays_size
        self._arrays.append((at, value))
        self._arrays_size += _aligned(first.nbytes * (shape[0] if first is not value else 1))
        if self._as_tensors and tensor_type is None:
            tensor_type = type_name(first.dtype)
        return _array, (at, first.dtype.str, shape, tensor_type)

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Stack):
            return self._place(obj, obj.tensor_type)
        if is_plain_array(obj):
            if obj.flags.f_contiguous and not (obj.flags.c_contiguous or self._as_tensors):
                return np.transpose, (obj.T,)
            return self._place(obj, None)
        if is_plain_tensor(obj):
            return _reduce_permuted(obj) or self._place(*tensor_as_array(obj))
        # torch would send all that it is a view of, which may be the whole native batch.
        if is_plain_tensor(plain := without_subclass(obj)):
            return methodcaller("as_subclass", type(obj)), (plain,)
        # Other kinds of tensor pickle as these, which torch would save in band.
        if type(obj).__name__ == "TypedStorage" and obj._untyped_storage.device.type == "cpu":
            return typed_storage, (bytes_of(obj._untyped_storage), obj.dtype)
        if isinstance(obj, BaseException) and _has_own_arguments(type(obj)):
            return _rebuild_error, (type(obj), *obj.__reduce__()[1:2]), vars(obj)
        return reduce_local_class(obj)

    def write(self, memory: memoryview) -> None:
        data = self._stream.getbuffer()
        _HEADER.pack_into(memory, 0, len(data))
        memory[_HEADER.size : _HEADER.size + len(data)] = data
        for at, value in self._arrays:
            if isinstance(value, Stack):
                to: NDArray[Any] = np.ndarray(
                    value.shape(), value.rows[0].dtype, memory, self._arrays_at + at
                )
                if to.nbytes >= _LARGE_STACK and to[0].nbytes >= _core.SMALLEST_VIEW:
                    # The last rows are still in the cache, and the first are the next to be reused.
                    for row in reversed(range(len(to))):
                        to[row] = value.rows[row]
                elif to.ndim > 1:
                    np.concatenate(value.rows, out=to.reshape(len(to) * to.shape[1], *to.shape[2:]))
                else:
                    to[...] = value.rows
            else:
                np.ndarray(value.shape, value.dtype, memory, self._arrays_at + at)[...] = value

    def made(self, samples: int) -> tuple[int, int, Callable[[memoryview], None]]:
        """As a producer returns it."""
        return self.size, samples, self.write


def _aligned_copy(array: NDArray[Any]) -> Any:
    """As torch's own tensors are. A BLAS may round differently at another alignment."""
    if array.dtype.kind not in "fc":
        return array.copy()
    room = bytearray(array.nbytes + 63)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(room)) % 64
    aligned: NDArray[Any] = np.ndarray(array.shape, array.dtype, room, start)
    aligned[...] = array
    return aligned


class _Reader(pickle.Unpickler):
    def __init__(self, memory: Any, at: int, copy: bool) -> None:
        (size,) = _HEADER.unpack_from(memory, at)
        start = at + _HEADER.size
        super().__init__(io.BytesIO(memoryview(memory)[start : start + size]))
        arrays_at = at + _aligned(_HEADER.size + size)

        # Not a method, which the memo would hold in a cycle, and the batch with it.
        def array(at: int, dtype: str, shape: tuple[int, ...], tensor_type: str | None) -> Any:
            view: NDArray[Any] = np.ndarray(shape, dtype, memory, arrays_at + at)
            is_copied = copy or view.nbytes < _core.SMALLEST_VIEW
            if tensor_type:
                return array_as_tensor(_aligned_copy(view) if is_copied else view, tensor_type)
            return view.copy() if is_copied else view

        self._array = array

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, "_array"):
            return self._array
        return super().find_class(module, name)


def unpack(batch: _core.Batch, copy: bool) -> Any:
    """With `copy`, nothing that is returned keeps the batch alive."""
    return _Reader(batch.memory(_UINT8), batch.opaque_at, copy).load()


def say_where(error: BaseException, where: str) -> None:
    """In the message, if that is plain text, and else in a note."""
    with contextlib.suppress(Exception):
        if len(error.args) == 1 and str(error) == error.args[0]:
            error.args = (f"{error} ({where})",)
        if where not in str(error) and sys.version_info >= (3, 11):
            error.add_note(where)


def _packed(error: BaseException) -> bytes | None:
    """Apart from the rest, since the trainer may lack its class, or be unable to rebuild it."""
    with contextlib.suppress(Exception):
        serialized = SerializedBatch(error)
        serialized.write(memoryview(packed := bytearray(serialized.size)))
        return bytes(packed)
    return None


@dataclasses.dataclass
class Failure:
    """An exception in a worker, on its way to be raised in the trainer."""

    packed: bytes | None
    summary: str
    traceback_text: str

    @classmethod
    def catch(cls, error: BaseException, where: str, may_stop: bool = False) -> "Failure":
        """Unless it `may_stop`, a StopIteration is kept from ending the trainer's loop."""
        summary = f"{''.join(traceback.format_exception_only(error)).strip()} ({where})"
        is_kept = isinstance(error, Exception) and (
            may_stop or not isinstance(error, StopIteration)
        )
        traceback_text = f"{where}\n{''.join(traceback.format_exception(error))}"
        return cls(_packed(error) if is_kept else None, summary, traceback_text)

    def _rebuilt(self) -> BaseException:
        with contextlib.suppress(Exception):
            if self.packed:
                error: BaseException = _Reader(self.packed, 0, copy=True).load()
                say_where(error, self.traceback_text.partition("\n")[0])
                return error
        return WorkerError(self.summary)

    def throw(self) -> NoReturn:
        """Of its own type, so that `except` works, and saying where it happened."""
        raise self._rebuilt() from WorkerTraceback(self.traceback_text)
