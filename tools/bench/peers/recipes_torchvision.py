"""The vision recipes with torchvision v2 and timm, on tensors or on Pillow images."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import recipe_data as data
import recipes_torch
import torch
from PIL import Image
from recipes_torch import Samples
from torchvision import io, tv_tensors
from torchvision.transforms import v2

BICUBIC = v2.InterpolationMode.BICUBIC


def read(path: str, pillow: bool) -> Any:
    return Image.open(path).convert("RGB") if pillow else io.decode_image(path, "RGB")


def plain(image: Any) -> torch.Tensor:
    return v2.functional.to_image(image).as_subclass(torch.Tensor)


def deit(folder: Path, workers: int, pillow: bool) -> Iterator[list[Any]]:
    from timm.data import rand_augment_transform

    crop = v2.Compose([v2.RandomResizedCrop(224, interpolation=BICUBIC), v2.RandomHorizontalFlip()])
    augment = rand_augment_transform("rand-m9-mstd0.5-inc1", {"interpolation": Image.BICUBIC})

    def make(path: str, label: int) -> Any:
        image = crop(read(path, pillow))
        return plain(augment(image if pillow else v2.functional.to_pil_image(image))).numpy(), label

    return recipes_torch.deit(Samples(data.labelled(folder), make), workers)


def dinov2(folder: Path, workers: int, pillow: bool) -> Iterator[list[Any]]:
    kinds = []
    for count, side, area, blur, solarize in data.VIEWS:
        steps = [v2.RandomResizedCrop(side, area, interpolation=BICUBIC), v2.RandomHorizontalFlip()]
        steps += [
            v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            v2.RandomGrayscale(0.2),
        ]
        steps += [v2.RandomApply([v2.GaussianBlur(9)], blur), v2.RandomSolarize(128, solarize)]
        kinds.append((count, v2.Compose(steps)))

    def make(path: str, _: int) -> Any:
        image = read(path, pillow)
        return [torch.stack([plain(do(image)) for _ in range(count)]) for count, do in kinds]

    return recipes_torch.dinov2(Samples(data.labelled(folder), make), workers)


def detection(folder: Path, workers: int, pillow: bool) -> Iterator[list[Any]]:
    resize = v2.RandomShortestSize(data.SHORT_SIDES, data.LONGEST_SIDE)
    steps = v2.Compose([v2.RandomHorizontalFlip(), resize])

    def make(path: str, corners: Any) -> Any:
        image = read(path, pillow)
        size = v2.functional.get_size(image)
        image, boxes = steps(
            image, tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=size)
        )
        return plain(image), boxes.as_subclass(torch.Tensor)

    return recipes_torch.detection(Samples(data.boxed(folder), make), workers)


def segmentation(folder: Path, workers: int, pillow: bool) -> Iterator[list[Any]]:
    crop = v2.RandomCrop(480, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 0})
    steps = v2.Compose([v2.RandomResize(260, 1040), crop, v2.RandomHorizontalFlip()])

    def make(path: str, mask_path: str) -> Any:
        image, mask = steps(read(path, pillow), tv_tensors.Mask(io.decode_image(mask_path)))
        return plain(image), mask.as_subclass(torch.Tensor)[0]

    return recipes_torch.segmentation(Samples(data.masked(folder), make), workers)
