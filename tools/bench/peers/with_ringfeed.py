"""ringfeed, on its defaults."""

import collections
import operator
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ringfeed
from workloads import Workload

_FIELDS = {
    "tokens": ["tokens"],
    "fashion": ["image", "label"],
    "packed": ["input_ids", "labels", "position_ids"],
}


def open_loader(workload: Workload, folder: Path, **options: Any) -> ringfeed.Loader:
    options = {"batch_size": workload.batch_size, "shuffle": True, **workload.options, **options}
    sources = list(map(str, folder.glob("packed.rec"))) or workload.sources(folder)
    return ringfeed.Loader(sources, last_batch="discard", **options)


def convert(workload: Workload, original: Path, folder: Path) -> None:
    command = Path(ringfeed.__file__).with_name("ringfeed")
    subprocess.run([command, "pack", original / "images", folder / "packed.rec"], check=True)


def forget_hints() -> None:
    """The cache is the benchmark's own."""
    for path in Path(os.environ["XDG_CACHE_HOME"]).glob("ringfeed/*.hints"):
        path.unlink()


def prepare(workload: Workload, folder: Path, **options: Any) -> None:
    """Leaves the cache as it is after no epoch, or after one with other crops."""
    forget_hints()
    if workload.kind == "images" and not workload.is_first_epoch:
        with open_loader(workload, folder, seed=1, **options) as loader:
            collections.deque(loader, 0)


def load(workload: Workload, folder: Path, **options: Any) -> Iterator[Any]:
    image = "jpg" if workload.style == "web" else "image"
    pick = operator.itemgetter(*_FIELDS.get(workload.kind, [image]))
    while True:
        with open_loader(workload, folder, **options) as loader:
            yield from map(pick, loader)
            while not workload.is_first_epoch:
                yield from map(pick, loader)
        forget_hints()


images = records = tokens = fashion = packed = load
