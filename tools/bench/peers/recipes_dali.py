"""The vision recipes with DALI on the CPU."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import augmenting as a
import numpy as np
import recipe_data as data
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.auto_aug import rand_augment

CUBIC = {"interp_type": types.INTERP_CUBIC}
DECODING = {"output_type": types.RGB, "use_fast_idct": True}
graph = pipeline_def(device_id=None, enable_conditionals=True)


def run(make: Any, recipe: str, folder: Path, threads: int) -> Iterator[list[np.ndarray]]:
    pipeline = make(folder, batch_size=data.BATCH[recipe], num_threads=threads)
    pipeline.build()
    while True:
        yield [np.asarray(it.as_tensor()) for it in pipeline.run()]


def normalise(images: Any, **more: Any) -> Any:
    return fn.crop_mirror_normalize(images, mean=a.MEAN, std=a.STD, output_layout="CHW", **more)


@graph
def deit_graph(folder: Path) -> Any:
    """One op stands for two with a chance of a half each. Its warps have no cubic filter."""
    files, labels = fn.readers.file(file_root=str(folder / "train"), shuffle_after_epoch=True)
    images = fn.decoders.image_random_crop(files, **DECODING, random_area=a.AREA)
    images = fn.resize(images, size=(224, 224), **CUBIC)
    images = rand_augment.rand_augment(images, 1, 27, shape=(224, 224))
    if fn.random.coin_flip(probability=0.25):
        images = fn.erase(images, anchor=(40, 40), shape=(90, 90), axis_names="HW")
    return normalise(images, mirror=fn.random.coin_flip()), fn.one_hot(
        labels, num_classes=data.CLASSES
    )


def deit(folder: Path, threads: int) -> Iterator[list[Any]]:
    """It cannot mix samples, so NumPy does, in place and a pair at a time."""
    rng = np.random.default_rng(0)
    for images, labels in run(deit_graph, "deit", folder, threads):
        share, cuts = np.float32(rng.beta(0.8, 0.8)), rng.random() < 0.5
        side = int(224 * (1 - share) ** 0.5) if cuts else 224
        for first, last in zip(images[: len(images) // 2], images[::-1], strict=False):
            ours, theirs = first[:, :side, :side], last[:, :side, :side]
            step = theirs - ours
            if not cuts:
                step *= 1 - share
            ours += step
            theirs -= step
        yield [images, 0.9 * (share * labels + (1 - share) * labels[::-1]) + 0.1 / data.CLASSES]


def view(images: Any, side: int, area: tuple[float, float], blur: float, solarize: float) -> Any:
    images = fn.random_resized_crop(images, size=side, random_area=area, **CUBIC)
    if fn.random.coin_flip(probability=0.8):
        ranges = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.2}
        drawn = {name: fn.random.uniform(range=(1 - it, 1 + it)) for name, it in ranges.items()}
        images = fn.color_twist(images, **drawn, hue=fn.random.uniform(range=(-36, 36)))
    if fn.random.coin_flip(probability=0.2):
        images = fn.saturation(images, saturation=0)
    if fn.random.coin_flip(probability=blur):
        images = fn.gaussian_blur(images, window_size=9, sigma=fn.random.uniform(range=(0.1, 2)))
    if solarize and fn.random.coin_flip(probability=solarize):
        levels = [min(it, 255 - it) for it in range(256)]
        images = fn.lookup_table(images, keys=list(range(256)), values=levels, dtype=types.UINT8)
    return normalise(images, mirror=fn.random.coin_flip())


@graph
def dinov2_graph(folder: Path) -> Any:
    files, _ = fn.readers.file(file_root=str(folder / "train"), shuffle_after_epoch=True)
    images, kinds = fn.decoders.image(files, **DECODING), []
    for count, *how in data.VIEWS:
        views = [view(images, *how) for _ in range(count)]
        kinds.append(fn.stack(*views) if count > 1 else views[0])
    return tuple(kinds)


def dinov2(folder: Path, threads: int) -> Iterator[list[Any]]:
    for views in run(dinov2_graph, "dinov2", folder, threads):
        yield [it.reshape(-1, *it.shape[-3:]) for it in views]


@graph
def detection_graph(folder: Path) -> Any:
    places = {"file_root": str(folder / "images"), "annotations_file": str(folder / "coco.json")}
    files, boxes, _ = fn.readers.coco(**places, ltrb=True, ratio=True, shuffle_after_epoch=True)
    side, mirror = fn.random.uniform(values=data.SHORT_SIDES), fn.random.coin_flip()
    images = fn.decoders.image(files, **DECODING)
    images = fn.resize(images, resize_shorter=side, max_size=data.LONGEST_SIDE)
    return fn.pad(normalise(images, mirror=mirror)), fn.bb_flip(boxes, horizontal=mirror, ltrb=True)


def detection(folder: Path, threads: int) -> Iterator[list[Any]]:
    for images, boxes in run(detection_graph, "detection", folder, threads):
        yield [images, boxes.reshape(-1, 4)]


@graph
def segmentation_graph(folder: Path) -> Any:
    """Its decoder turns a palette's ids into greys, which is as much work as keeping them."""
    images, masks = (
        fn.readers.file(files=[it[side] for it in data.masked(folder)], shuffle_after_epoch=True)[0]
        for side in (0, 1)
    )
    side = fn.random.uniform(range=(260, 1040))
    crop = {"crop": (480, 480), "out_of_bounds_policy": "pad", "mirror": fn.random.coin_flip()}
    crop |= {f"crop_pos_{it}": fn.random.uniform(range=(0, 1)) for it in "xy"}
    images = fn.resize(fn.decoders.image(images, **DECODING), resize_shorter=side)
    masks = fn.decoders.image(masks, output_type=types.GRAY)
    masks = fn.resize(masks, resize_shorter=side, interp_type=types.INTERP_NN, antialias=False)
    masks = fn.crop_mirror_normalize(masks, **crop, fill_values=255, dtype=types.UINT8)
    return normalise(images, **crop), fn.cast(masks[0], dtype=types.INT64)


def segmentation(folder: Path, threads: int) -> Iterator[list[Any]]:
    return run(segmentation_graph, "segmentation", folder, threads)
