"""The recipes with ringfeed, on its defaults."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ringfeed
from recipe_data import BATCH, CLASSES, LONGEST_SIDE, SHORT_SIDES, VIEWS

NORMAL = "normalize(imagenet)"


def batches(source: Any, recipe: str, **options: Any) -> Iterator[Any]:
    loader = ringfeed.Loader(source, BATCH[recipe], shuffle=True, drop_last=True, **options)
    while True:
        yield from loader


def deit(folder: Path) -> Iterator[list[Any]]:
    ops = "random_resized_crop(224, interpolation=bicubic), flip, "
    ops += (
        f"timm_rand_augment(interpolation=bicubic), {NORMAL}, random_erasing(0.25, value=random), "
    )
    ops += f"mixup(0.8, p=0.5), cutmix(1, p=0.5), soft_labels({CLASSES}, 0.1)"
    return ([it["image"], it["label"]] for it in batches(folder / "train", "deit", image=ops))


def dinov2(folder: Path) -> Iterator[list[Any]]:
    ops = {
        f"view{number}": f"views({count}), "
        f"random_resized_crop({side}, {list(area)}, interpolation=bicubic), flip, "
        "color_jitter(0.4, 0.4, 0.2, 0.1, p=0.8), grayscale(3, p=0.2), "
        f"blur(9, p={blur}), solarize(p={solarize}), {NORMAL}"
        for number, (count, side, area, blur, solarize) in enumerate(VIEWS)
    }
    for batch in batches(folder / "train", "dinov2", image=ops):
        yield [batch[it].reshape(-1, *batch[it].shape[-3:]) for it in ops]


def detection(folder: Path) -> Iterator[list[Any]]:
    ops = f"flip, random_shortest_size({SHORT_SIDES}, {LONGEST_SIDE}), {NORMAL}, pad_batch"
    for batch in batches(folder / "coco.json", "detection", image=ops, root=folder / "images"):
        yield [batch["image"], batch["boxes"].data.reshape(-1, 4)]


def segmentation(folder: Path) -> Iterator[list[Any]]:
    ops = f"random_resize(260, 1040), flip, pad_to(480), random_crop(480), {NORMAL}"
    source = {"image": folder / "images", "mask": folder / "masks"}
    for batch in batches(source, "segmentation", image=ops, masks="mask"):
        yield [batch["image"], batch["mask"]]


def speech(folder: Path) -> Iterator[list[Any]]:
    return ([it["audio"]] for it in batches(folder / "speech", "speech", audio="log_mel(whisper)"))


def clips(folder: Path) -> Iterator[list[Any]]:
    ops = "random_clip(16, stride=4), center_crop(224)"
    return ([it["video"]] for it in batches(folder / "clips", "clips", video=ops))
