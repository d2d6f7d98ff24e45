"""The vision recipes with albumentations. OpenCV doesn't antialias, which is less work."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import albumentations as a
import cv2
import numpy as np
import recipe_data as data
import recipes_torch
import torch
from PIL import Image
from recipes_torch import Samples

cv2.setNumThreads(0)
CUBIC = {"interpolation": cv2.INTER_CUBIC}


def read(path: str) -> np.ndarray:
    return cv2.imread(path, cv2.IMREAD_COLOR_RGB)


def chw(image: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(image).permute(2, 0, 1)


def deit(folder: Path, workers: int) -> Iterator[list[Any]]:
    """It has no RandAugment, so this chooses among the nearest equals of timm's 15 ops."""
    moves = [{"rotate": (-27, 27)}]
    for name, most in [("shear", 15), ("translate_percent", 0.4)]:
        moves += [{name: {"x": 0, "y": 0, axis: (-most, most)}} for axis in "xy"]
    ops = [a.Affine(**it, **CUBIC, fill=128) for it in moves]
    ops += [a.AutoContrast(), a.Equalize(), a.InvertImg(), a.Posterize(), a.Sharpen()]
    ops += [a.Solarize(), a.Solarize(), a.ColorJitter(0, 0, 0.8, 0)]
    ops += [a.RandomBrightnessContrast(0.8, 0), a.RandomBrightnessContrast(0, 0.8)]
    steps = [a.RandomResizedCrop((224, 224), **CUBIC), a.HorizontalFlip()]
    do = a.Compose([*steps, a.OneOf(ops), a.OneOf(ops)])

    def make(path: str, label: int) -> Any:
        return chw(do(image=read(path))["image"]).numpy(), label

    return recipes_torch.deit(Samples(data.labelled(folder), make), workers)


def dinov2(folder: Path, workers: int) -> Iterator[list[Any]]:
    kinds = []
    for count, side, area, blur, solarize in data.VIEWS:
        steps = [a.RandomResizedCrop((side, side), area, **CUBIC), a.HorizontalFlip()]
        steps += [a.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8), a.ToGray(p=0.2)]
        steps += [a.GaussianBlur((9, 9), (0.1, 2), p=blur), a.Solarize(p=solarize)]
        kinds.append((count, a.Compose(steps)))

    def make(path: str, _: int) -> Any:
        image = read(path)
        return [torch.stack([chw(do(image=image)["image"]) for _ in range(n)]) for n, do in kinds]

    return recipes_torch.dinov2(Samples(data.labelled(folder), make), workers)


def detection(folder: Path, workers: int) -> Iterator[list[Any]]:
    """The longest side is left unbounded, which few of these images notice."""
    steps = [a.HorizontalFlip(), a.SmallestMaxSize(data.SHORT_SIDES)]
    do = a.Compose(steps, a.BboxParams("pascal_voc", clip=True))

    def make(path: str, corners: np.ndarray) -> Any:
        made = do(image=read(path), bboxes=corners)
        return chw(made["image"]), torch.as_tensor(made["bboxes"])

    return recipes_torch.detection(Samples(data.boxed(folder), make), workers)


def segmentation(folder: Path, workers: int) -> Iterator[list[Any]]:
    crop = a.RandomCrop(480, 480, pad_if_needed=True, fill_mask=255)
    do = a.Compose([a.SmallestMaxSize(list(range(260, 1040))), crop, a.HorizontalFlip()])

    def make(path: str, mask_path: str) -> Any:
        made = do(image=read(path), mask=np.asarray(Image.open(mask_path)))
        return chw(made["image"]), torch.from_numpy(made["mask"])

    return recipes_torch.segmentation(Samples(data.masked(folder), make), workers)
