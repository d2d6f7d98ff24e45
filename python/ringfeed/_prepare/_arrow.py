"""Parquet and Arrow, as chunks of rows for `prepare`. The workers read them, through pyarrow."""

import bisect
import dataclasses
import glob
import hashlib
import importlib
import itertools
import os
import re
import struct
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

import numpy as np

from .. import _core, _options
from .._dataset import Dataset
from ..errors import DataError, _require
from ._folder import OWN_FOLDER
from ._native import Rows, file_versions, listed_fields

_SUFFIXES = (".parquet", ".pq", ".arrow", ".arrows", ".feather", ".ipc")
_PASSED_OVER = (".", "_", "README", "LICENSE", "dataset_info", "dataset_dict.json", "state.json")
_PARQUET, _FILE, _STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
_MAYBE_SPLIT = re.compile(r"train|test|(?<![a-z])(e?val|dev|h[eo]ld)")
_TICKET = struct.Struct("QQ")
_ROWS_AT_ONCE = 1024
_SAMPLED = 64 * 1024


def _pyarrow(module: str = "pyarrow") -> Any:
    _require("pyarrow", "preparing Parquet or Arrow")
    return importlib.import_module(module)


def _magic(path: str) -> bytes | None:
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        head = file.read(8)
        # Text can begin with these four letters too.
        if head.startswith(_PARQUET) and not path.endswith(_SUFFIXES):
            file.seek(-len(_PARQUET), os.SEEK_END)
            return _PARQUET if file.read() == _PARQUET else None
    is_stream = head.startswith(_STREAM) and path.endswith(_SUFFIXES)
    return _STREAM if is_stream else next(filter(head.startswith, (_PARQUET, _FILE)), None)


def _is_arrow(path: str) -> bool:
    return path.endswith(_SUFFIXES) or _magic(path) is not None


def _expand_braces(pattern: str) -> list[str]:
    match = re.search(r"\{(\d+)\.\.(\d+)\}|\{([^{}]*,[^{}]*)\}", pattern)
    if not match:
        return [pattern]
    first, last, listed = match.groups()
    width = len(first) if first and first.startswith("0") else 0
    items = (
        listed.split(",")
        if listed
        else (f"{it:0{width}}" for it in range(int(first), int(last) + 1))
    )
    before, after = pattern[: match.start()], pattern[match.end() :]
    return [path for item in items for path in _expand_braces(before + item + after)]


def _expand(spec: str) -> Iterator[str]:
    for pattern in [spec] if os.path.lexists(spec) else _expand_braces(spec):
        yield from (
            [pattern] if os.path.lexists(pattern) else sorted(glob.glob(pattern)) or [pattern]
        )


def _walk(folder: str) -> Iterator[str]:
    """Less the notes that Spark, Dask and Hugging Face leave, and what `prepare` has written."""
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        if name.startswith(_PASSED_OVER) or os.path.isdir(os.path.join(path, OWN_FOLDER)):
            continue
        yield from _walk(path) if os.path.isdir(path) else [path]


def _first_file(path: str) -> str:
    try:
        return next(_walk(path), path) if os.path.isdir(path) else path
    except OSError:
        return path


def is_arrow_source(source: Any, format_name: object) -> bool:
    arrow = sys.modules.get("pyarrow")
    if _options.is_url(source[0] if isinstance(source, list) and source else source):
        return False
    if format_name is not None or (arrow and isinstance(source, arrow.Table | arrow.RecordBatch)):
        return format_name in (None, "parquet", "arrow")
    if not (_options.is_path(source) or (isinstance(source, list) and source)):
        return False
    first = next(_expand(os.fsdecode(source if _options.is_path(source) else source[0])), "")
    if not os.path.isdir(first):
        return _is_arrow(first)
    # img2dataset leaves a Parquet file of notes beside each of its shards.
    has_shards = any(name.endswith((".tar", ".tfrecord")) for name in os.listdir(first))
    is_hub = _magic(_first_file(os.path.join(first, "data"))) is not None
    return not has_shards and (is_hub or _is_arrow(_first_file(first)))


