"""Speech with Lhotse's cuts and its WhisperFbank, on the fly."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lhotse
import torch
from lhotse.dataset import OnTheFlyFeatures, SimpleCutSampler
from media_data import files
from recipe_data import BATCH


class Features:
    """With `by_hand`, the features are padded to 30 s in place of the audio."""

    def __init__(self, by_hand: bool) -> None:
        self.by_hand, self.extract = by_hand, OnTheFlyFeatures(lhotse.WhisperFbank())

    def __getitem__(self, cuts: Any) -> list[torch.Tensor]:
        features = self.extract(cuts if self.by_hand else cuts.pad(duration=30))[0].transpose(1, 2)
        if self.by_hand:
            features = torch.nn.functional.pad(features, (0, 3000 - features.shape[2]), value=-9)
            features.clamp_(min=features.amax((1, 2), keepdim=True) - 2)
        return [features]


def speech(folder: Path, workers: int, by_hand: bool) -> Iterator[list[Any]]:
    torch.set_num_threads(1)
    cuts = lhotse.CutSet(
        [lhotse.Recording.from_file(it).to_cut() for it, _ in files(folder / "speech")]
    )
    sampler = SimpleCutSampler(cuts, max_cuts=BATCH["speech"], shuffle=True, drop_last=True)
    loader = torch.utils.data.DataLoader(
        Features(by_hand), None, sampler=sampler, num_workers=workers, persistent_workers=True
    )
    while True:
        yield from loader
