"""A native source, as chunks of rows for `prepare`."""

import dataclasses
import math
import os
import stat
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _options
from .._dataset import Dataset
from .._fields import Ragged, unpack_fields
from ..errors import DataChangedError

Rows = list[dict[str, Any]]


def file_versions(paths: Iterable[str]) -> list[tuple[int, int] | None]:
    """Not their names or inodes, so that data may move, and hosts that share it agree."""
    found: list[tuple[int, int] | None] = []
    for path in paths:
        try:
            status = os.stat(path)
            is_folder = stat.S_ISDIR(status.st_mode)
            found.append(None if is_folder else (status.st_size, status.st_mtime_ns))
        except FileNotFoundError:
            found.append(None)
    return found


def listed_fields(settings: dict[str, bytes]) -> list[str]:
    return [name.strip() for name in os.fsdecode(settings.get("fields", b"")).split(",") if name]


@dataclasses.dataclass
class NativeReader:
    """The part that runs in the workers."""

    byte_fields: list[str]
    keeps_index: bool

    def _values(self, name: str, field: Any, shapes: Any) -> list[Any]:
        if isinstance(field, list):
            return field
        if not isinstance(field, Ragged):
            return field.tolist() if field.ndim == 1 else list(field.copy())
        if shapes is not None:
            return [it.reshape(shape).copy() for it, shape in zip(field, shapes, strict=True)]
        return [it.tobytes() if name in self.byte_fields else it.copy() for it in field]

    def read(self, batch: Any) -> tuple[list[int], Rows]:
        """A damaged row that is skipped is left out: its substitute would be prepared twice."""
        fields = unpack_fields(batch, "numpy")
        indices = fields["__index__"] if self.keeps_index else fields.pop("__index__")
        skipped = fields.pop("__substitute__", np.zeros(len(indices), bool))
        shapes = {
            name: fields.pop(f"{name}.shape") for name in list(fields) if _is_shaped(fields, name)
        }
        columns = [self._values(name, field, shapes.get(name)) for name, field in fields.items()]
        kept = np.flatnonzero(~skipped).tolist()
        rows = [dict(zip(fields, [it[at] for it in columns], strict=True)) for at in kept]
        return indices[kept].tolist(), rows


def _is_shaped(fields: dict[str, Any], name: str) -> bool:
    field, shapes = fields.get(name), fields.get(f"{name}.shape")
    if not isinstance(field, Ragged) or shapes is None:
        return False
    return all(
        np.ndim(shape) == 1 and shape.dtype.kind == "i" and math.prod(shape.tolist()) == length
        for shape, length in zip(shapes, field.lengths, strict=True)
    )


class NativeSource:
    numbers_rows = False

    def __init__(self, source: Any, options: dict[str, Any]) -> None:
        self._dataset = Dataset(source, **options)
        self.sources = self._dataset._sources
        self.settings = _options.encode_options(self._dataset._options)
        native: Any = self._dataset._native
        self.files: list[str] = native.files()
        self._remote_version: int = native.remote_version()
        self._byte_fields: list[str] = native.byte_fields()

    def file_version(self) -> object:
        facts, indices = self._dataset._facts, self._dataset._indices
        beside = [
            path.removesuffix(".bin") + ".idx" for path in self.files if path.endswith(".bin")
        ]
        # An index supplies the options that are left unset.
        beside += [
            os.fsdecode(self.settings[it]) for it in ("plugin", "index") if it in self.settings
        ]
        described = [facts[name] for name in ("samples", "fingerprint", "fields", "classes")]
        described += [self._remote_version] if self._remote_version else []
        return (
            described,
            file_versions(self.files + beside),
            None if indices is None else indices.tobytes(),
        )

    def check_files(self) -> None:
        """Workers expand patterns and folders afresh, and a new file would shift their rows."""
        now: Any = Dataset(self._dataset)._native
        if now.files() != self.files:
            raise DataChangedError("the source's files changed while it was being prepared")

    def open(self) -> tuple[int, Callable[[Any], tuple[list[int], Rows]]]:
        """How many rows it has, and what makes them of a ticket."""
        keeps_index = "__index__" in listed_fields(self.settings)
        return len(self._dataset), NativeReader(self._byte_fields, keeps_index).read

    def ticket(self, rows: range) -> NDArray[np.int64]:
        if self._dataset._indices is None:
            return np.arange(rows.start, rows.stop, dtype=np.int64)
        return self._dataset._indices[rows.start : rows.stop]

    def indices(self, rows: range) -> tuple[int, int]:
        """The first and last, as errors name them."""
        ticket = self.ticket(rows)
        return int(ticket[0]), int(ticket[-1])
