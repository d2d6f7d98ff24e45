"""Lance's random access under torch's DataLoader, whose workers it needs to be spawned."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import arrow_batches
import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import with_torch
from workloads import Workload

IMPORTS_FOR_IMAGES = ["torch_images"]


def convert(workload: Workload, original: Path, folder: Path) -> None:
    tables = [pq.read_table(it) for it in (original / "table").glob("*.parquet")]
    tables += [pa.ipc.open_stream(it).read_all() for it in (original / "table").glob("*.arrow")]
    lance.write_dataset(pa.concat_tables(tables), folder / "data.lance")


class Rows:
    def __init__(self, path: Path, count: int) -> None:
        self.path, self.count = path, count

    @functools.cached_property
    def dataset(self) -> Any:
        return lance.dataset(self.path)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, keys: np.ndarray) -> Any:
        return arrow_batches.augment(self.dataset.take(keys.tolist()))


def images(workload: Workload, folder: Path, workers: int) -> Iterator[np.ndarray]:
    import torch_images

    rows = Rows(folder / "data.lance", workload.samples)
    batches = with_torch.load(rows, workload, workers, True, multiprocessing_context="spawn")
    return torch_images.normalised(batches, workload.batch_size)
