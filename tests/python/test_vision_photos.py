"""Decoding and resizing against Pillow and torchvision, on made-up photos and those in CORPUS."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
import ringfeed
from PIL import Image, ImageOps
from vision import chw, distance, photo, torchvision

OPS = "resize(256), center_crop(224)"
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp")


@pytest.fixture(scope="module")
def images_in(tmp_path_factory):
    made_up = tmp_path_factory.mktemp("made_up")
    for seed, size in enumerate([(500, 375), (333, 500), (120, 97), (1400, 1100)]):
        photo(*size, seed).save(made_up / f"{seed}.jpg", quality=90, subsampling=seed % 3)

    def find(name):
        if name != "made up" and not os.environ.get("CORPUS"):
            pytest.skip("no CORPUS folder was given")
        folder = made_up if name == "made up" else Path(os.environ["CORPUS"], name)
        if not folder.is_dir():
            pytest.skip(f"there is no CORPUS/{name}")
        paths = sorted(it for it in folder.rglob("*") if it.suffix.lower() in SUFFIXES)
        assert paths, f"{folder} holds no images"
        return paths

    return find


def from_pillow(path):
    return ImageOps.exif_transpose(Image.open(path)).convert("RGB")


def from_ringfeed(path, ops):
    return ringfeed.Dataset(path, image=ops)[0]["image"]


@pytest.mark.parametrize("folder", ["made up", "../photos", "images", "imagefolder"])
def test_evaluations_pixels_are_close_to_torchvisions(images_in, folder):
    functional, errors = torchvision.transforms.functional, {}
    for path in images_in(folder):
        theirs = chw(functional.center_crop(functional.resize(from_pillow(path), 256), 224))
        for ops in (OPS, f"exact, {OPS}"):
            ours = from_ringfeed(path, ops)
            assert ours.dtype == theirs.dtype
            errors[path, ops] = distance(ours, theirs).mean()
    print(f"figures: in {folder}, the worst is off by a mean of {max(errors.values()):.3f} levels")
    assert {which: error for which, error in errors.items() if error > 1} == {}


@pytest.mark.parametrize("side", [28, 40, 56])
@pytest.mark.parametrize("folder", ["made up", "../photos"])
def test_a_shrunk_decode_is_close_to_pillow(images_in, folder, side):
    """A small output makes these photos stand for large ones that are sharp to the last pixel."""
    paths, ops, shrunk = images_in(folder), f"resize([{side}, {side}]), hwc", 0
    for path in paths:
        ours = from_ringfeed(path, ops)
        theirs = np.asarray(from_pillow(path).resize((side, side), Image.Resampling.BILINEAR))
        assert distance(ours, theirs).mean() <= 1, path.name
        shrunk += not np.array_equal(ours, from_ringfeed(path, f"exact, {ops}"))
    assert shrunk > len(paths) / 3


KINDS = [
    *(("TIFF", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK")),
    *(("TIFF", "RGB", {"compression": it}) for it in ("tiff_lzw", "jpeg", "packbits")),
    ("TIFF", "1", {"compression": "group4"}),
    ("TIFF", "RGB", {"big_tiff": True}),
    *(("GIF", mode, {}) for mode in ("1", "L", "P", "RGBA")),
    *(("AVIF", mode, {}) for mode in ("L", "RGB", "RGBA")),
    *((format, "RGB", {}) for format in ("JPEG", "PNG", "WEBP")),
]


@pytest.mark.parametrize(("format", "mode", "options"), KINDS)
def test_what_pillow_writes_comes_upright(tmp_path, format, mode, options):
    image = photo(90, 61)
    if mode.endswith("A"):
        image.putalpha(Image.linear_gradient("L").resize(image.size))
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[274] = orientation
        path = tmp_path / f"{orientation}.png"
        image.convert(mode).save(path, format, exif=exif, **options)
        theirs = np.asarray(from_pillow(io.BytesIO(path.read_bytes())))
        # Versions of libavif round colours differently.
        assert distance(from_ringfeed(path, "hwc"), theirs).mean() <= (format == "AVIF")
