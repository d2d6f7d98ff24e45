"""`ringfeed.prepare`: runs a function over a source once, and keeps the samples."""

import contextlib
import hashlib
import operator
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from .. import _huggingface, _options
from .._dataset import Dataset
from .._options import logger
from .._workers._zygote import forks
from ..errors import DataChangedError, DataError
from . import _mds
from ._arrow import ArrowSource, is_arrow_source
from ._fingerprint import fingerprint
from ._folder import Folder, Key, Manifest
from ._native import NativeSource

RowSource = NativeSource | ArrowSource

_MAX_SHARD_SIZE = 2**30

# These decide how the work is done, and never what comes of it. An index counts with the source.
_RUNNING = {
    *("workers", "threads", "prefetch", "engine", "queue_depth", "seal", "memory", "max_held"),
    *("stall_timeout", "max_errors", "bpf", "cache_dir", "cache_size", "jpeg_hints", "index"),
    "numa",
}

# These are for the Loader that reads the result.
_BATCHING = {
    *("batch_size", "shuffle", "shuffle_block", "last_batch", "rank", "world_size", "epoch"),
    *("state", "weights", "sample_weights", "submit", "pad", "pad_multiple", "buckets"),
    *("max_tokens", "packing", "window", "length_field", "sample_seeds", "writable", "weigh_by"),
    "max_seconds",
}


def _parse_size(size: int | str) -> int:
    match = re.fullmatch(r"(\d+)([KMG]?)", str(size).upper())
    parsed = int(match[1]) << 10 * " KMG".index(match[2] or " ") if match else 0
    if not 0 < parsed <= _MAX_SHARD_SIZE:
        raise ValueError(f"shard_size must be from 1 to 1G, not {size!r}")
    return parsed


def open_source(source: Any, options: dict[str, Any], shared: Iterable[str] = ()) -> RowSource:
    """The caller too acts on the `shared` options, so they apply to any source."""
    options = {name: it for name, it in options.items() if it is not None}
    if refused := sorted(options.keys() & _BATCHING):
        raise TypeError(
            f"prepare takes each row once, chunk_size at a time; give {refused[0]} to the Loader"
        )
    if _huggingface.is_dataset(source):
        source = _huggingface.as_table(source, options)
    if isinstance(source, Iterable) and not isinstance(source, str | bytes | Mapping):
        source = source if hasattr(source, "schema") else list(source)
    if isinstance(source, Dataset) or not is_arrow_source(source, options.get("format")):
        native = NativeSource(source, options)
        native.settings = {
            name: it for name, it in native.settings.items() if name not in _BATCHING
        }
        return native
    arrow = ArrowSource(source, options)
    if refused := sorted(arrow.settings.keys() - _RUNNING - {*shared}):
        raise TypeError(f"{refused[0]} doesn't apply to Parquet or Arrow")
    return arrow


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def _check_apart(source: RowSource, folder: Folder) -> None:
    for parent in {os.path.dirname(path) for path in source.files}:
        if os.path.isdir(parent) and os.path.samefile(parent, folder.path):
            raise ValueError(f"the source is in {folder.path}; choose another folder for out")


def _check_outside(source: RowSource, folder: Folder) -> None:
    """Among images it would be taken for a class, and the source would no longer open."""
    for path in map(os.fsdecode, _options.each_source(source.sources)):
        if Path(path).resolve() in folder.path.resolve().parents:
            raise ValueError(f"out is inside the source, {path}; choose another folder for out")


def _changes(found: Manifest, key: Key) -> str:
    return " and ".join(name for name in key if found.key.get(name) != key[name])


def _reusable(
    folder: Folder, before: Manifest | None, key: Key, is_certain: bool
) -> Manifest | None:
    """`before` was there when this call began. Anything newer is from a rank that began with it."""
    found = folder.manifest()
    if found is None:
        return None
    if found.key == key:
        is_new = before is None or (found.written != before.written and not before.moving)
        return found if (is_certain or is_new) and folder.is_whole(found) else None
    if before is None or found.key != before.key:
        raise RuntimeError(
            f"another process has just prepared {folder.path}, but with a different "
            f"{_changes(found, key)}; if the function only differs by rank, set version"
        )
    return None


