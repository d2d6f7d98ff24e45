"""torchvision's ImageFolder, and its v2 ops in a Loader's transform."""

from pathlib import Path

import numpy as np
import pytest
import ringfeed
from PIL import Image
from trainers import run
from vision import torch, torchvision, tv_tensors, v2

ImageFolder = torchvision.datasets.ImageFolder
both_feeds = pytest.mark.parametrize("workers", [0, 1])


CLASSES = ["10", "2", "Z", "a", "a b", "a-b", "a_b", "é", "猫"]
FOLDERS = ["", "x", "x y", "x-y", "x/y", "x.y", "x/y/z", "X"]
FILES = ["10.jpg", "2.JPEG", "B.png", "a.b.webp", "x.bmp", "z.TIFF", "é.ppm", "notes.txt", "c.psd"]


def test_classes_and_files_come_in_image_folder_order(tmp_path):
    root, rng = tmp_path / "train", np.random.default_rng(1)
    for name in CLASSES:
        for folder in rng.choice(FOLDERS, 6, replace=False):
            (root / name / folder).mkdir(parents=True, exist_ok=True)
            for file in rng.choice(FILES, 5, replace=False):
                (root / name / folder / file).write_bytes(b"\xff\xd8\xff\xe0" + rng.bytes(20))
    (root / "linked").symlink_to("a")
    (root / "2" / "linked").symlink_to("../Z")
    (root / "preview.jpg").write_bytes(b"\xff\xd8\xff\xe0")
    theirs = list(ImageFolder(root, loader=lambda path: Path(path).read_bytes()))
    # The second time comes from the cached index.
    for _ in range(2):
        assert [(bytes(it["image"]), it["label"]) for it in ringfeed.Dataset(root)] == theirs


@pytest.fixture
def photos(tmp_path):
    rng = np.random.default_rng(1)
    for i in range(6):
        (folder := tmp_path / "photos" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(256, size=(20 + i, 40 - 3 * i, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{i}.png")
    return tmp_path / "photos"


@both_feeds
def test_a_pipeline_gives_what_it_gives_under_torch(photos, workers):
    ops = v2.Compose([v2.ToImage(), v2.Resize((8, 8)), v2.ToDtype(torch.float32, scale=True)])
    folder = ImageFolder(photos, ops)
    options = dict(image="decode", output="torch", as_tuple=True, num_workers=workers)
    ours = ringfeed.Loader(
        photos, 3, transform=lambda it: it | {"image": ops(it["image"])}, **options
    )
    theirs = torch.utils.data.DataLoader(folder, 3)
    for (images, labels), expected in zip(ours, theirs, strict=True):
        torch.testing.assert_close([images, labels], expected, atol=1 / 255, rtol=0)
    dataset = ringfeed.Dataset(photos, fields="label,__path__", as_tuple=("__path__", "label"))
    assert (list(dataset), dataset.targets.tolist()) == (folder.samples, folder.targets)


@both_feeds
def test_images_and_masks_are_stacked_and_boxes_keep_their_canvas(photos, workers):
    def transform(sample):
        image = tv_tensors.Image(sample["image"])
        boxes = tv_tensors.BoundingBoxes([[0, 0, 4, 4]], format="XYXY", canvas_size=image.shape[1:])
        return v2.Resize((8, 8))(image, tv_tensors.Mask(image[0]), boxes)

    options = dict(image="decode", output="torch", workers=workers)
    ((images, masks, boxes),) = ringfeed.Loader(photos, 6, transform=transform, **options)
    assert (images.shape, masks.shape) == ((6, 3, 8, 8), (6, 8, 8))
    assert [tuple(it.canvas_size) for it in boxes] == [(8, 8)] * 6


FLIP = v2.RandomHorizontalFlip(1)


@both_feeds
@pytest.mark.parametrize(
    ("options", "words"),
    [
        (dict(transform=lambda it: FLIP(it["image"])), "output='torch'"),
        (dict(transform=v2.Compose([FLIP]), on_error="skip"), "output='torch'"),
        (dict(transform=FLIP, image=None), "image='decode'"),
        (dict(collate_fn=lambda rows: FLIP(rows[0]["image"])), "output='torch'"),
        (dict(transform=lambda it: FLIP(torch.tensor(it["image"]), it["image"][0])), "NumPy"),
        (dict(transform=FLIP, output="torch", fields="label,image"), "image first"),
    ],
)
def test_what_an_op_would_skip_is_an_error(photos, workers, options, words):
    with pytest.raises(TypeError, match=words):
        list(ringfeed.Loader(photos, 2, workers=workers, **{"image": "decode", **options}))
    assert isinstance(FLIP(np.zeros((2, 2))), np.ndarray)  # the trainer's own calls aren't watched


@pytest.mark.parametrize(
    "options",
    [
        dict(image="hwc", transform=v2.Compose([v2.ToImage(), FLIP])),
        dict(image="hwc", transform=v2.Compose([v2.ToPILImage(), FLIP, v2.PILToTensor()])),
        dict(image="decode", transform=FLIP, output="torch"),
    ],
)
def test_what_is_converted_is_not_skipped(photos, options):
    batch = next(iter(ringfeed.Loader(photos, **options)))
    expected = ringfeed.Dataset(photos, image="flip(1)")[0]["image"]
    assert np.array_equal(batch["image"][0], expected)


def test_a_transform_that_imports_torchvision_is_watched(photos, tmp_path):
    script = """
        def transform(sample):
            from vision import v2
            return v2.Resize(4)(sample["image"])
        try:
            list(ringfeed.Loader(source, 2, image="decode", transform=transform, workers=1))
        except TypeError as error:
            print(error)
    """
    assert "Resize would leave a NumPy array" in run(tmp_path, photos, script)
