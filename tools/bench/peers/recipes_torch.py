"""torch's DataLoader for the vision recipes. Pixels stay uint8 until they reach the trainer."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import augmenting as a
import torch
from recipe_data import BATCH, CLASSES

MEAN, SCALE = torch.tensor(a.MEAN).view(3, 1, 1), 1 / torch.tensor(a.STD).view(3, 1, 1)


@dataclasses.dataclass
class Samples:
    rows: list[tuple[Any, Any]]
    make: Callable[[Any, Any], Any]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Any:
        return self.make(*self.rows[index])

    def batches(self, recipe: str, workers: int, **options: Any) -> Iterator[Any]:
        torch.set_num_threads(1)
        options |= {"num_workers": workers, "persistent_workers": True, "drop_last": True}
        loader = torch.utils.data.DataLoader(self, BATCH[recipe], shuffle=True, **options)
        while True:
            yield from loader


class Normaliser:
    """Into one reused buffer and an image at a time, which spares page faults and cache misses."""

    def __init__(self) -> None:
        self.buffer = torch.empty(1 << 25)

    def __call__(self, images: Any) -> torch.Tensor:
        shape = len(images), 3, *(max(it.shape[axis] for it in images) for axis in (1, 2))
        result = self.buffer[: torch.Size(shape).numel()].view(shape)
        for to, image in zip(result, images, strict=True):
            _, height, width = image.shape
            to[:, :height, :width].copy_(image).sub_(MEAN).mul_(SCALE)
            if image.shape != to.shape:
                to[:, height:] = to[:, :height, width:] = 0
        return result


def deit(samples: Samples, workers: int) -> Iterator[list[Any]]:
    from timm.data import FastCollateMixup
    from timm.data.random_erasing import RandomErasing

    mix = FastCollateMixup(0.8, 1.0, label_smoothing=0.1, num_classes=CLASSES)
    normalise, erase = Normaliser(), RandomErasing(0.25, mode="pixel", device="cpu")
    for images, labels in samples.batches("deit", workers, collate_fn=mix):
        yield [erase(normalise(images)), labels]


def dinov2(samples: Samples, workers: int) -> Iterator[list[Any]]:
    normalisers = [Normaliser() for _ in range(3)]
    for views in samples.batches("dinov2", workers):
        yield [do(it.flatten(0, 1)) for do, it in zip(normalisers, views, strict=True)]


def with_boxes(samples: list[Any]) -> tuple[list[torch.Tensor], torch.Tensor]:
    return [it[0] for it in samples], torch.cat([it[1] for it in samples])


def detection(samples: Samples, workers: int) -> Iterator[list[Any]]:
    normalise = Normaliser()
    for images, boxes in samples.batches("detection", workers, collate_fn=with_boxes):
        yield [normalise(images), boxes]


def segmentation(samples: Samples, workers: int) -> Iterator[list[Any]]:
    normalise, wide = Normaliser(), torch.empty(0, dtype=torch.int64)
    for images, masks in samples.batches("segmentation", workers):
        yield [normalise(images), wide.resize_(masks.shape).copy_(masks)]
