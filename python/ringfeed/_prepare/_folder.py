"""The folder that `prepare` writes. Whenever the writer is killed, the next can go on from it.

Shards are made in a hidden folder, and replace the earlier dataset only once they are all there.
docs/prepare.md has the layout. Every later release must read version 1 of the manifest.
"""

import contextlib
import dataclasses
import errno
import fcntl
import json
import os
import re
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import DataError
from . import _mds
from ._parts import try_lock

Key = dict[str, str]  # digests of the source, the options and the function

_VERSION = 1
OWN_FOLDER = ".ringfeed-prepare"
_INDEX = "index.json"
_OUTPUT_NAME = re.compile(r"index\.json|shard\.\d{5,}\.mds")
_HEAD_SIZE = 64
_STATE = "state.json"
_PARTS = "parts.1"  # Another layout of them needs another name.

_thread_locks: dict[Path, threading.Lock] = {}
os.register_at_fork(after_in_child=_thread_locks.clear)


def _shard_name(number: int) -> str:
    return f"shard.{number:05}.mds"


def _sync(folder: Path) -> None:
    fd = os.open(folder, os.O_RDONLY)
    with contextlib.suppress(OSError):  # Some file systems cannot sync a folder.
        os.fsync(fd)
    os.close(fd)


@contextlib.contextmanager
def _replacing(path: Path, scratch: Path) -> Iterator[BinaryIO]:
    partial = scratch / "partial"
    with partial.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
    _sync(path.parent)


def _write_json(path: Path, value: object, scratch: Path) -> None:
    with _replacing(path, scratch) as file:
        file.write(json.dumps(value).encode())


