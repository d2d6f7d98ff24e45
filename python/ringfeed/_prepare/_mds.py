"""Writes MDS shards. A column's encoding follows from all of its values, so it may yet widen."""

import dataclasses
import json
import math
import os
import re
import struct
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .._batch._tensors import is_tensor
from ..errors import DataError

_NUMBERS = {
    np.dtype(code): np.dtype(code).name
    for code in ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8")
}
_RESERVED = ("__index__", "__substitute__", "__source__", "__seed__")
_MAX_NAME_SIZE = 255 - len(".shape")
_MAX_DIMS = 8
_MAX_RECORD_SIZE = 2**31 - 2**20
_MAX_SHARD_SIZE = 2**32 - 1
_BLOCK = struct.Struct("<QQ")
_SIZE = struct.Struct("<I")
_INT64 = struct.Struct("<q")
_FLOAT64 = struct.Struct("<d")

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Column:
    dtype: str | None  # also "str" or "bytes"; None while there have been only empty lists
    shape: Shape | None  # None if it is ragged
    ndim: int  # the most that any value has

    @property
    def size(self) -> int | None:
        if self.shape is None or self.dtype in ("str", "bytes"):
            return None
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def encoding(self) -> str:
        dtype = self.dtype or "int64"
        if self.shape is None:
            return f"ndarray:{dtype}"
        return f"ndarray:{dtype}:{','.join(map(str, self.shape))}" if self.shape else dtype

    def __str__(self) -> str:
        if self.dtype is None:
            return "an empty list"
        return f"an array of {self.dtype}" if self.ndim else self.dtype


Columns = dict[str, Column]  # in order of name
_Kind = tuple[str | None, Shape]


def columns_as_json(columns: Columns) -> list[Any]:
    return [[name, it.dtype, it.shape, it.ndim] for name, it in columns.items()]


def columns_from_json(listed: list[Any]) -> Columns:
    return {
        name: Column(dtype, None if shape is None else tuple(shape), ndim)
        for name, dtype, shape, ndim in listed
    }


def _merge_column(name: str, old: Column, new: Column) -> Column:
    if bool(old.ndim) != bool(new.ndim) or (old.dtype and new.dtype and old.dtype != new.dtype):
        raise TypeError(f"{name!r} is {new}, but was {old} before; give it one type throughout")
    shape = old.shape if old.shape == new.shape else None
    return Column(old.dtype or new.dtype, shape, max(old.ndim, new.ndim))


def _check_keys(old: Iterable[str], new: Iterable[str]) -> None:
    if set(old) != set(new):
        raise ValueError(
            f"a sample has the keys {sorted(new, key=str)}, but earlier ones had {sorted(old)}"
        )


def _check_names(columns: Columns) -> None:
    for name, column in columns.items():
        if column.shape is None and f"{name}.shape" in columns:
            raise ValueError(f"the key '{name}.shape' is taken, since {name!r} varies in shape")


def merge(old: Columns, new: Columns) -> Columns:
    """Columns that hold the samples of both. A block with no samples has no columns."""
    if not old or not new or old == new:
        return old or new
    _check_keys(old, new)
    merged = {name: _merge_column(name, old[name], new[name]) for name in old}
    _check_names(merged)
    return merged


def _as_array(value: Any) -> NDArray[Any]:
    if is_tensor(value):
        value = value.detach().cpu().numpy()
    array = np.asarray(value)
    if array.dtype.kind == "b":
        return array.astype(np.uint8)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype not in _NUMBERS:
        held = f" of {array.dtype}" if array.ndim else ""
        raise TypeError(
            f"{type(value).__name__}{held} is not text, bytes, a real number or an array of those "
            "numbers"
        )
    if array.ndim > _MAX_DIMS:
        raise ValueError(f"it has {array.ndim} dimensions, and the limit is {_MAX_DIMS}")
    return array


