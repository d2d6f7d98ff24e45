"""Writes a workload's images or documents as Parquet or Arrow, in the ways people have them."""

import sys
from pathlib import Path
from typing import Any

import augmenting
import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from workloads import VOCABULARY

SHARDS = 4
USUAL_LENGTH = 450


def images(folder: Path) -> Any:
    files = augmenting.labelled_files(folder)
    names = sorted({str(label) for _, label in files}, key=int)
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=names))
    rows = [{"image": {"bytes": Path(path).read_bytes()}, "label": label} for path, label in files]
    return datasets.Dataset.from_list(rows, features)


def documents(count: int, seed: int) -> Any:
    """Tokens are as frequent as words are, so that they compress as little."""
    rng = np.random.default_rng(seed)
    lengths = np.maximum(rng.lognormal(np.log(USUAL_LENGTH), 0.8, count).astype(np.int32), 1)
    tokens = (VOCABULARY ** rng.random(lengths.sum())).astype(np.int32)
    lists = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype(np.int32), tokens)
    return datasets.Dataset(pa.table({"input_ids": lists}))


def main(layout: str, samples: str, parent: str) -> None:
    datasets.disable_progress_bars()
    photos = None if layout == "tokens" else images(Path(parent))
    (folder := Path(parent, "table")).mkdir()
    if photos and layout == "saved":
        photos.save_to_disk(folder, num_shards=SHARDS)
        return
    for number in range(SHARDS):
        path = folder / f"train-{number:05}-of-{SHARDS:05}.parquet"
        shard = (
            photos.shard(SHARDS, number) if photos else documents(int(samples) // SHARDS, number)
        )
        if layout in ("datasets", "tokens"):
            shard.to_parquet(path)  # with Snappy, but for images
        else:
            table = shard.with_format("arrow")[:]
            pq.write_table(table, path, row_group_size=100 if layout == "groups" else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
