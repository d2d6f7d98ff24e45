"""Speech with torch's DataLoader and soundfile."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import soundfile
import torch
from log_mel import log_mel
from media_data import files
from recipes_torch import Samples


def speech(folder: Path, workers: int, by_hand: bool) -> Iterator[list[Any]]:
    def make(path: str, _: int) -> Any:
        return [log_mel(torch.from_numpy(soundfile.read(path, dtype="float32")[0]), by_hand)]

    return Samples(files(folder / "speech"), make).batches("speech", workers)