def _head(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(_HEAD_SIZE).hex()


def _size(path: Path) -> int | None:
    return path.stat().st_size if path.is_file() else None


@dataclasses.dataclass
class Manifest:
    key: Key
    columns: list[Any]
    files: dict[str, dict[str, Any]]  # the size and first bytes of each, the index first
    moving: bool  # some of them may still be in the work folder
    written: int = 0  # when, which tells two builds apart


class Lock:
    """Everyone at work in the folder shares it. Only a process that is alone starts new work."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def share(self) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_SH)

    @contextlib.contextmanager
    def held(self) -> Iterator[bool]:
        """Whether this process is alone. If so, it keeps others out until it shares."""
        try:
            if not (is_alone := try_lock(self._file)):
                self.share()
        except OSError as error:
            message = f"prepare needs a file system with locks ({error.strerror})"
            raise OSError(error.errno, message, self._file.name) from None
        try:
            yield is_alone
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._own = path / OWN_FOLDER
        self._work = self._own / "work"
        self.parts = self._work / _PARTS
        self._manifest = self._own / "manifest.json"

    def manifest(self) -> Manifest | None:
        try:
            with self._manifest.open("rb") as file:
                written = os.fstat(file.fileno()).st_mtime_ns
                found = json.load(file)
            if found["version"] == _VERSION:
                files = {
                    name: it for name, it in found["files"].items() if _OUTPUT_NAME.fullmatch(name)
                }
                return Manifest(found["key"], found["columns"], files, found["moving"], written)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DataError(f"{self._manifest} is damaged; delete {self.path}") from error
        raise DataError(
            f"{self.path} was prepared by a later ringfeed (manifest version {found['version']}); "
            "upgrade, open it with ringfeed.Dataset, or choose another folder"
        )

    def _save(self, manifest: Manifest, scratch: Path) -> None:
        members = dataclasses.asdict(manifest)
        del members["written"]
        _write_json(self._manifest, {"version": _VERSION, **members}, scratch)

    def is_whole(self, manifest: Manifest) -> bool:
        try:
            return not manifest.moving and all(
                _size(self.path / name) == it["size"] and _head(self.path / name) == it["head"]
                for name, it in manifest.files.items()
            )
        except FileNotFoundError:
            return False

    def _claim(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        # In this order, since a rank that starts together makes the hidden folder before any file.
        if set(os.listdir(self.path)) - {"lost+found"} and not self._own.is_dir():
            raise FileExistsError(
                f"{self.path} holds files, and prepare didn't make it; choose a new or empty folder"
            )
        self._own.mkdir(exist_ok=True)

    @contextlib.contextmanager
    def lock(self) -> Iterator[Lock]:
        """A POSIX lock lets the process's other threads in, so they take turns."""
        self._claim()
        threads = _thread_locks.setdefault(self.path.resolve(), threading.Lock())
        with threads, (self._own / "lock").open("a+b") as file:
            yield Lock(file)

    def recover(self) -> None:
        """Only when alone."""
        if (manifest := self.manifest()) and manifest.moving:
            self._move_in(manifest)

    def _refuse(self, path: Path) -> FileExistsError:
        return FileExistsError(f"{path} is in the way, and prepare didn't write it; move it away")

    def own_files(self) -> list[Path]:
        """Those to be replaced, the index last. One that was cut short is still prepare's own."""
        manifest = self.manifest()
        listed = manifest.files if manifest else {}
        names = sorted(filter(_OUTPUT_NAME.fullmatch, os.listdir(self.path)), reverse=True)
        for name in names:
            path = self.path / name
            is_listed = name in listed and path.is_file() and not path.is_symlink()
            if not (is_listed and listed[name]["head"].startswith(_head(path))):
                raise self._refuse(path)
        return [self.path / name for name in names]

    def begin(self, key: Key, resumes: bool) -> None:
        """Only when alone. Afterwards there is work that others can join."""
        self.own_files()
        if not (resumes and _load(self._work, self._work, key)):
            if self._work.exists():
                # First, or a kill might leave it with only some of what it describes.
                self.end_work()
                shutil.rmtree(self._work)
            self._work.mkdir()
            Work(self._work, self._work, key, chunks=0, columns={}, shards=[]).save()
        self.parts.mkdir(exist_ok=True)

    def saved_chunks(self, key: Key) -> int | None:
        """How many are in shards, or None if there is no such work under way."""
        state = _read_state(self._work, key)
        return state["chunks"] if state else None

    def is_under_way(self, key: Key) -> bool:
        return self.saved_chunks(key) is not None and self.parts.is_dir()

    def end_work(self) -> None:
        (self._work / _STATE).unlink(missing_ok=True)

    def take_over(self, key: Key) -> "Work | None":
        """Makes this process the writer, or ends work that cannot go on.

        Whatever a writer changes passes through its scratch folder, so without that an earlier one
        can do no harm, should it wake up.
        """
        scratch = self.parts / f"scratch.{secrets.token_hex(8)}"
        scratch.mkdir()
        for other in set(self.parts.glob("scratch.*")) - {scratch}:
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(other.rename(f"{other}.old"), ignore_errors=True)
        manifest = self.manifest()
        if not (manifest and manifest.moving) and (work := _load(self._work, scratch, key)):
            return work
        self.end_work()
        return None

    def publish(self, work: "Work", heartbeat: Callable[[], None]) -> None:
        """The index goes last and comes first, so that a part is never read as the whole."""
        files = {}
        for name in work.finish():
            files[name] = {"size": _size(self._work / name), "head": _head(self._work / name)}
            heartbeat()
        for path in self.own_files():
            path.rename(work.scratch / "replaced").unlink()
            heartbeat()
        files = {_INDEX: files.pop(_INDEX), **files}
        manifest = Manifest(work.key, _mds.columns_as_json(work.columns), files, moving=True)
        self._save(manifest, work.scratch)
        self._move_in(manifest)

    def _move_in(self, manifest: Manifest) -> None:
        self.end_work()
        for name in manifest.files:
            if (self._work / name).exists():
                if os.path.lexists(self.path / name):
                    raise self._refuse(self.path / name)
                (self._work / name).rename(self.path / name)
        _sync(self.path)
        shutil.rmtree(self._work, ignore_errors=True)
        manifest.moving = False
        self._save(manifest, self._own)


def _read_state(path: Path, key: Key) -> dict[str, Any] | None:
    try:
        state: dict[str, Any] = json.loads((path / _STATE).read_bytes())
        return state if (state["version"], state["key"]) == (_VERSION, key) else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    except OSError as error:
        # On NFS, another host has just replaced it.
        if error.errno != errno.ESTALE:
            raise
        time.sleep(0.1)
        return _read_state(path, key)


def _load(path: Path, scratch: Path, key: Key) -> "Work | None":
    state = _read_state(path, key) or {}
    try:
        shards = [_mds.measure_shard(path / _shard_name(it)) for it in range(state["shards"])]
        columns = _mds.columns_from_json(state["columns"])
        return Work(path, scratch, key, state["chunks"], columns, shards)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


@dataclasses.dataclass
class Work:
    """Shards in the making, which only the writer has."""

    path: Path
    scratch: Path
    key: Key
    chunks: int
    columns: _mds.Columns
    shards: list[tuple[int, int]]  # the samples and bytes of each

    def __post_init__(self) -> None:
        self.saved_chunks = self.chunks
        self._blocks: list[_mds.Block] = []
        self._blocks_size = 0

    def save(self) -> None:
        state = {
            "version": _VERSION,
            "key": self.key,
            "chunks": self.chunks,
            "columns": _mds.columns_as_json(self.columns),
            "shards": len(self.shards),
        }
        _write_json(self.path / _STATE, state, self.scratch)
        self.saved_chunks = self.chunks

    def is_taken_over(self) -> bool:
        return not self.scratch.exists()

    def add(self, packed: bytes, shard_size: int) -> None:
        """The next chunk's block."""
        block = _mds.Block.unpack(packed)
        if self._blocks_size + len(block.data) > shard_size:
            self._end_shard()
        self.columns = _mds.merge(self.columns, block.columns)
        self.chunks += 1
        if len(block.sizes):
            self._blocks.append(block)
            self._blocks_size += len(block.data)

    def _write_shard(self, number: int, blocks: list[_mds.Block]) -> tuple[int, int]:
        with _replacing(self.path / _shard_name(number), self.scratch) as file:
            _mds.write_shard(file, self.columns, blocks)
            return sum(len(block.sizes) for block in blocks), file.tell()

    def _end_shard(self) -> None:
        if self._blocks:
            self.shards.append(self._write_shard(len(self.shards), self._blocks))
            self._blocks, self._blocks_size = [], 0
            self.save()

    def finish(self) -> Iterator[str]:
        """Rewrites the shards from before a column widened, and adds the index. Names each file."""
        self._end_shard()
        if not self.shards:
            raise ValueError("fn returned no samples for any row, and a dataset cannot be empty")
        entries = []
        for number, (samples, size) in enumerate(self.shards):
            name = _shard_name(number)
            if block := _mds.read_if_narrower(self.path / name, self.columns):
                samples, size = self._write_shard(number, [block])
            entries.append(_mds.index_entry(name, self.columns, samples, size))
            yield name
        index = {"writer": "ringfeed.prepare", "version": 2, "shards": entries}
        _write_json(self.path / _INDEX, index, self.scratch)
        yield _INDEX