@dataclasses.dataclass
class _File:
    content: Any  # a path, or a table as an array of Arrow's stream format
    partition: dict[str, Any]  # from folders named KEY=VALUE

    def __str__(self) -> str:
        return self.content if isinstance(self.content, str) else "the table"

    def is_parquet(self) -> bool:
        return isinstance(self.content, str) and _magic(self.content) == _PARQUET

    def open_parquet(self) -> Any:
        parquet = _pyarrow("pyarrow.parquet")
        return parquet.ParquetFile(self.content, buffer_size=1 << 20, pre_buffer=False)

    def open_ipc(self) -> tuple[list[str], Iterator[Any]]:
        arrow = _pyarrow()
        is_path = isinstance(self.content, str)
        memory = arrow.memory_map(self.content) if is_path else arrow.py_buffer(self.content)
        options = arrow.ipc.IpcReadOptions(use_threads=False)
        if is_path and _magic(self.content) == _FILE:
            reader = arrow.ipc.open_file(memory, options=options)
            return reader.schema.names, map(reader.get_batch, range(reader.num_record_batches))
        reader = arrow.ipc.open_stream(memory, options=options)
        return reader.schema.names, iter(reader)

    def read_metadata(self) -> tuple[list[str], list[int]]:
        """Its columns, and the rows in each part that can be read without those before it."""
        if self.is_parquet():
            with self.open_parquet() as file:
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                return file.schema_arrow.names, [group.num_rows for group in groups]
        names, batches = self.open_ipc()
        return names, [sum(batch.num_rows for batch in batches)]


def _values(column: Any) -> list[Any]:
    """Lists of numbers become arrays, as they are from other sources, unless they hold nulls."""
    kinds, kind = _pyarrow().types, column.type
    is_list = kinds.is_list(kind) or kinds.is_large_list(kind) or kinds.is_fixed_size_list(kind)
    if not (is_list and (kinds.is_integer(kind.value_type) or kinds.is_floating(kind.value_type))):
        return list(column.to_pylist())
    lists = (cell.values for cell in column)
    return [
        None if it is None else it.to_pylist() if it.null_count else it.to_numpy().copy()
        for it in lists
    ]


@dataclasses.dataclass
class _Reader:
    """Each worker streams through the parts, passing over others' rows, so that it holds little."""

    parts: list[tuple[_File, int]]
    starts: list[int]  # of each part, and then the end
    fields: list[str]
    _part: int = -1
    _batches: Iterator[Any] | None = None
    _batch: Any = None
    _batch_start: int = 0
    _parquet: tuple[_File, Any] | None = None

    def _begin(self, part: int) -> Iterator[Any]:
        file, group = self.parts[part]
        if not file.is_parquet():
            return file.open_ipc()[1]
        if not self._parquet or self._parquet[0] is not file:
            self._parquet = file, file.open_parquet()
        parquet = self._parquet[1]
        columns = [name for name in self.fields if name in parquet.schema_arrow.names] or None
        batches: Iterator[Any] = parquet.iter_batches(
            _ROWS_AT_ONCE, [group], columns, use_threads=False
        )
        return batches

    def _slice(self, part: int, start: int, stop: int) -> Any:
        if part != self._part or start < self._batch_start or self._batches is None:
            self._batches, self._batch = self._begin(part), ()
            self._part, self._batch_start = part, self.starts[part]
        while self._batch_start + len(self._batch) <= start:
            _core.progress(start)
            self._batch_start += len(self._batch)
            self._batch = next(self._batches)
        return self._batch.slice(start - self._batch_start, stop - start)

    def _rows(self, start: int, stop: int) -> Rows:
        part = bisect.bisect_right(self.starts, start) - 1
        file = self.parts[part][0]
        try:
            batch = self._slice(part, start, stop)
            names = batch.schema.names
            known = {name: itertools.repeat(value) for name, value in file.partition.items()}
            others: dict[str, Any] = {**known, "__index__": itertools.count(start)}
            wanted = self.fields or [*names, *known]
            columns = [_values(batch.column(it)) if it in names else others[it] for it in wanted]
        except (_pyarrow().ArrowException, OSError, StopIteration) as error:
            self._part = -1
            raise DataError(f"{file}: {str(error) or 'it ends early'}") from error
        rows = itertools.islice(zip(*columns, strict=False), len(batch))
        return [dict(zip(wanted, row, strict=True)) for row in rows]

    def read(self, ticket: bytes) -> tuple[list[int], Rows]:
        start, stop = _TICKET.unpack(ticket)
        rows: Rows = []
        while start + len(rows) < stop:
            rows += self._rows(start + len(rows), stop)
        return list(range(start, stop)), rows