def _open_result(
    folder: Folder, manifest: Manifest, output: _options.Output, options: Mapping[str, Any]
) -> Dataset:
    """Without the `.shape` that MDS gives even a ragged field of one dimension."""
    columns = _mds.columns_from_json(manifest.columns)
    options = {it: options[it] for it in ("cache_dir", "cache_size") if it in options}
    has_lists = any(it.shape is None and it.ndim == 1 for it in columns.values())
    if has_lists and all("," not in name and name == name.strip() for name in columns):
        options["fields"] = [
            name + suffix
            for name, it in columns.items()
            for suffix in (("", ".shape") if it.shape is None and it.ndim > 1 else ("",))
        ]
    return Dataset(folder.path, output=output, **options)


def prepare(
    fn: Callable[[list[dict[str, Any]]], Iterable[Mapping[str, Any]]],
    source: _options.Source | Dataset | Any,
    out: _options.Path,
    *,
    chunk_size: int = 256,
    shard_size: int | str = "64M",
    seed: int = 0,
    version: str | int | None = None,
    progress: bool | None = None,
    output: _options.Output = "numpy",
    multiprocessing_context: Any = None,
    **options: Any,
) -> Dataset:
    """Runs `fn` on the source's rows in supervised workers, and keeps the samples in `out`, as MDS.

    `fn` maps a list of `chunk_size` rows to a list of any number of samples. The source is a native
    one, with its options, or Parquet or Arrow. Finished work is reused and interrupted work
    continued, unless the source, the options or the function have changed. A `version` stands in
    for the function in that comparison. Processes that make the same call share the work.
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function, not {type(fn).__name__}")
    from ._job import Job, Run
    from ._participant import Participant, pauses

    chunk_size, seed = operator.index(chunk_size), operator.index(seed)
    shard_size = _parse_size(shard_size)
    if chunk_size < 1:
        raise ValueError(f"chunk_size must be at least 1, not {chunk_size}")
    _options.check_output(output)
    is_forked = forks(multiprocessing_context)
    if not os.fspath(out):
        raise ValueError("out must name a folder")
    folder = Folder(Path(os.fsdecode(out)).absolute())
    before = folder.manifest()
    rows = source if isinstance(source, RowSource) else open_source(source, options)
    _check_outside(rows, folder)
    if rows.sources:
        rows.settings["seed"] = b"%d" % seed
    shaping = sorted(it for it in rows.settings.items() if it[0] not in _RUNNING)
    function, unhashed = fingerprint(fn) if version is None else (_digest(version), [])
    key = {
        "source": _digest(rows.file_version()),
        "options": _digest((chunk_size, shard_size, seed, shaping)),
        "function": function,
    }

    def check_source() -> None:
        if _digest(rows.file_version()) != key["source"]:
            raise DataChangedError("the source changed while it was being prepared")

    # With no lock, so that finished work can be on a read-only file system.
    if before and before.key == key and not unhashed and folder.is_whole(before):
        return _open_result(folder, before, output, options)
    count, read = rows.open()
    if not count:
        raise DataError("the source has no rows")
    if unhashed:
        logger.warning(
            "fn reaches %s, in which a change wouldn't show, so %s is prepared afresh each time; "
            "to reuse it, set version",
            unhashed[0],
            folder.path,
        )
    if before and before.key != key:
        logger.info("preparing %s again, for a change of %s", folder.path, _changes(before, key))
    job = Job(fn, read, seed, rows.settings.get("on_error") == b"skip", rows.numbers_rows)
    run = Run(rows, job, count, chunk_size, is_forked)
    is_certain, has_waited, waits = not unhashed, False, pauses()
    with folder.lock() as lock:
        _check_apart(rows, folder)
        while True:
            with lock.held() as is_alone:
                if is_alone:
                    folder.recover()
                found = _reusable(folder, before, key, is_certain)
                if not found and is_alone:
                    folder.begin(key, resumes=not unhashed)
                    lock.share()
                if not found and folder.is_under_way(key):
                    participant = Participant(folder, key, run, shard_size, progress)
                    with contextlib.closing(participant):
                        participant.run_to_end(check_source)
                    is_certain = True
                    if not (found := _reusable(folder, before, key, is_certain)):
                        check_source()
                elif not (found or has_waited):
                    has_waited = True
                    logger.info("waiting for another process to prepare %s", folder.path)
                if found:
                    return _open_result(folder, found, output, options)
            time.sleep(next(waits))
