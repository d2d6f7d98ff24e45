"""The chunks that are made but not yet in a shard, in parts that any process may claim.

A claim is a lock on the part's file, so it ends with its holder. It only saves work: a part that
two processes make is as good from either, and one that is damaged is made again.
"""

import contextlib
import fcntl
import os
import re
import secrets
import shutil
import struct
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_FRAME = struct.Struct("<QQI")  # the chunk's number, and its block's size and CRC-32
_NAME = re.compile(r"(\d+)\.(open|done)")

# Small parts divide evenly, and large ones spare a network file system.
_USUAL_PARTS = 128
_MAX_CHUNKS = 64


def try_lock(file: BinaryIO) -> bool:
    """A POSIX lock ends with its process, whatever that forked, or when it closes the file."""
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def claim(path: Path) -> BinaryIO | None:
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(path.open("a+b"))
        if not try_lock(file):
            return None
        stack.pop_all()
    return file


def _blocks(file: BinaryIO, chunks: range) -> Iterator[bytes]:
    """As far as they are whole."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    for expected in chunks:
        if len(frame := file.read(_FRAME.size)) < _FRAME.size:
            return
        chunk, length, crc = _FRAME.unpack(frame)
        if chunk != expected or not 0 < length <= size:
            return
        packed = file.read(length)
        if len(packed) != length or zlib.crc32(packed) != crc:
            return
        yield packed


class Watchdog:
    """Ends the claims of a process that hangs, or whose host is gone. The others touch theirs."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._seen: dict[Path, tuple[tuple[int, ...], float]] = {}

    def evict_if_silent(self, path: Path) -> bool:
        """By this host's clock alone. The holder's lock stays, on a file that has no name."""
        try:
            with path.open("rb") as file:  # NFS answers a plain stat from its cache.
                status = os.fstat(file.fileno())
        except FileNotFoundError:
            return False
        sign, now = (status.st_ino, status.st_size, status.st_mtime_ns), time.monotonic()
        if path not in self._seen or self._seen[path][0] != sign:
            self._seen[path] = sign, now
        if now - self._seen[path][1] < self._timeout:
            return False
        path.unlink(missing_ok=True)
        return True

    def back_off(self) -> None:
        """Else processes that are only slow could evict each other for ever."""
        self._timeout *= 2


class Part:
    """One that this process has claimed. It goes on from what an earlier holder left."""

    def __init__(self, file: BinaryIO, path: Path, chunks: range) -> None:
        self.file = file
        self.missing = chunks
        self._path = path
        end = 0
        for _ in _blocks(file, chunks):
            self.missing, end = self.missing[1:], file.tell()
        file.truncate(file.seek(end))

    def add(self, chunk: int, packed: bytes) -> None:
        self.file.write(_FRAME.pack(chunk, len(packed), zlib.crc32(packed)))
        self.file.write(packed)
        self.file.flush()
        self.missing = self.missing[1:]

    def _is_evicted(self) -> bool:
        try:
            return not os.path.samestat(os.fstat(self.file.fileno()), self._path.stat())
        except FileNotFoundError:
            return True

    def finish(self) -> None:
        """It is closed before it is renamed, since only then must NFS show it to other hosts."""
        path = self._path
        with self.file:
            if self._is_evicted():
                path = path.with_suffix(f".{secrets.token_hex(8)}")
                with path.open("wb") as copy:
                    self.file.seek(0)
                    shutil.copyfileobj(self.file, copy)
        path.replace(self._path.with_suffix(".done"))


class Parts:
    def __init__(self, path: Path, chunks: int) -> None:
        self._path = path
        self._chunks = chunks
        self._size = min(-(-chunks // _USUAL_PARTS), _MAX_CHUNKS)
        self.count = -(-chunks // self._size)

    def holding(self, chunk: int) -> int:
        return chunk // self._size if chunk < self._chunks else self.count

    def chunks(self, number: int) -> range:
        return range(number * self._size, min((number + 1) * self._size, self._chunks))

    def open_path(self, number: int) -> Path:
        return self._path / f"{number}.open"

    def _done_path(self, number: int) -> Path:
        return self._path / f"{number}.done"

    def scan(self) -> tuple[set[int], int]:
        """Those that are done, and the first after all that have been claimed."""
        found = [match for match in map(_NAME.fullmatch, os.listdir(self._path)) if match]
        done = {int(it[1]) for it in found if it[2] == "done"}
        return done, max((int(it[1]) + 1 for it in found), default=0)

    def claim(self, number: int) -> Part | None:
        path = self.open_path(number)
        file = claim(path)
        return Part(file, path, self.chunks(number)) if file else None

    def is_done(self, number: int) -> bool:
        return self._done_path(number).exists()

    def read(self, number: int) -> Iterator[tuple[int, bytes]]:
        """Each chunk's number and block. A power cut may have damaged it: it is then not done."""
        chunks, count = self.chunks(number), 0
        with self._done_path(number).open("rb") as file:
            for count, packed in enumerate(_blocks(file, chunks), 1):
                yield chunks[count - 1], packed
        if count < len(chunks):
            self.remove(number)

    def remove(self, number: int) -> None:
        self._done_path(number).unlink(missing_ok=True)
