"""Who runs each workload, the settings that each tries, and what ringfeed aims for."""

import itertools
from dataclasses import dataclass, field
from typing import Any

from processes import CORES
from workloads import IN_TABLES

RINGFEED = "ringfeed"
ORIGINAL = "original"  # the folder of the data as it comes; each conversion has one beside it
OWN = ""  # the environment that the driver runs in
BY_HAND = "NumPy by hand"
AS_RECORDIO = "ringfeed on RecordIO"
ONLY_IMAGES = "ImageRecordIter reads only images"


@dataclass
class Contender:
    name: str
    environment: str
    module: str
    tries: list[dict[str, Any]] = field(default_factory=lambda: [{}])
    converts: bool = False  # the data to a format of its own, beforehand
    is_peer: bool = True
    streams: bool = False  # reading in order and shuffling through a buffer, which is less work

    chosen: dict[str, Any] | None = None
    rounds: list[dict[str, float]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def each(**choices: list[Any]) -> list[dict[str, Any]]:
    return [dict(zip(choices, it, strict=True)) for it in itertools.product(*choices.values())]


def left_out(name: str, reason: str) -> Contender:
    return Contender(name, OWN, "", tries=[], failures=[reason])


def for_images() -> list[Contender]:
    busy = [CORES, CORES + 1]
    torch = each(decoder=["torchvision"], workers=busy) + each(
        decoder=["pillow", "draft"], workers=[CORES]
    )
    spdl = each(decoder=["ffmpeg", "torchvision"], workers=busy) + torch[-1:]
    dali = each(threads=[CORES, 2 * CORES], fast_idct=[True])
    grain = each(threads=busy, workers=[0]) + each(threads=[0], workers=[CORES])
    mxnet = each(threads=[CORES], interpolation=["bilinear", "area"])
    return [
        Contender("torch", "current", "with_torch", torch),
        Contender("DALI on CPU", "dali", "with_dali", dali),
        Contender("SPDL", "current", "with_spdl", spdl),
        Contender("tf.data", "current", "with_tensorflow", each(threads=[CORES, None])),
        Contender("Grain", "grain", "with_grain", grain),
        Contender("WebDataset", "current", "with_webdataset", torch[:2], True, streams=True),
        Contender("FFCV", "ffcv", "with_ffcv", each(threads=[CORES]), converts=True),
        Contender("MXNet", "mxnet", "with_mxnet", mxnet, converts=True),
    ]


def for_records(is_cold: bool) -> list[Contender]:
    # On a cold cache, many readers keep the device's queue full.
    many = 8 * CORES if is_cold else CORES
    torch = each(read=["mmap"], workers=[0, CORES]) + each(read=["pread"], workers=[many])
    spdl = each(read=["mmap", "pread"], workers=[many, 2 * many])
    dali = each(threads=[CORES], mmap=[True, False])
    grain = each(read=["mmap", "pread"], threads=[many], workers=[0])
    grain += each(read=["mmap"], threads=[0], workers=[0, CORES])
    readers = each(readers=[1, CORES])
    shards = each(workers=[0, CORES])
    ffcv = each(threads=[1, CORES], os_cache=[True]) + each(threads=[CORES], os_cache=[False])
    return [
        Contender("torch", "current", "with_torch", torch),
        Contender("DALI on CPU", "dali", "with_dali", dali, streams=True),
        Contender("SPDL", "current", "with_spdl", spdl),
        Contender("tf.data", "current", "with_tensorflow", readers, streams=True),
        Contender("Grain", "grain", "with_grain", grain),
        Contender("WebDataset", "current", "with_webdataset", shards, True, streams=True),
        Contender("FFCV", "ffcv", "with_ffcv", ffcv, converts=True),
        left_out("MXNet", ONLY_IMAGES),
    ]


def for_arrays(by_hand: list[dict[str, Any]]) -> list[Contender]:
    by_sample, by_batch = (each(workers=[0, CORES], whole=[it]) for it in (False, True))
    return [
        Contender("torch, by sample", "current", "with_torch", by_sample),
        Contender("torch, by batch", "current", "with_torch", by_batch),
        Contender(BY_HAND, OWN, "by_hand", by_hand, is_peer=False),
        Contender("SPDL", "current", "with_spdl", each(workers=[1, CORES])),
        Contender("tf.data", "current", "with_tensorflow"),
        Contender("Grain", "grain", "with_grain", each(threads=[0, CORES])),
        left_out(
            "DALI, WebDataset and FFCV",
            "each would need a converted copy, and no target is set against them",
        ),
        left_out("MXNet", ONLY_IMAGES),
    ]


def for_tables(workload: str) -> list[Contender]:
    workers = [0, CORES] if workload == "table-tokens" else [CORES, CORES + 1]
    mapped, streamed = (each(workers=workers, streams=[it]) for it in (False, True))
    peers = [
        Contender("datasets", "tables", "with_datasets", mapped, converts=True),
        Contender("datasets, streaming", "tables", "with_datasets", streamed, streams=True),
    ]
    if workload == "table-tokens":
        return peers
    daft = Contender("Daft", "tables", "with_daft", each(threads=[CORES]))
    return [
        Contender(AS_RECORDIO, OWN, "with_ringfeed", converts=True, is_peer=False),
        *peers,
        Contender("Lance", "tables", "with_lance", each(workers=[CORES]), converts=True),
        left_out("Daft", "it doesn't read Arrow's streams") if workload == "table-saved" else daft,
    ]


def for_python() -> list[Contender]:
    ours = each(loader=[RINGFEED], workers=[2])
    theirs = each(loader=["torch"], workers=[2], prefetch_factor=[2, 4, 8])
    return [
        Contender(RINGFEED, OWN, "with_drop_in", ours, is_peer=False),
        Contender("torch", OWN, "with_drop_in", theirs),
    ]


def contenders_for(workload: str) -> list[Contender]:
    """ringfeed comes first."""
    peers = {
        "images": for_images(),
        "images-first": for_images()[:3],
        "phone": for_images(),
        "web": for_images(),
        "cached": for_records(is_cold=False),
        "uncached": for_records(is_cold=True),
        "tokens": for_arrays(each(by_row=[False, True])),
        "fashion": for_arrays([{}]),
        "tokens-read": for_arrays(each(by_row=[False, True]))[1:3],
        "fashion-read": for_arrays([{}])[1:3],
    }
    if workload in IN_TABLES:
        peers[workload] = for_tables(workload)
    if workload not in peers:
        return for_python()
    return [Contender(RINGFEED, OWN, "with_ringfeed", is_peer=False), *peers[workload]]


# Ratios to the fastest of those whose names begin so, or with "" of all the peers.
TARGETS = {
    "images": {"": 4},
    "images-first": {"": 3.3},
    "phone": {"": 4},
    "web": {"": 4},
    "cached": {"": 3},
    "uncached": {"": 3},
    "tokens": {"torch": 5, BY_HAND: 1.3},
    "tokens-read": {BY_HAND: 1.1},
    "fashion": {"torch": 15, BY_HAND: 1.2},
    "fashion-read": {BY_HAND: 1.2},
    **{name: {"": 3, AS_RECORDIO: 0.9} for name, it in IN_TABLES.items() if it.kind == "images"},
    "table-tokens": {"": 5},
    "tensors": {"": 6},
    "dicts": {"": 6},
    "arithmetic": {"": 1},
}
