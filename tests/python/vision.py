"""torchvision and timm as oracles, and small annotated datasets."""

import functools
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import ringfeed
from PIL import Image

torch = pytest.importorskip("torch")
torch.set_num_threads(1)

# torchvision's compiled part needs a CUDA build of torch. Its transforms are plain Python, and
# load once the two operators that it registers at import are declared.
if (_apart := Path(sys.prefix) / "vision").is_dir():
    sys.path.append(str(_apart))
    _library = torch.library.Library("torchvision", "FRAGMENT")
    for _name in ("nms", "qnms"):
        _library.define(f"{_name}(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")

torchvision = pytest.importorskip("torchvision")
v2 = pytest.importorskip("torchvision.transforms.v2")
tv_tensors = torchvision.tv_tensors

SIZE = (83, 60)
BOXES = np.array([[5, 4, 30, 25], [40, 20, 80, 58], [70, 2, 82, 9], [20, 30, 50, 50]], np.float32)


def photo(width=SIZE[0], height=SIZE[1], seed=0):
    """Smooth, with some grain."""
    return _photo(width, height, seed).copy()


@functools.cache
def _photo(width, height, seed):
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(30, 220, (5, 6, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC), int)
    return Image.fromarray((smooth + rng.integers(-9, 9, smooth.shape)).clip(0, 255).astype("u1"))


def ids(width=SIZE[0], height=SIZE[1], most=20, seed=0):
    return np.random.default_rng(seed).integers(most, size=(height, width))


def write_sample(folder, image=None, mask=None, boxes=BOXES, **more):
    """A table of one row, and the options that read it."""
    (image or photo()).save(folder / "image.png")
    Image.fromarray((ids() if mask is None else mask).astype("u1")).save(folder / "mask.png")
    row = {"id": "", "boxes": boxes.tolist(), "labels": list(range(len(boxes))), **more}
    (folder / "rows.jsonl").write_text(json.dumps({**row, "id": "png"}) + "\n")
    files = "image=image.{id}, mask=mask.{id}"
    return {"files": files, "masks": "mask", "boxes": "boxes", "box_format": "xyxy"}


def draws(source, count, **options):
    """The first sample, with so many different draws."""
    options = {"indices": [0] * count, "workers": 0, **options}
    with ringfeed.Loader(source, 1, **options) as loader:
        return [{name: np.array(it[0]) for name, it in batch.items()} for batch in loader]


def chw(image):
    array = np.asarray(image)
    return array.transpose(2, 0, 1) if array.ndim == 3 else array[None]


def distance(ours, theirs):
    assert ours.shape == theirs.shape
    return np.abs(ours.astype(float) - theirs)


def assert_same_distribution(ours, theirs):
    """Kolmogorov and Smirnov's test on each column, which equal ones fail once in 100,000."""
    ours, theirs = (np.round(np.array(it, float).reshape(len(it), -1), 3) for it in (ours, theirs))
    limit = 2.47 * (1 / len(ours) + 1 / len(theirs)) ** 0.5
    for column, pair in enumerate(zip(ours.T, theirs.T, strict=True)):
        values = np.concatenate(pair)
        one, other = (np.searchsorted(np.sort(it), values, "right") / len(it) for it in pair)
        assert np.abs(one - other).max() < limit, f"column {column}"
