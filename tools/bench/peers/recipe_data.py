"""The files for the vision recipes, and the figures that every loader's version of them shares."""

import io
import json
from pathlib import Path

import numpy as np
from workloads import find_photos

SAMPLES = 4096
CLASSES = 1000
OBJECTS = 7  # COCO's mean
SHORT_SIDES = list(range(480, 801, 32))
LONGEST_SIDE = 1333
BATCH = {"deit": 64, "dinov2": 16, "detection": 4, "segmentation": 16, "speech": 32, "clips": 8}
SHAPES = {
    "deit": [(64, 3, 224, 224), (64, CLASSES)],
    "dinov2": [(16, 3, 224, 224)] * 2 + [(16 * 8, 3, 96, 96)],
    "detection": [(4, 3, None, None), (None, 4)],
    "segmentation": [(16, 3, 480, 480), (16, 480, 480)],
    "speech": [(32, 80, 3000)],
    "clips": [(8, 16, 3, 224, 224)],
}
# Each of DINOv2's kinds of view: count, side, share of the area, chances of blur and solarize.
VIEWS = [
    (1, 224, (0.32, 1), 1.0, 0.0),
    (1, 224, (0.32, 1), 0.1, 0.2),
    (8, 96, (0.05, 0.32), 0.5, 0.0),
]


def scene(photo: Path, rng: np.random.Generator) -> tuple[bytes, bytes, tuple[int, int], list]:
    """A JPEG of COCO's size and quality, a mask, their size, and the mask's boxes."""
    from PIL import Image, ImageDraw, ImageOps

    image = ImageOps.contain(Image.open(photo).convert("RGB"), (640, 640))
    mask, files = Image.new("P", image.size), (io.BytesIO(), io.BytesIO())
    mask.putpalette(rng.bytes(768))
    boxes = (rng.uniform(0.05, 0.5, (OBJECTS, 4)) * (image.size * 2)).round(2).tolist()
    for x, y, width, height in boxes:
        ImageDraw.Draw(mask).ellipse(
            (x, y, x + width, y + height), int(rng.integers(1, 21)), 255, 4
        )
    image.save(files[0], "JPEG", quality=96, subsampling=0)
    mask.save(files[1], "PNG")
    return files[0].getvalue(), files[1].getvalue(), image.size, boxes


def write(folder: Path, photos: Path) -> None:
    """A number after its end makes each JPEG's content its own."""
    paths, rng = find_photos(photos), np.random.default_rng(0)
    scenes, images, annotations = [scene(it, rng) for it in paths[:256]], [], []
    for name in ("images", "masks", *(f"train/{it}" for it in range(CLASSES))):
        (folder / name).mkdir(parents=True)
    for it in range(SAMPLES):
        photo = paths[it % len(paths)].read_bytes()
        (folder / f"train/{it % CLASSES}/{it}.jpg").write_bytes(photo + b"%d" % it)
        jpeg, mask, (width, height), boxes = scenes[it % len(scenes)]
        (folder / f"images/{it}.jpg").write_bytes(jpeg + b"%d" % it)
        (folder / f"masks/{it}.png").write_bytes(mask)
        images.append({"id": it, "file_name": f"{it}.jpg", "width": width, "height": height})
        annotations += [{"image_id": it, "bbox": box, "category_id": 1} for box in boxes]
    annotations = [it | {"id": at, "iscrowd": 0} for at, it in enumerate(annotations)]
    coco = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "a"}]}
    (folder / "coco.json").write_text(json.dumps(coco))


def labelled(folder: Path) -> list[tuple[str, int]]:
    return [(str(it), int(it.parent.name)) for it in folder.glob("train/*/*")]


def boxed(folder: Path) -> list[tuple[str, np.ndarray]]:
    found = json.loads((folder / "coco.json").read_text())["annotations"]
    boxes = np.array([it["bbox"] for it in found], np.float32).reshape(SAMPLES, OBJECTS, 4)
    boxes[..., 2:] += boxes[..., :2]
    return [(f"{folder}/images/{it}.jpg", boxes[it]) for it in range(SAMPLES)]


def masked(folder: Path) -> list[tuple[str, str]]:
    return [(f"{folder}/images/{it}.jpg", f"{folder}/masks/{it}.png") for it in range(SAMPLES)]
