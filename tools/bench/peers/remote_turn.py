"""One loader's epoch from object storage, or its copy of the data. It prints figures as JSON."""

import dataclasses
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import processes
import torch
import torch_images
from workloads import OPS, find_photos

BATCH = 64
CLASSES = 128
BUCKET = "s3://public"
SHUFFLE_BUFFER = 1000


@dataclasses.dataclass
class Turn:
    prefix: str
    shards: int
    decodes: bool
    cache_dir: str
    cache_size: int

    def batches(self, samples: Any, workers: int, loader: Any = None) -> Iterable[Any]:
        """Samples are dicts. Raw ones are joined, since a batch has to reach the trainer."""
        make = loader or torch.utils.data.DataLoader
        return make(samples, batch_size=BATCH, num_workers=workers, collate_fn=self.collate)

    def collate(self, samples: list[dict[str, Any]]) -> tuple[torch.Tensor, torch.Tensor]:
        pairs = [(it["image"], int(it["label"])) for it in samples]
        if self.decodes:
            return torch_images.make_batch(torch_images.with_torchvision, pairs)
        joined = bytearray().join(data for data, _ in pairs)
        return torch.frombuffer(joined, dtype=torch.uint8), torch.tensor([it for _, it in pairs])


def write(layout: str, shard_size: int, folder: str, photos: str, count: int) -> None:
    """In order of class. A number after its end makes each JPEG's content its own."""
    contents = [it.read_bytes() for it in find_photos(Path(photos))]
    samples = (
        {"image": contents[it % len(contents)] + b"%d" % it, "label": it * CLASSES // count}
        for it in range(count)
    )
    if layout == "mds":
        import streaming

        columns = {"image": "bytes", "label": "int"}
        with streaming.MDSWriter(out=folder, columns=columns, size_limit=shard_size) as writer:
            for sample in samples:
                writer.write(sample)
    elif layout == "litdata":
        import litdata.streaming

        chunks = litdata.streaming.Cache(folder, chunk_bytes=shard_size)
        for number, sample in enumerate(samples):
            chunks[number] = sample
        chunks.done()
        chunks.merge()
    else:
        import webdataset

        with webdataset.ShardWriter(f"{folder}/%d.tar", maxsize=shard_size, verbose=0) as tars:
            for number, sample in enumerate(samples):
                tars.write({**sample, "__key__": str(number), "label": b"%d" % sample["label"]})


def with_ringfeed(turn: Turn, **options: Any) -> Iterator[Any]:
    import ringfeed

    options |= {"cache_dir": turn.cache_dir, "cache_size": turn.cache_size}
    options |= {"image": OPS if turn.decodes else None, "as_tuple": ("image", "label")}
    return iter(ringfeed.Loader(f"{BUCKET}/{turn.prefix}", BATCH, shuffle=True, **options))


def with_mosaic(turn: Turn, workers: int, **options: Any) -> Iterable[Any]:
    import streaming

    samples = streaming.StreamingDataset(
        remote=f"{BUCKET}/{turn.prefix}",
        local=turn.cache_dir,
        cache_limit=turn.cache_size,
        shuffle=True,
        batch_size=BATCH,
        **options,
    )
    return turn.batches(samples, workers)


def with_litdata(turn: Turn, workers: int, **options: Any) -> Iterable[Any]:
    import litdata

    samples = litdata.StreamingDataset(
        f"{BUCKET}/{turn.prefix}",
        turn.cache_dir,
        shuffle=True,
        max_cache_size=turn.cache_size,
        **options,
    )
    return turn.batches(samples, workers, litdata.StreamingDataLoader)


def from_tars(turn: Turn, root: str, workers: int, open_tars: Any) -> Iterable[Any]:
    import webdataset

    samples = webdataset.DataPipeline(
        webdataset.SimpleShardList([f"{root}/{it}.tar" for it in range(turn.shards)], seed=0),
        webdataset.split_by_worker,
        open_tars,
        webdataset.tariterators.tar_file_expander,
        webdataset.tariterators.group_by_keys,
        webdataset.shuffle(min(SHUFFLE_BUFFER, turn.cache_size // 110_000 // max(workers, 1))),
    )
    return turn.batches(samples, workers)


def with_webdataset(turn: Turn, workers: int) -> Iterable[Any]:
    import webdataset

    root = f"{os.environ['AWS_ENDPOINT_URL']}/public/{turn.prefix}"
    return from_tars(turn, root, workers, webdataset.tariterators.url_opener)


def with_s3torchconnector(turn: Turn, workers: int) -> Iterable[Any]:
    """Tars in order, as its guide advises over a request for each sample."""
    from s3torchconnector import S3ClientConfig, S3IterableDataset

    def open_tars(shards: Iterable[dict[str, str]]) -> Iterator[dict[str, Any]]:
        readers = S3IterableDataset.from_objects(
            [it["url"] for it in shards],
            region=os.environ["AWS_REGION"],
            endpoint=os.environ["PLAIN_ENDPOINT_URL"],
            s3client_config=S3ClientConfig(force_path_style=True),
        )
        return ({"url": it.key, "stream": it} for it in readers)

    return from_tars(turn, f"{BUCKET}/{turn.prefix}", workers, open_tars)


IMPORTS = {
    "with_ringfeed": ["ringfeed"],
    "with_mosaic": ["streaming", "boto3"],
    "with_litdata": ["litdata", "boto3", "obstore"],
    "with_webdataset": ["webdataset"],
    "with_s3torchconnector": ["webdataset", "s3torchconnector"],
}


def measure(load: Callable[[], Iterable[Any]], normalises: bool) -> dict[str, float]:
    """Opening counts. Classes are counted in whole batches, and in runs of eight of them."""
    torch.set_num_threads(1)
    labels, began = [], time.perf_counter()
    cpu = processes.cpu_seconds(processes.family(os.getpid()))
    for images, batch_labels in load():
        labels.append(np.array(batch_labels))
        if normalises:
            next(torch_images.normalised(iter([(images, batch_labels)]), len(images)))
    seconds = time.perf_counter() - began
    cpu = processes.cpu_seconds(processes.family(os.getpid())) - cpu
    whole = [it for it in labels if len(it) == BATCH]
    runs = [np.concatenate(whole[at : at + 8]) for at in range(0, len(whole) - 7, 8)]
    return {
        "samples": sum(map(len, labels)),
        "seconds": seconds,
        "cpu": cpu,
        "classes": float(np.mean([len(set(it)) for it in whole])),
        "classes_in_eight": float(np.mean([len(set(it)) for it in runs])),
    }


def main() -> None:
    name, first, second = json.loads(sys.argv[1])
    if name == "write":
        write(*first)
        figures = {}
    else:
        for module in IMPORTS[name]:
            __import__(module)
        turn = Turn(**first)
        load = partial(globals()[name], turn, **second)
        figures = measure(load, turn.decodes and name != "with_ringfeed")
    print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
