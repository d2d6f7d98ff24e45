"""Reads a source to values that can be compared, wherever it lies."""

import subprocess
import zlib
from pathlib import Path

import ringfeed
from trainers import COMMAND

STORED = Path(__file__).parents[1] / "compat/stored/0.1.0/data"
MIB = 1 << 20
SHARDS_SIZE = 64 * MIB  # of the fixture


def checksums(batches):
    """For the fixture `shards`: each row's index and checksum."""
    return [
        (int(index), zlib.crc32(row))
        for batch in batches
        for index, row in zip(batch["__index__"], batch["data"], strict=True)
    ]


def read_rows(source, batch_size=32, **options):
    with ringfeed.Loader(source, batch_size, **{"shuffle_mode": "chunked", **options}) as loader:
        return checksums(loader)


def command(*arguments, status=0):
    """What it prints, or if it is to fail, its error."""
    done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def texts(source, **options):
    with ringfeed.Loader(source, 100, format="lines", **options) as loader:
        return [text for batch in loader for text in batch["text"]]
