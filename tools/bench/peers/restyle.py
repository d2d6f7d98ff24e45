"""Makes JPEGs like a phone's or the web's out of a folder of photos. It needs Pillow."""

import random
import sys
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageOps
from workloads import find_photos

PHONE_PHOTOS = 32
TILE = (1000, 750)


def as_web(photos: list[Path]) -> Iterator[Image.Image]:
    for path in photos:
        image = Image.open(path).convert("RGB")
        image.thumbnail((512, 512))
        yield image


def as_phone(photos: list[Path]) -> Iterator[Image.Image]:
    """Sixteen photos at about twice their size, since a sensor's pixels hold less detail."""
    rng = random.Random(0)
    for _ in range(PHONE_PHOTOS):
        image = Image.new("RGB", (4 * TILE[0], 4 * TILE[1]))
        for place, path in enumerate(rng.choices(photos, k=16)):
            tile = ImageOps.fit(Image.open(path).convert("RGB"), TILE)
            image.paste(tile, (place % 4 * TILE[0], place // 4 * TILE[1]))
        yield image


def main(style: str, photos: str, folder: str) -> None:
    make, quality = {"web": (as_web, 85), "phone": (as_phone, 95)}[style]
    Path(folder).mkdir()
    for number, image in enumerate(make(find_photos(Path(photos)))):
        image.save(f"{folder}/{number}.jpg", quality=quality, subsampling="4:2:0")


if __name__ == "__main__":
    main(*sys.argv[1:])
