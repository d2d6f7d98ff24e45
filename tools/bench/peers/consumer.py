"""What is done with every loader's batches: checking that they are the work, and touching them."""

import sys
from typing import Any

import numpy as np
from augmenting import SIDE
from workloads import VOCABULARY, WINDOW, Workload, payload

PAGE = 4096


def touch(batch: Any) -> None:
    """Reads a value from each page."""
    if type(batch) is tuple:
        for part in batch:
            touch(part)
    elif type(batch) is not np.ndarray:  # ringfeed's ragged field
        batch.data[::PAGE].tobytes()
    elif batch.dtype.hasobject:
        for record in batch:
            record[::PAGE]
    elif batch.flags.c_contiguous:
        batch.ravel()[:: PAGE // batch.itemsize].tobytes()
    else:
        batch[:, :: PAGE // batch.itemsize].tobytes()


def read_whole(batch: Any) -> None:
    for part in batch if type(batch) is tuple else [batch]:
        part.max()


def _are_images(batch: np.ndarray, workload: Workload) -> bool:
    has_layout = batch.shape[1:] in ((3, SIDE, SIDE), (SIDE, SIDE, 3)) and batch.flags.c_contiguous
    return has_layout and batch.dtype == "float32" and abs(batch.mean()) < 0.5 < batch.std() < 2


def _are_records(batch: Any, workload: Workload) -> bool:
    records = [bytes(it)[-workload.sample_bytes :] for it in batch]
    numbers = [int.from_bytes(it[:8], "little") for it in records]
    is_shuffled = numbers != sorted(numbers) and len(set(numbers)) > len(numbers) / 2
    return is_shuffled and {it[8:] for it in records} == {payload(workload.sample_bytes)}


def _are_tokens(batch: np.ndarray, workload: Workload) -> bool:
    expected = (batch[:, :1] + np.arange(WINDOW)) % VOCABULARY
    return batch.dtype == "int64" and np.array_equal(batch, expected)


def _are_fashion(batch: tuple[np.ndarray, np.ndarray], workload: Workload) -> bool:
    return batch[0].shape[1:] == (28, 28) and set(batch[1]) == set(range(10))


def _are_packed(batch: tuple[np.ndarray, ...], workload: Workload) -> bool:
    ids, labels, positions = batch
    kept = labels >= 0
    is_full = ids.shape[1] == WINDOW - 1 and 0.9 < kept.mean() < 1 and positions[kept].all()
    return bool(is_full and ids.dtype == "int64" and np.array_equal(ids[kept], labels[kept]))


_CHECKS = {
    "packed": _are_packed,
    "images": _are_images,
    "records": _are_records,
    "tokens": _are_tokens,
    "fashion": _are_fashion,
}


def check(batch: Any, workload: Workload) -> None:
    if any(len(it) != workload.batch_size for it in (batch if type(batch) is tuple else [batch])):
        sys.exit(f"a batch doesn't have {workload.batch_size} samples")
    if workload.kind in _CHECKS and not _CHECKS[workload.kind](batch, workload):
        sys.exit(f"a batch isn't the {workload.kind} that were asked for")
