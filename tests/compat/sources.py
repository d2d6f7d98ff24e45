"""Writes a few synthetic samples in each format whose index holds more than a header does."""

import json
import struct
import wave
from pathlib import Path

import numpy as np
from built import command
from index_layout import crc32c

ROWS = 24


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def _tokens(row):
    return [10 * row + it for it in range(1 + row * 5 % 7)]


def _nested(number, body):
    return bytes([number << 3 | 2, len(body)]) + body


def _with_checksum(data):
    crc = crc32c(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _tfrecord(row):
    features = {
        b"id": _nested(3, _nested(1, bytes([row]))),
        b"raw": _nested(1, _nested(1, b"x" * row)),
    }
    entries = (_nested(1, _nested(1, name) + _nested(2, it)) for name, it in features.items())
    example = _nested(1, b"".join(entries))
    return _with_checksum(struct.pack("<Q", len(example))) + _with_checksum(example)


def _write_megatron(folder):
    lengths = np.array([len(_tokens(it)) for it in range(6)], "<i4")
    offsets = (2 * (np.cumsum(lengths) - lengths)).astype("<i8")
    head = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, len(lengths), len(lengths) + 1)
    documents = np.arange(len(lengths) + 1, dtype="<i8")
    _write(
        folder / "corpus.idx", head + b"".join(it.tobytes() for it in (lengths, offsets, documents))
    )
    _write(folder / "corpus.bin", np.concatenate([*map(_tokens, range(6))]).astype("<u2").tobytes())


def write_sources(folder: Path):
    names = [f"photos/{'ab'[it % 2]}/{it}.ppm" for it in range(3)]
    for number, name in enumerate(names):
        _write(folder / name, b"P6 %d 1 255\n" % (number + 1) + b"rgb" * (number + 1))
    _write(folder / "listed.lst", "".join(f"{at}\t{at % 2}\t{it}\n" for at, it in enumerate(names)))
    for packed in ("photos.rec", "photos.tar"):
        command("pack", "photos", packed, cwd=folder)
    rows = ({"id": it, "text": f"row {it}", "tokens": _tokens(it)} for it in range(ROWS))
    _write(folder / "rows.jsonl", "".join(json.dumps(it) + "\n" for it in rows))
    _write(
        folder / "more.jsonl",
        "".join(f'{{"id": {it}, "text": "more", "tokens": [1]}}\n' for it in range(5)),
    )
    _write(folder / "table.csv", "id;note\n" + "".join(f'{it};"a;\n{it}"\n' for it in range(4)))
    _write(folder / "lines.txt", "".join(f"line{'s' * it}\n" for it in range(5)))
    _write(folder / "examples.tfrecord", b"".join(map(_tfrecord, range(1, 5))))
    np.save(folder / "array.npy", np.arange(24, dtype="<f4").reshape(4, 2, 3))
    _write_megatron(folder)


def write_sounds_and_tables(folder: Path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    (folder / "sounds").mkdir()
    for number in range(8):
        with wave.open(str(folder / f"sounds/{number}.wav"), "wb") as file:
            file.setparams((1, 1, 1000, 0, "NONE", ""))
            file.writeframes(bytes(range(50)) * (1 + number))
    rows = "".join(f"{it},{(1 + it) / 20}\n" for it in range(8))
    _write(folder / "sounds.csv", "id,seconds\n" + rows)
    table = pa.table({"id": range(6), "tokens": [*map(_tokens, range(6))]})
    pq.write_table(table, folder / "table.parquet", row_group_size=4)