def _folder_files(folder: str, split: str | None) -> list[str]:
    """Where there may be splits or Hugging Face's notes, they are those that a Loader reads."""
    paths = list(_walk(folder))
    names = [re.sub(r"[^/]*=[^/]*/", "", os.path.relpath(it, folder)).lower() for it in paths]
    has_notes = {"state.json", "dataset_dict.json", "dataset_info.json"} & {*os.listdir(folder)}
    if not (split or has_notes or any(map(_MAYBE_SPLIT.search, names))):
        return paths
    with Dataset(folder, split=split, fields="__index__") as dataset:
        native: Any = dataset._native
        return list(native.files())


def _list_files(specs: list[Any], split: str | None) -> list[_File]:
    files = []
    for found in (os.path.abspath(it) for spec in specs for it in _expand(os.fsdecode(spec))):
        if split and os.path.isfile(found):
            raise ValueError(f"split picks from a folder, but {found} is a file")
        for path in _folder_files(found, split) if os.path.isdir(found) else [found]:
            os.stat(path)
            if not _magic(path):
                raise DataError(f"{path} is neither Parquet nor Arrow")
            folders = os.path.relpath(path, found).split(os.sep)[:-1]
            pairs = (it.split("=", 1) for it in folders if "=" in it)
            files.append(_File(path, {unquote(key): unquote(value) for key, value in pairs}))
    for key in {key for file in files for key in file.partition}:
        _type_partition(key, [file.partition for file in files if key in file.partition])
    return files


def _type_partition(key: str, partitions: list[dict[str, Any]]) -> None:
    null = "__HIVE_DEFAULT_PARTITION__"
    are_whole = all(re.fullmatch(rf"-?[0-9]+|{null}", it[key]) for it in partitions)
    for it in partitions:
        it[key] = None if it[key] == null else int(it[key]) if are_whole else it[key]


def _serialize(table: Any) -> Any:
    """As an array, which the workers share, where each would unpickle a table for itself."""
    arrow = _pyarrow()
    sink = arrow.BufferOutputStream()
    with arrow.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


def _sample(content: Any) -> bytes:
    if not isinstance(content, str):
        return hashlib.sha256(content).digest()
    with open(content, "rb") as file:
        head = file.read(_SAMPLED)
        file.seek(max(len(head), os.fstat(file.fileno()).st_size - _SAMPLED))
        return hashlib.sha256(head + file.read()).digest()


class ArrowSource:
    sources = ()
    numbers_rows = False

    def __init__(self, source: Any, options: dict[str, Any]) -> None:
        options.pop("format", None)
        split = options.pop("split", None)
        self.settings = _options.encode_options(options)
        self._fields = listed_fields(self.settings)
        self.settings.pop("fields", None)
        arrow = _pyarrow()
        if isinstance(source, arrow.Table | arrow.RecordBatch):
            self._files = [_File(_serialize(source), {})]
        elif isinstance(source, Mapping):
            raise TypeError("Parquet and Arrow files cannot be joined")
        else:
            self._files = _list_files([source] if _options.is_path(source) else source, split)
        self.files = [it.content for it in self._files if isinstance(it.content, str)]

    def file_version(self) -> object:
        samples = [(_sample(file.content), file.partition) for file in self._files]
        return self._fields, file_versions(self.files), samples

    def open(self) -> tuple[int, Callable[[Any], tuple[list[int], Rows]]]:
        """How many rows it has, and what makes them of a ticket."""
        parts, starts, first = [], [0], None
        for file in self._files:
            try:
                names, counts = file.read_metadata()
            except (_pyarrow().ArrowException, OSError) as error:
                raise DataError(f"{file}: {error}") from error
            names = sorted({*names, *file.partition})
            if not (names or self._fields):
                raise DataError(f"{file} has no columns")
            first = first or names
            for name in self._fields:
                if name not in (*names, "__index__"):
                    raise ValueError(f"fields: {file} has no {name!r} among {', '.join(names)}")
            if not self._fields and names != first:
                raise DataError(f"{file} has the columns {names}, but others {first}; set fields")
            for group, count in enumerate(counts):
                parts.append((file, group))
                starts.append(starts[-1] + count)
        return starts[-1], _Reader(parts, starts, self._fields).read

    def ticket(self, rows: range) -> bytes:
        return _TICKET.pack(rows.start, rows.stop)

    def indices(self, rows: range) -> tuple[int, int]:
        """The first and last, as errors name them."""
        return rows[0], rows[-1]
