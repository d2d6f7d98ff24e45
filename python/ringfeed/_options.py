"""Python's values for sources and options, as the text that the library takes."""

import difflib
import functools
import itertools
import logging
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _compose, _core
from .errors import _require

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Paths: TypeAlias = Path | Iterable[Path]
Source: TypeAlias = Paths | Mapping[str, Paths]
Output: TypeAlias = Literal["numpy", "torch"]

logger = logging.getLogger("ringfeed")

# The options that decide which samples a source has.
DESCRIBING = frozenset(
    "format survey record_header ragged_labels classes root token_dtype seq_len stride encoding "
    "delimiter quote header skip_rows decimal cache_dir cache_size index on_error "
    "split files label_field".split()
)

_ALWAYS_PATHS = ("cache_dir", "index", "root", "trace", "metrics")
_MAYBE_PATHS = ("classes", "indices", "sample_weights", "plugin")

_URL = re.compile(rb"[A-Za-z][A-Za-z0-9+.-]*://")

_LEVELS = (logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)
_NAMES = _core.option_names()


def log(level: int, line: str) -> None:
    logger.log(_LEVELS[level], "%s", line)


def is_url(source: object) -> bool:
    return isinstance(source, str | bytes) and bool(_URL.match(os.fsencode(source)))


def is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def _encode_sources(source: Any) -> Iterable[bytes]:
    if isinstance(source, Mapping):
        return (
            os.fsencode(name) + b"=" + path
            for name, paths in source.items()
            for path in _encode_sources(paths)
        )
    if is_path(source):
        return (os.fsencode(source),)
    if any(
        kind.__name__ == "Dataset" and kind.__module__ != "ringfeed._dataset"
        for kind in type(source).__mro__
    ):
        raise TypeError(
            f"a source is a path or a ringfeed.Dataset, not a {type(source).__name__}; for part of "
            "one, use its split() or subset(), and for a dataset that is written in Python, "
            "ringfeed.torch.DataLoader"
        )
    if hasattr(source, "columns"):
        raise TypeError(f"a source is a path, not a {type(source).__name__}; save it as Parquet")
    return map(os.fsencode, source)


def _absolute(path: bytes) -> bytes:
    """Unlike abspath(), it leaves ".." alone, which may follow a symlink."""
    if not path or os.path.isabs(path) or _URL.match(path):
        return path
    return os.path.join(os.getcwdb(), path)


def anchor_sources(source: Any) -> tuple[bytes, ...]:
    """They mean the same from any directory. One that names a file is never a join.

    Each item holds many, with NULs between them, since there may be a million images.
    """
    here = functools.cache(lambda: _absolute(b".")[:-1])
    exists = functools.lru_cache(1)(os.path.lexists)

    def anchor(spec: bytes) -> bytes:
        if b"\0" in spec:
            raise ValueError(f"a path cannot hold a NUL: {spec!r}")
        name, equals, path = spec.partition(b"=")
        if not equals or b"/" in name or exists(spec.partition(b"/")[0]):
            name, equals, path = b"", b"", spec
        is_anchored = path[:1] in (b"", b"/") or _URL.match(path)
        return spec if is_anchored else name + equals + here() + path

    specs = map(anchor, _encode_sources(source))
    return tuple(map(b"\0".join, iter(lambda: list(itertools.islice(specs, 4096)), [])))


def each_source(anchored: Iterable[bytes]) -> list[bytes]:
    return [spec for many in anchored for spec in many.split(b"\0")]


def _spell_ops(ops: Any) -> str:
    if isinstance(ops, Mapping):
        return "; ".join(f"{name}: {_spell_ops(it)}" for name, it in ops.items())
    if isinstance(ops, list | tuple) and all(isinstance(it, str) for it in ops):
        return ",".join(ops)
    return os.fsdecode(ops) if isinstance(ops, str | bytes) else _compose.to_ops(ops)


def anchor_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are set, with paths that mean the same from any directory."""
    anchored = {name: it for name, it in options.items() if it is not None}
    for name in anchored.keys() & {"image", "audio", "video"}:
        anchored[name] = _spell_ops(anchored[name])
    for name, it in anchored.items():
        if is_path(it) and (name in _ALWAYS_PATHS or (name in _MAYBE_PATHS and os.path.exists(it))):
            anchored[name] = os.fsdecode(_absolute(os.fsencode(it)))
    return anchored


def is_on(settings: Mapping[str, bytes], flag: str) -> bool:
    return settings.get(flag, b"").lower() in (b"true", b"on", b"yes", b"1")


def _spell(value: Any) -> str:
    if is_path(value):
        return os.fsdecode(value)
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating):
        return np.format_float_positional(value, trim="-")
    if isinstance(value, Mapping):
        return ",".join(f"{name}:{_spell(item)}" for name, item in value.items())
    if isinstance(value, type):
        return np.dtype(value).name if value is not str else "text"
    if isinstance(value, list | tuple) or np.ndim(value):
        return ",".join(map(_spell, value))
    return str(value).removeprefix("torch.")


def encode_options(options: Mapping[str, Any]) -> dict[str, bytes]:
    """None leaves an option at its default."""
    for name in options:
        if name not in _NAMES:
            close = difflib.get_close_matches(name, _NAMES, 1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise TypeError(f"unknown option {name!r}{hint}")
    if isinstance(files := options.get("files"), Mapping):
        options = {**options, "files": [f"{name}={_spell(it)}" for name, it in files.items()]}
    return {name: os.fsencode(_spell(it)) for name, it in options.items() if it is not None}


def index_array(indices: Any) -> NDArray[np.int64]:
    array = np.asarray(indices)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"indices must be a list of integers, not {array.dtype} of {array.shape}")
    return np.array(array, np.int64)


def check_output(output: str) -> None:
    if output not in ("numpy", "torch"):
        raise ValueError(f"output must be 'numpy' or 'torch', not {output!r}")
    if output == "torch":
        _require("torch", "output='torch'")
