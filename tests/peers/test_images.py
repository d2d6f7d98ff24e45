"""A ResNet-18 on real photos, preprocessed by ringfeed and by torchvision with Pillow."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from binding import read
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torchvision.models import resnet18
from torchvision.transforms import functional

CORPUS = os.environ.get("CORPUS")
OPS = "resize(256), center_crop(224)"
EXACT_OPS = f"exact, {OPS}"
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp")
# It has the layers and names of torchvision's.
WEIGHTS = "timm/resnet18.a1_in1k"

pytestmark = pytest.mark.skipif(not CORPUS, reason="CORPUS isn't set")


def images_in(folder):
    paths = sorted(p for p in Path(CORPUS, folder).rglob("*") if p.suffix.lower() in SUFFIXES)
    assert paths, f"{folder} holds no images"
    return paths


def from_pillow(path):
    return ImageOps.exif_transpose(Image.open(path)).convert("RGB")


def from_torchvision(paths):
    images = (functional.resize(from_pillow(path), 256) for path in paths)
    return torch.stack([functional.pil_to_tensor(functional.center_crop(i, 224)) for i in images])


@pytest.fixture
def from_ringfeed(tmp_path_factory):
    """Reads the files as one class of an image folder, in the order given."""

    def load(paths, ops):
        folder = tmp_path_factory.mktemp("images")
        (folder / "all").mkdir()
        for i, path in enumerate(paths):
            (folder / "all" / f"{i:06}-{path.name}").symlink_to(path.resolve())
        return torch.from_numpy(np.stack([sample["image"] for sample in read(folder, image=ops)]))

    return load


def test_resnet_agrees_on_top_1(from_ringfeed, capsys):
    model = resnet18().eval()
    model.load_state_dict(load_file(hf_hub_download(WEIGHTS, "model.safetensors")))

    @torch.inference_mode()
    def classify(images):
        return torch.cat([model(batch).argmax(1) for batch in images.split(20)])

    paths = images_in("../photos")
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    expected = classify(functional.normalize(from_torchvision(paths) / 255, mean, std))
    # A model that gave one answer to everything would always agree.
    assert len(expected.unique()) > len(paths) / 10
    exact, default = (
        int((classify(from_ringfeed(paths, f"{ops}, normalize(imagenet)")) == expected).sum())
        for ops in (EXACT_OPS, OPS)
    )
    with capsys.disabled():
        print(f"\nTop-1 agrees on {exact} of {len(paths)} photos with exact, {default} without")
    assert 100 * min(exact, default) >= 99 * len(paths)
