"""Speech and clips with torch's DataLoader and torchcodec."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import media_data as data
from log_mel import log_mel
from recipes_torch import Samples
from torchcodec.decoders import AudioDecoder, VideoDecoder
from torchcodec.transforms import CenterCrop


def speech(folder: Path, workers: int, by_hand: bool) -> Iterator[list[Any]]:
    def make(path: str, _: int) -> Any:
        return [log_mel(AudioDecoder(path).get_all_samples().data[0], by_hand)]

    return Samples(data.files(folder / "speech"), make).batches("speech", workers)


def clips(folder: Path, workers: int, seek_mode: str, crops: bool) -> Iterator[list[Any]]:
    """`crops` has the decoder crop, and not the dataset."""
    left, top = ((it - data.SIDE) // 2 * (not crops) for it in data.VIDEO_SIZE)
    transforms = [CenterCrop((data.SIDE, data.SIDE))] if crops else None

    def make(path: str, _: int) -> Any:
        decoder = VideoDecoder(path, seek_mode=seek_mode, transforms=transforms)
        frames = decoder.get_frames_at(list(data.random_clip(len(decoder)))).data
        return [frames[..., top : top + data.SIDE, left : left + data.SIDE]]

    return Samples(data.files(folder / "clips"), make).batches("clips", workers)
