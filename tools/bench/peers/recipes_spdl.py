"""Speech and clips with SPDL's threads and its FFmpeg bindings."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import by_hand as shuffling
import media_data as data
import spdl.io
import torch
from log_mel import log_mel
from recipe_data import BATCH, SHAPES
from spdl.pipeline import PipelineBuilder


def load(folder: Path, recipe: str, make: Callable[..., Any], workers: int) -> Iterator[Any]:
    torch.set_num_threads(1)
    paths = [it for it, _ in data.files(folder / recipe)]
    pipeline = (
        PipelineBuilder()
        .add_source(shuffling.shuffled_batches(len(paths), BATCH[recipe]))
        .pipe(lambda keys: [make([paths[it] for it in keys])], concurrency=workers, max_failures=0)
        .add_sink()
        .build(num_threads=workers)
    )
    with pipeline.auto_stop():
        yield from pipeline


def speech(folder: Path, workers: int, by_hand: bool) -> Iterator[list[Any]]:
    """Batches take turns in a few buffers, which spares page faults."""
    buffers = itertools.cycle([torch.empty(SHAPES["speech"][0]) for _ in range(workers + 8)])

    def make(paths: list[str]) -> torch.Tensor:
        batch = next(buffers)
        for row, path in zip(batch, paths, strict=True):
            log_mel(spdl.io.to_torch(spdl.io.load_audio(Path(path).read_bytes()))[0], by_hand, row)
        return batch

    return load(folder, "speech", make, workers)


def clips(folder: Path, workers: int, by_time: bool) -> Iterator[list[Any]]:
    """`by_time` demuxes a window, which needs the frame rate to be known and constant."""
    ending = f"crop={data.SIDE}:{data.SIDE},format=rgb24"

    def decode(path: str) -> Any:
        clip = data.random_clip(data.VIDEO_FRAMES)
        if not by_time:
            packets = spdl.io.demux_video(path)
            return spdl.io.sample_decode_video(packets, list(clip), filter_desc=ending)
        start, end = max(clip[0] - 0.5, 0) / 30, (clip[-1] + 0.5) / 30
        filters = f"trim={start}:{end},framestep={data.STRIDE},{ending}"
        return spdl.io.decode_packets(spdl.io.demux_video(path, timestamp=(start, end)), filters)

    def make(paths: list[str]) -> torch.Tensor:
        frames = [decode(it) for it in paths]
        batch = spdl.io.convert_frames(frames if by_time else list(itertools.chain(*frames)))
        shape = len(paths), data.FRAMES, data.SIDE, data.SIDE, 3
        return spdl.io.to_torch(batch).view(shape).permute(0, 1, 4, 2, 3)

    return load(folder, "clips", make, workers)
