"""Makes a stored cache file apply to a copy of its data. It knows versions 1 and 2.

A cache file is named for its sources' paths, and holds their inodes and times, none of which
survives a checkout. Only those are rewritten.
"""

import os
import struct
import zlib
from pathlib import Path

_HEADER = struct.Struct("<8sII")
_STAMP = struct.Struct("<4Q")
_BLOBS_IN_ENTRY = 10
_HEAD, _PATH, _WITNESSES = 0, 1, 3


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


def _split(data):
    while data:
        size = int.from_bytes(data[:8], "little")
        yield data[8 : 8 + size]
        data = data[8 + size + -size % 8 :]


def _join(blobs):
    return b"".join(len(it).to_bytes(8, "little") + it + bytes(-len(it) % 8) for it in blobs)


def _stamp(path):
    if not os.path.exists(path):
        return bytes(_STAMP.size)
    status = os.stat(path)
    return _STAMP.pack(status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns)


def _move_witnesses(blob, move):
    while blob:
        path, _, blob = blob[_STAMP.size :].partition(b"\0")
        yield _stamp(move(path)) + move(path) + b"\0"


def _hash(key):
    return f"{crc32c(key):08x}{zlib.crc32(key):08x}"


def _name(version, options, blobs, kind):
    """`kind` is that of a folder's files. It takes no named source, nor files listed one by one."""
    if version == 1:
        return f"{_hash(options + b''.join(blobs[_PATH::_BLOBS_IN_ENTRY]))}.index"
    path, _, part = blobs[_PATH].partition(b"\0")
    key = options + path + bytes(5) + (struct.pack("<I", kind) if kind else b"") + part
    return f"{_hash(key)}.{_hash(blobs[_HEAD][: _STAMP.size])}.index"


def transplant(stored: Path, old: str, new: Path, cache: Path) -> None:
    def move(path):
        return path.replace(os.fsencode(old), os.fsencode(new))

    data = stored.read_bytes()
    magic, version, checksum = _HEADER.unpack_from(data)
    options, *blobs = _split(data[_HEADER.size :])
    assert version in (1, 2)
    assert checksum == crc32c(_join([options, *blobs]))
    (kind, *_) = (it for it in range(3) if _name(version, options, blobs, it) == stored.name)
    for at in range(0, len(blobs), _BLOBS_IN_ENTRY):
        path = blobs[at + _PATH] = move(blobs[at + _PATH])
        blobs[at + _HEAD] = _stamp(path.partition(b"\0")[0]) + blobs[at + _HEAD][_STAMP.size :]
        blobs[at + _WITNESSES] = b"".join(_move_witnesses(blobs[at + _WITNESSES], move))
    body = _join([options, *blobs])
    cache.mkdir(parents=True, exist_ok=True)
    name = _name(version, options, blobs, kind)
    (cache / name).write_bytes(_HEADER.pack(magic, version, crc32c(body)) + body)