def _encode_value(value: Any) -> tuple[_Kind, bytes]:
    if isinstance(value, str):
        return ("str", ()), value.encode()
    if type(value) is int:
        return ("int64", ()), _INT64.pack(value)
    if type(value) is float:
        return ("float64", ()), _FLOAT64.pack(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return ("bytes", ()), bytes(value)
    array = _as_array(value)
    # NumPy calls an empty list float64, which would clash with the tokens of the next sample.
    is_untyped = not array.size and isinstance(value, list | tuple)
    return (None if is_untyped else _NUMBERS[array.dtype], array.shape), array.tobytes()


def _shape_prefix(shape: Shape) -> bytes:
    width = sum(max(shape) >= 1 << bits for bits in (8, 16, 32))
    return struct.pack(f"<B{len(shape)}{'BHIQ'[width]}", len(shape) << 2 | width, *shape)


def _encode_column(name: str, samples: Sequence[Mapping[str, Any]]) -> tuple[Column, list[bytes]]:
    try:
        encoded = [_encode_value(sample[name]) for sample in samples]
    except (TypeError, ValueError, struct.error) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name!r} cannot be stored: {error}") from None
    kinds = dict.fromkeys(kind for kind, _ in encoded)
    column, *others = (Column(it, shape if all(shape) else None, len(shape)) for it, shape in kinds)
    for other in others:
        column = _merge_column(name, column, other)
    if column.shape is not None:
        return column, [data for _, data in encoded]
    prefixes = {shape: _shape_prefix(shape) for _, shape in kinds}
    return column, [prefixes[shape] + data for (_, shape), data in encoded]


def _names_of(samples: Sequence[Any]) -> list[str]:
    for sample in samples:
        if not isinstance(sample, Mapping):
            raise TypeError(f"each sample must be a dict, not {type(sample).__name__}")
    for name in samples[0]:
        if not (isinstance(name, str) and name.isprintable()):
            raise TypeError(f"a key must be printable text, not {name!r}")
        if name in _RESERVED:
            raise ValueError(f"batches have their own {name!r}; give that key another name")
        if not 0 < len(name.encode()) <= _MAX_NAME_SIZE:
            raise ValueError(f"a key must have from 1 to {_MAX_NAME_SIZE} bytes, unlike {name!r}")
    names = set(samples[0])
    if not names:
        raise ValueError("a sample has no keys; to drop a row, leave it out of the list")
    for sample in samples:
        if sample.keys() != names:
            _check_keys(names, sample)
    return sorted(names)


@dataclasses.dataclass
class Block:
    """Records end to end, as a shard with these columns holds them."""

    columns: Columns
    sizes: NDArray[np.uint32]
    data: bytes | memoryview

    @classmethod
    def encode(cls, samples: Sequence[Any]) -> "Block":
        columns, cells = {}, []
        for name in _names_of(samples) if samples else ():
            columns[name], values = _encode_column(name, samples)
            cells.append(values)
        _check_names(columns)
        return cls._of_cells(columns, zip(*cells, strict=True))

    @classmethod
    def _of_cells(cls, columns: Columns, rows: Iterable[Sequence[bytes | memoryview]]) -> "Block":
        varying = [at for at, column in enumerate(columns.values()) if column.size is None]
        head = struct.Struct(f"<{len(varying)}I")
        parts: list[bytes | memoryview] = []
        sizes = []
        for cells in rows:
            sizes.append(head.size + sum(map(len, cells)))
            if sizes[-1] > _MAX_RECORD_SIZE:
                raise ValueError(f"a sample has {sizes[-1]} bytes, and the limit is under 2 GiB")
            parts.append(head.pack(*[len(cells[at]) for at in varying]))
            parts += cells
        return cls(columns, np.array(sizes, np.uint32), b"".join(parts))

    def widened(self, columns: Columns) -> "Block":
        """The same samples, under columns that `merge` has made from its own."""
        prefixes = [
            _shape_prefix(old.shape) if old.shape and columns[name].shape is None else b""
            for name, old in self.columns.items()
        ]
        if not any(prefixes):
            return Block(columns, self.sizes, self.data)
        fixed = [column.size for column in self.columns.values()]
        head = struct.Struct(f"<{fixed.count(None)}I")
        data, at, rows = memoryview(self.data), 0, []
        for _ in self.sizes:
            varying = iter(head.unpack_from(data, at))
            at += head.size
            cells = []
            for prefix, size in zip(prefixes, fixed, strict=True):
                start, at = at, at + (size or next(varying))
                cells.append(prefix + data[start:at])
            rows.append(cells)
        return self._of_cells(columns, rows)

    def pack(self) -> bytes:
        described = json.dumps(columns_as_json(self.columns)).encode()
        head = _BLOCK.pack(len(described), len(self.sizes))
        return b"".join((head, described, self.sizes.tobytes(), self.data))

    @classmethod
    def unpack(cls, packed: bytes) -> "Block":
        length, count = _BLOCK.unpack_from(packed)
        at = _BLOCK.size + length
        columns = columns_from_json(json.loads(packed[_BLOCK.size : at]))
        sizes = np.frombuffer(packed, np.uint32, count, at)
        return cls(columns, sizes, memoryview(packed)[at + sizes.nbytes :])


