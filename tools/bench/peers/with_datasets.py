"""Hugging Face's datasets under torch's DataLoader, map-style and streaming."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import arrow_batches
import by_hand
import datasets
import numpy as np
import torch
from contenders import ORIGINAL
from torch.utils.data import DataLoader, IterableDataset
from with_torch import Indexed
from workloads import Workload

IMPORTS_FOR_IMAGES = ["torch_images"]
SHUFFLE_BUFFER = 1000
DOCUMENTS_AT_ONCE = 1024


def open_table(workload: Workload, folder: Path, **options: Any) -> Any:
    kind = "arrow" if workload.layout == "saved" else "parquet"
    files = sorted(map(str, (folder.with_name(ORIGINAL) / "table").glob(f"*.{kind}")))
    cache = str(folder.with_name("with_datasets"))
    return datasets.load_dataset(kind, data_files=files, split="train", cache_dir=cache, **options)


def convert(workload: Workload, original: Path, folder: Path) -> None:
    open_table(workload, folder)


class Streamed(IterableDataset[Any]):
    def __init__(self, rows: Any, count: int, make: Callable[[Any], Any]) -> None:
        self.rows, self.count, self.make = rows, count, make

    def __iter__(self) -> Iterator[Any]:
        for epoch in itertools.count():
            self.rows.set_epoch(epoch)
            yield from map(self.make, self.rows.iter(self.count, drop_last_batch=True))


def load(
    workload: Workload, folder: Path, count: int, make: Any, workers: int, streams: bool
) -> Iterator[Any]:
    rows = open_table(workload, folder, streaming=streams).with_format("arrow")
    if streams:
        shuffled = Streamed(rows.shuffle(0, buffer_size=SHUFFLE_BUFFER), count, make)
        return iter(DataLoader(shuffled, None, num_workers=workers))
    dataset = Indexed(len(rows), lambda keys: make(rows[keys]))
    order = by_hand.shuffled_batches(len(rows), count)
    return iter(DataLoader(dataset, None, sampler=order, num_workers=workers))


def images(workload: Workload, folder: Path, **settings: Any) -> Iterator[np.ndarray]:
    import torch_images

    batches = load(workload, folder, workload.batch_size, arrow_batches.augment, **settings)
    return torch_images.normalised(batches, workload.batch_size)


def packed(workload: Workload, folder: Path, **settings: Any) -> Iterator[Any]:
    torch.set_num_threads(1)
    parts = load(workload, folder, DOCUMENTS_AT_ONCE, arrow_batches.token_arrays, **settings)
    return arrow_batches.packed(
        ([it.numpy() for it in part] for part in parts), workload.batch_size
    )
