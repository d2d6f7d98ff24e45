"""The work that the benchmarks give a loader, and the files that it comes from."""

import gzip
import os
import struct
import sys
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

OPS = "random_resized_crop(224), flip, normalize(imagenet)"
WINDOW = 2049
VOCABULARY = 50_257
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
RECORD_HEADER = struct.Struct("<IIIfQQ")
RECORDIO_MAGIC = 0xCED7230A


@dataclass(frozen=True)
class Workload:
    title: str
    kind: str
    batch_size: int
    samples: int = 0
    sample_bytes: int = 0
    is_cold: bool = False
    is_read_whole: bool = False  # by the consumer, which otherwise touches each page
    is_first_epoch: bool = False
    style: str = ""  # that the photos are given; see peers/restyle.py
    layout: str = ""  # of the table that holds the samples; see peers/write_tables.py
    options: dict[str, Any] = field(default_factory=dict)  # ringfeed's

    def sources(self, folder: Path) -> list[str]:
        if self.kind == "fashion":
            return [f"{name}={folder / name}" for name in ("image", "label")]
        if self.layout:
            return [str(folder / "table")]
        if self.style == "web":
            return [str(folder / "*.tar")]
        return [str(folder / _SOURCES[self.kind])]


_SOURCES = {"images": "images", "records": "data.rec", "tokens": "data.bin"}
_WINDOWS = {"format": "tokens", "seq_len": WINDOW - 1, "dtype": "int64"}

NATIVE = {
    "images": Workload("ImageNet JPEGs", "images", 64, 10_000, options={"image": OPS}),
    "cached": Workload("110 KB records, cached", "records", 64, 10_000, 110_000),
    "uncached": Workload("4 KiB records, uncached", "records", 256, 500_000, 4096, is_cold=True),
    "tokens": Workload("Token windows", "tokens", 64, 131_072, options=_WINDOWS),
    "fashion": Workload("Fashion-MNIST", "fashion", 256, 60_000),
}
IN_PYTHON = {
    "tensors": Workload("Python: 3×224×224 float32", "tensors", 64),
    "dicts": Workload("Python: small dicts of arrays", "dicts", 32),
    "arithmetic": Workload("Python: CPU-bound", "arithmetic", 32),
}
_IMAGES = NATIVE["images"]
VARIANTS = {
    "images-first": replace(_IMAGES, title="ImageNet JPEGs, first epoch", is_first_epoch=True),
    "phone": replace(_IMAGES, title="12-megapixel JPEGs", batch_size=8, samples=384, style="phone"),
    "web": replace(_IMAGES, title="4:2:0 web JPEGs in tars", style="web"),
    "tokens-read": replace(NATIVE["tokens"], title="Token windows, all read", is_read_whole=True),
    "fashion-read": replace(NATIVE["fashion"], title="Fashion-MNIST, all read", is_read_whole=True),
}
_LAYOUTS = {
    "datasets": "Parquet from datasets",
    "saved": "Arrow from save_to_disk",
    "groups": "Snappy Parquet with 100-row groups",
    "pages": "Parquet with pyarrow's defaults",
}
_PACKING = {"packing": True, "seq_len": WINDOW - 1}
IN_TABLES = {
    f"table-{name}": replace(_IMAGES, title=f"JPEGs in {title}", samples=4800, layout=name)
    for name, title in _LAYOUTS.items()
}
IN_TABLES["table-tokens"] = Workload(
    "Token lists in Snappy Parquet, packed",
    "packed",
    16,
    200_000,
    layout="tokens",
    options=_PACKING,
)
WORKLOADS = NATIVE | VARIANTS | IN_TABLES | IN_PYTHON


def payload(size: int) -> bytes:
    """Every record's, after its number. No byte is high, so none looks like RecordIO's magic."""
    return np.random.default_rng(0).integers(0, 128, size - 8, np.uint8).tobytes()


def _write_records(workload: Workload, folder: Path, photos: Path | None) -> None:
    size, rest = workload.sample_bytes, payload(workload.sample_bytes)
    with (folder / "data.rec").open("wb") as data, (folder / "data.idx").open("w") as index:
        for record in range(workload.samples):
            index.write(f"{record}\t{record * (RECORD_HEADER.size + size)}\n")
            header = RECORD_HEADER.pack(RECORDIO_MAGIC, 24 + size, 0, 0, record, 0)
            data.write(header + record.to_bytes(8, "little") + rest)


def _write_tokens(workload: Workload, folder: Path, photos: Path | None) -> None:
    """Each token is one more than the last, so a window can be checked by itself."""
    lap = np.arange(VOCABULARY, dtype=np.uint16)
    with (folder / "data.bin").open("wb") as data:
        for left in range(workload.samples * (WINDOW - 1) + 1, 0, -VOCABULARY):
            data.write(lap[:left])


def find_photos(photos: Path) -> list[Path]:
    found = sorted(it for it in photos.rglob("*") if it.suffix.lower() in (".jpg", ".jpeg"))
    return found or sys.exit(f"{photos} holds no JPEGs")


def _copy_photos(workload: Workload, folder: Path, photos: Path | None) -> None:
    """Each class holds every photo, so that any stretch of the folder is like the whole.

    A number after its end makes each file's content its own.
    """
    found = find_photos(photos)
    contents = [it.read_bytes() for it in found[:: max(len(found) // workload.samples, 1)]]
    for copy in range(max(workload.samples // len(contents), 1)):
        (images := folder / "images" / str(copy)).mkdir(parents=True)
        for number, content in enumerate(contents):
            (images / f"{number}.jpg").write_bytes(content + str(copy).encode())
        if workload.style == "web":
            with tarfile.open(folder / f"{copy}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
                for path in sorted(images.iterdir()):
                    tar.add(path, f"{copy}-{path.name}")


def _unpack_fashion(workload: Workload, folder: Path, photos: Path | None) -> None:
    for name, stem, header in (("image", "images-idx3", 16), ("label", "labels-idx1", 8)):
        data = gzip.decompress((FASHION_MNIST / f"train-{stem}-ubyte.gz").read_bytes())
        copies = workload.samples // int.from_bytes(data[4:8], "big")
        head = data[:4] + workload.samples.to_bytes(4, "big") + data[8:header]
        (folder / name).write_bytes(head + data[header:] * copies)


_WRITERS: dict[str, Callable[[Workload, Path, Path | None], None]] = {
    "images": _copy_photos,
    "records": _write_records,
    "tokens": _write_tokens,
    "fashion": _unpack_fashion,
}


def write_files(workload: Workload, folder: Path, photos: Path | None = None) -> None:
    if workload.kind in _WRITERS:
        _WRITERS[workload.kind](workload, folder, photos)
        os.sync()


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cache(path: Path) -> None:
    with path.open("rb") as file:
        while file.read(1 << 20):
            pass