def _describe(columns: Columns) -> dict[str, Any]:
    return {
        "column_encodings": [column.encoding for column in columns.values()],
        "column_names": list(columns),
        "column_sizes": [column.size for column in columns.values()],
        "compression": None,
        "format": "mds",
        "hashes": [],
        "size_limit": None,
        "version": 2,
    }


def write_shard(file: BinaryIO, columns: Columns, blocks: Sequence[Block]) -> None:
    blocks = [block.widened(columns) for block in blocks]
    description = json.dumps(_describe(columns)).encode()
    count = sum(len(block.sizes) for block in blocks)
    start = _SIZE.size * (count + 2) + len(description)
    offsets = np.cumsum(np.concatenate([[start], *(it.sizes for it in blocks)]), dtype=np.int64)
    if offsets[-1] > _MAX_SHARD_SIZE:
        raise ValueError("a shard would be over MDS's limit of 4 GiB; lower chunk_size")
    file.write(_SIZE.pack(count) + offsets.astype("<u4").tobytes() + description)
    for block in blocks:
        file.write(block.data)


def _read_offsets(file: BinaryIO) -> NDArray[np.uint32]:
    size = os.fstat(file.fileno()).st_size
    count = int.from_bytes(file.read(_SIZE.size), "little")
    offsets = np.frombuffer(file.read(min(size, _SIZE.size * (count + 1))), "<u4")
    if len(offsets) != count + 1 or offsets[-1] != size:
        raise DataError(f"{file.name} is not a whole shard")
    return offsets


def measure_shard(path: Path) -> tuple[int, int]:
    """Its samples and bytes."""
    with path.open("rb") as file:
        offsets = _read_offsets(file)
    return len(offsets) - 1, int(offsets[-1])


def _column_of(encoding: str) -> Column:
    if not encoding.startswith("ndarray:"):
        return Column(encoding, (), 0)
    _, dtype, *extents = re.split("[:,]", encoding)
    return Column(dtype, tuple(map(int, extents)) or None, len(extents) or 1)


def read_if_narrower(path: Path, columns: Columns) -> Block | None:
    """A shard that `write_shard` wrote, unless it has these columns already."""
    with path.open("rb") as file:
        offsets = _read_offsets(file)
        description = json.loads(file.read(int(offsets[0]) - file.tell()))
        if description == _describe(columns):
            return None
        own = dict(zip(columns, map(_column_of, description["column_encodings"]), strict=True))
        return Block(own, np.diff(offsets), file.read())


def index_entry(name: str, columns: Columns, samples: int, size: int) -> dict[str, Any]:
    raw_data = {"basename": name, "bytes": size, "hashes": {}}
    return {**_describe(columns), "raw_data": raw_data, "samples": samples, "zip_data": None}
