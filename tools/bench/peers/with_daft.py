"""Daft reads and shuffles. It has no random resized crop, so torchvision does that, on threads."""

import collections
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import arrow_batches
import daft
import numpy as np
import pyarrow as pa
from workloads import Workload

IMPORTS_FOR_IMAGES = ["torch_images"]


def tables(folder: Path, rows: int) -> Iterator[Any]:
    while True:
        for batch in daft.read_parquet(str(folder / "table/*.parquet")).shuffle().to_arrow_iter():
            for start in range(0, len(batch) - rows + 1, rows):
                yield pa.table(batch.slice(start, rows))


def augmented(folder: Path, rows: int, threads: int) -> Iterator[Any]:
    pool, pending = ThreadPoolExecutor(threads), collections.deque[Future[Any]]()
    for table in tables(folder, rows):
        pending.append(pool.submit(arrow_batches.augment, table))
        if len(pending) > 2 * threads:
            yield pending.popleft().result()


def images(workload: Workload, folder: Path, threads: int) -> Iterator[np.ndarray]:
    import torch_images

    batches = augmented(folder, workload.batch_size, threads)
    return torch_images.normalised(batches, workload.batch_size)
