"""Augmenting with torchvision.io or Pillow. Pixels stay uint8 until they reach the trainer."""

import functools
import io
import random
from collections.abc import Callable, Iterator
from pathlib import Path

import augmenting as a
import numpy as np
import torch
import torchvision.io
from PIL import Image
from torchvision.transforms.v2 import functional

Batch = tuple[torch.Tensor, torch.Tensor]


def with_torchvision(data: bytes) -> torch.Tensor:
    image = torchvision.io.decode_image(torch.frombuffer(data, dtype=torch.uint8), "RGB")
    left, top, width, height = a.random_box(image.shape[2], image.shape[1])
    image = functional.resized_crop(image, top, left, height, width, [a.SIDE] * 2, antialias=True)
    return image.contiguous().flip(-1) if random.getrandbits(1) else image


def with_pillow(data: bytes, drafts: bool = False) -> torch.Tensor:
    """A draft is decoded as small as still leaves the crop the output's size."""
    image = Image.open(io.BytesIO(data))
    left, top, width, height = a.random_box(*image.size)
    if drafts and (spare := min(width, height) // a.SIDE) > 1:
        full = image.width
        scale = image.draft("RGB", (image.width // spare, image.height // spare))[1][2] / full
        left, top, width, height = (int(it * scale) for it in (left, top, width, height))
    if image.mode != "RGB":
        image = image.convert("RGB")
    box = (left, top, left + width, top + height)
    image = image.resize((a.SIDE, a.SIDE), Image.Resampling.BILINEAR, box)
    if random.getrandbits(1):
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return functional.pil_to_tensor(image)


DECODERS = {
    "torchvision": with_torchvision,
    "pillow": with_pillow,
    "draft": functools.partial(with_pillow, drafts=True),
}


def make_batch(
    decode: Callable[[bytes], torch.Tensor], files: list[tuple[str | bytes, int]]
) -> Batch:
    """Each file is given by its path or its bytes."""
    images = torch.empty(len(files), 3, a.SIDE, a.SIDE, dtype=torch.uint8)
    if torch.utils.data.get_worker_info():
        images.share_memory_()
    for image, (file, _) in zip(images, files, strict=True):
        image.copy_(decode(Path(file).read_bytes() if isinstance(file, str) else file))
    return images, torch.tensor([int(label) for _, label in files])


def normalised(batches: Iterator[Batch], batch_size: int) -> Iterator[np.ndarray]:
    """Into one reused buffer and an image at a time, which spares page faults and cache misses."""
    torch.set_num_threads(1)
    result = torch.empty(batch_size, 3, a.SIDE, a.SIDE)
    mean, scale = torch.tensor(a.MEAN).view(3, 1, 1), 1 / torch.tensor(a.STD).view(3, 1, 1)
    for images, _ in batches:
        for to, image in zip(result, images, strict=True):
            to.copy_(image).sub_(mean).mul_(scale)
        yield result.numpy()
