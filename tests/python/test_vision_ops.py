"""Each op against torchvision v2 or timm: its result, and the distribution of its draws."""

import logging
import random

import numpy as np
import pytest
import ringfeed
from PIL import Image
from vision import (
    BOXES,
    SIZE,
    assert_same_distribution,
    chw,
    distance,
    draws,
    ids,
    photo,
    torch,
    torchvision,
    tv_tensors,
    v2,
    write_sample,
)

BILINEAR, BICUBIC = v2.InterpolationMode.BILINEAR, v2.InterpolationMode.BICUBIC


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.fixture
def sample(tmp_path):
    options = write_sample(tmp_path)
    return lambda count, **more: draws(tmp_path / "rows.jsonl", count, **options, **more)


@pytest.fixture
def image(tmp_path):
    photo().save(tmp_path / "a.png")
    return lambda count, ops: [it["image"] for it in draws(tmp_path / "a.png", count, image=ops)]


def with_boxes(transform):
    boxes = tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=SIZE[::-1])
    image, boxes = transform(photo(), boxes)
    kept = (boxes[:, 2:] - boxes[:, :2]).min(1).values > 1e-4
    return image, boxes[kept].numpy(), kept.nonzero().flatten().tolist()


def as_masks_need(transform):
    """The same transform, for a mask that is a Pillow image."""
    for part in getattr(transform, "transforms", [transform]):
        part.interpolation = v2.InterpolationMode.NEAREST
        part.fill, part._fill = 255, {"others": 255}
    return transform


FIXED = {
    "resize": lambda: v2.Resize(41, max_size=50),
    "flips": lambda: v2.Compose([v2.RandomHorizontalFlip(1), v2.RandomVerticalFlip(1)]),
    "crop, then pad": lambda: v2.Compose([v2.CenterCrop((30, 41)), v2.Pad([1, 20, 30, 4], 9)]),
    "rotate": lambda: v2.RandomRotation((33, 33), fill=(1, 2, 3)),
    "rotate smoothly": lambda: v2.RandomRotation((-100, -100), BICUBIC),
    "expand": lambda: v2.RandomRotation((25, 25), BILINEAR, expand=True),
    "affine": lambda: v2.RandomAffine((21, 21), None, (0.8, 0.8), (12, 12, -7, -7), BILINEAR),
    "scale jitter": lambda: v2.ScaleJitter((120, 70), (1.31, 1.31)),
    "shortest size": lambda: v2.RandomShortestSize([100], 121),
    "random resize": lambda: v2.RandomResize(45, 46, BICUBIC),
    "several": lambda: v2.Compose(
        [v2.RandomHorizontalFlip(1), v2.Resize(100), v2.CenterCrop(64), v2.Resize((30, 50))]
    ),
}


@pytest.mark.parametrize("name", FIXED)
def test_image_mask_and_boxes_equal_torchvisions(sample, name):
    (ours,) = sample(1, image=FIXED[name]())
    image, boxes, kept = with_boxes(FIXED[name]())
    assert distance(ours["image"], chw(image)).max() <= 1
    # torchvision moves boxes by the size before it is rounded up.
    np.testing.assert_allclose(ours["boxes"], boxes, atol=1 if name == "expand" else 1e-3)
    assert ours["labels"].tolist() == kept
    mask = as_masks_need(FIXED[name]())(Image.fromarray(ids().astype("u1")))
    np.testing.assert_array_equal(ours["mask"], np.asarray(mask, np.int64), strict=True)


@pytest.mark.parametrize(
    ("transform", "most"),
    [
        *(
            (v2.GaussianBlur(size, sigma), 1)
            for size, sigma in [(9, 0.4), (9, 2), (23, 1.3), (51, 20)]
        ),
        (v2.RandomSolarize(100, 1), 0),
        (v2.RandomInvert(1), 0),
        (v2.RandomPosterize(3, 1), 0),
        (v2.RandomAdjustSharpness(1.7, 1), 0),
        (v2.RandomAutocontrast(1), 0),
        (v2.RandomEqualize(1), 0),
        (v2.RandomGrayscale(1), 0),
        (v2.Pad([70, 3], padding_mode="reflect"), 0),
        (v2.Pad(7, padding_mode="edge"), 0),
        (v2.RandomCrop((76, 87), padding=(2, 8)), 0),
        (v2.Pad(3, {Image.Image: 7, tv_tensors.Image: 200}), 0),
        (v2.Pad(3, {tv_tensors.Image: 200, "others": 5}), 0),
    ],
    ids=str,
)
def test_pixels_equal_torchvisions(image, transform, most):
    difference = distance(image(1, transform)[0], chw(transform(photo())))
    assert difference.max() <= most
    assert difference.mean() < 0.05


def test_letterbox_keeps_the_shape_and_centres_it(sample):
    (ours,) = sample(1, image="letterbox([100, 64])")
    expected = v2.Pad([0, 27, 0, 27], 114)(photo().resize((64, 46), Image.Resampling.BILINEAR))
    assert distance(ours["image"], chw(expected)).max() <= 1
    scaled = BOXES * [64 / 83, 46 / 60, 64 / 83, 46 / 60] + [0, 27, 0, 27]
    np.testing.assert_allclose(ours["boxes"], scaled, atol=1e-3)
    assert (ours["mask"][:27] == 255).all()
    assert ours["mask"][27:73].max() < 20
    assert sample(1, image="letterbox(100, upscale=false)")[0]["boxes"][0, 0] == 5 + 8


RANDOM = [
    v2.RandomRotation(40),
    v2.RandomAffine((-10, 30), (0.2, 0.1), (0.7, 1.2), (-15, 5, 0, 20)),
    v2.ScaleJitter((64, 64), (0.3, 2)),
    v2.RandomShortestSize([20, 50, 80], 100),
    v2.RandomResize(20, 90),
    v2.RandomZoomOut(side_range=(1, 3), p=0.7),
    v2.RandomIoUCrop(),
    v2.RandomApply([v2.CenterCrop(40), v2.RandomHorizontalFlip()], 0.3),
    v2.RandomChoice([v2.Resize(20), v2.Pad(5), v2.RandomCrop(45)], [1, 2, 5]),
]


@pytest.mark.parametrize("transform", RANDOM, ids=lambda it: type(it).__name__)
def test_geometry_is_drawn_as_torchvision_draws_it(sample, transform):
    def describe(size, boxes, kept):
        everything = np.zeros_like(BOXES)
        everything[kept] = boxes
        return [*size, len(kept), *everything.flat]

    ours = [
        describe(it["image"].shape[:0:-1], it["boxes"], it["labels"])
        for it in sample(1500, image=transform)
    ]
    theirs = [with_boxes(transform) for _ in range(1500)]
    assert_same_distribution(ours, [describe(it[0].size, *it[1:]) for it in theirs])


def test_blur_is_drawn_as_torchvision_draws_it(image):
    transform = v2.RandomApply([v2.GaussianBlur(9)], 0.7)
    theirs = [chw(transform(photo())) for _ in range(800)]
    ours, theirs = (
        [distance(it, chw(photo())).mean().round(1) for it in side]
        for side in (image(800, transform), theirs)
    )
    assert_same_distribution(ours, theirs)


def assert_same_outcomes(ours, theirs):
    """Of a transform that has few. Filtered pixels may be a level off."""
    known = np.stack(list({it.tobytes(): it for it in theirs}.values())).astype(np.int16)
    places = {}
    for result in [*ours, *theirs]:
        if result.tobytes() not in places:
            distances = np.abs(known - result).reshape(len(known), -1)
            places[result.tobytes()] = nearest = distances.sum(1).argmin()
            assert distances[nearest].max() <= 1
    mine, others = ([places[it.tobytes()] for it in side] for side in (ours, theirs))
    assert set(mine) == set(others)
    assert_same_distribution(mine, others)


def test_trivial_augment(image):
    transform, source = torchvision.transforms.TrivialAugmentWide(4, BILINEAR, 50), photo()
    assert_same_outcomes(image(2500, transform), [chw(transform(source)) for _ in range(2500)])


@pytest.mark.parametrize(
    "config", ["rand-m9-n1-inc1", "rand-m3-n1-p0.9", "rand-m14-mmax15-n1-inc1"]
)
def test_timms_rand_augment(image, config):
    transform, source = pytest.importorskip("timm.data").rand_augment_transform(config, {}), photo()
    ours = image(2500, f"timm_rand_augment('{config}')")
    assert_same_outcomes(ours, [chw(transform(source)) for _ in range(2500)])
    np.testing.assert_array_equal(image(50, transform), ours[:50])


@pytest.mark.parametrize(
    "options",
    [
        {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"},
        {"auto_augment": "rand-m7-mstd101", "interpolation": "random"},
        {"color_jitter_prob": 0.8, "grayscale_prob": 0.2, "gaussian_blur_prob": 0.5},
    ],
)
def test_timms_training_transform(image, options):
    transform = pytest.importorskip("timm.data").create_transform(32, True, **options)
    ours, source = np.stack(image(1200, transform)), photo()
    theirs = np.stack([transform(source) for _ in range(1200)])
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert_same_distribution(
        *(np.c_[it.mean((2, 3)), it.std((2, 3)), it[:, :, 3, 5]] for it in (ours, theirs))
    )


def test_giving_an_op_a_chance_changes_none_of_its_draws(image):
    always, sometimes = (image(200, f"color_jitter(0.5{it})") for it in ("", ", p=0.3"))
    ran = [not np.array_equal(it, chw(photo())) for it in sometimes]
    assert 35 < sum(ran) < 85
    np.testing.assert_array_equal(np.array(always)[ran], np.array(sometimes)[ran])


@pytest.mark.parametrize("ops", ["normalize", "hwc", "normalize, bfloat16", "normalize, float16"])
def test_mixup_and_cutmix_equal_timms(write_arrays, ops):
    """Image i is all of one level, so its pixels show where they came from."""
    levels = np.array([0, 40, 100, 160, 255], np.uint8)
    images = np.broadcast_to(levels[:, None, None, None], (5, 12, 20, 3))
    source = write_arrays(image=images, label=np.arange(5))
    ops += ", mixup(0.8), cutmix(1.0), soft_labels(7, smoothing=0.1)"
    mixup = pytest.importorskip("timm.data").Mixup(0.8, 1.0, num_classes=7)
    whole = 1 if "hwc" in ops else 255

    def describe(images, labels):
        share = (labels[0, 0].item() - 0.1 / 7) / 0.9
        expected = share * np.eye(5, 7) + (1 - share) * np.eye(5, 7)[::-1]
        np.testing.assert_allclose(labels, 0.9 * expected + 0.1 / 7, atol=1e-6)
        means = images.float().mean((1, 2, 3)) * whole
        np.testing.assert_allclose(means, share * levels + (1 - share) * levels[::-1], atol=1)
        first = images[0].float()
        return share, (first.min() < first.max()).item()

    with ringfeed.Loader(source, 5, image=ops, output="torch", as_tuple=True, workers=0) as loader:
        ours = [describe(*batch) for _ in range(1500) for batch in loader]
    pixels = torch.tensor(images).permute(0, 3, 1, 2) / whole
    theirs = []
    for _ in range(1500):
        mixed, labels = mixup(pixels[[0, 1, 2, 2, 3, 4]], torch.tensor([0, 1, 2, 2, 3, 4]))
        theirs.append(describe(mixed[[0, 1, 2, 4, 5]], labels[[0, 1, 2, 4, 5]]))
    assert_same_distribution(ours, theirs)


@pytest.mark.parametrize("library", [torchvision.transforms, v2])
def test_the_usual_evaluation_transform(image, library):
    steps = [library.Resize(48), library.CenterCrop(40)]
    if library is v2:
        steps = [v2.ToImage(), *steps, v2.ToDtype(torch.float32, scale=True)]
    else:
        steps.append(library.ToTensor())
    transform = library.Compose([*steps, library.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.25))])
    assert distance(image(1, transform)[0], transform(photo()).numpy()).max() < 1.01 / 255 / 0.2


def test_the_transform_of_pretrained_weights(image):
    transform = torchvision.models.ResNet50_Weights.DEFAULT.transforms()
    assert distance(image(1, transform)[0], transform(photo()).numpy()).max() < 1.01 / 255 / 0.22


class OwnFlip(v2.RandomHorizontalFlip):
    pass


@pytest.mark.parametrize(
    ("transform", "words"),
    [
        (v2.RandomPerspective(), "RandomPerspective has no native equal"),
        (OwnFlip(), "OwnFlip has no"),
        (lambda it: it, "<lambda> has no"),
        (v2.Resize(8, v2.InterpolationMode.LANCZOS), "Resize .* interpolation"),
        (v2.RandomRotation(5, center=[0, 0]), "RandomRotation .* center"),
        (v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32)]), "ToDtype .* scale=False"),
        (v2.ToDtype(torch.float32, scale=True), "ToDtype .* made a tensor"),
        (v2.Compose([v2.ToImage(), v2.Resize(5, v2.InterpolationMode.NEAREST)]), "NEAREST on a"),
        (v2.Compose([v2.Grayscale(), v2.RGB()]), "RGB .* after Grayscale"),
        (v2.Normalize([0], [1]), "Normalize .* scaled"),
        (v2.RandomApply([v2.AutoAugment()]), "AutoAugment has no"),
        (v2.Pad(1, {tv_tensors.Mask: 0, "others": 0}), "Pad .* masks"),
    ],
)
def test_a_transform_with_no_native_equal_is_named(image, transform, words):
    with pytest.raises(ValueError, match=words):
        image(1, v2.Compose([v2.Resize(8), transform]))


def test_timms_to_tensor_is_not_taken_for_torchvisions(image):
    with pytest.raises(ValueError, match="ToTensor has no"):
        image(1, pytest.importorskip("timm.data.transforms").ToTensor())


@pytest.fixture
def image_folder(tmp_path):
    for number in range(9):
        (tmp_path / f"val/{'bac'[number % 3]}").mkdir(parents=True, exist_ok=True)
        exif = Image.Exif()
        exif[274] = 6
        photo(seed=number).save(tmp_path / f"val/{'bac'[number % 3]}/{number}.png", exif=exif)
    (tmp_path / "train/aa").mkdir(parents=True)
    photo().save(tmp_path / "train/aa/0.png")
    steps = [v2.CenterCrop((20, 30)), v2.PILToTensor()]
    return torchvision.datasets.ImageFolder(tmp_path / "val", v2.Compose(steps))


@pytest.mark.parametrize("part", ["whole", "subset", "filtered"])
def test_an_image_folder_gives_what_a_dataloader_does(image_folder, part):
    dataset = image_folder
    if part == "subset":
        dataset = torch.utils.data.Subset(torch.utils.data.Subset(dataset, [8, 1, 4, 2]), [3, 0, 1])
    elif part == "filtered":
        dataset.samples = dataset.samples[::-2]
    theirs = list(torch.utils.data.DataLoader(dataset, 2))
    with ringfeed.Loader(dataset, 2) as loader:
        for ours, expected in zip(loader, theirs, strict=True):
            torch.testing.assert_close(ours, expected)
        assert loader.classes == ["a", "b", "c"]


def test_an_image_folder_gives_each_of_several_outputs(image_folder):
    with ringfeed.Loader(
        image_folder, 2, image={"a": "center_crop(9)", "b": "center_crop(4)"}
    ) as loader:
        assert [it.shape[-1] for it in next(iter(loader))] == [9, 4, 2]


def test_an_image_folder_that_does_more_is_refused(image_folder):
    image_folder.samples[0] = image_folder.samples[0][0], 2
    with pytest.raises(ValueError, match="with the label 2, but ringfeed would label it 0"):
        ringfeed.Loader(image_folder)
    image_folder.target_transform = str
    with pytest.raises(ValueError, match="its own target_transform"):
        ringfeed.Loader(image_folder)


def test_the_drop_in_says_once_how_to_be_faster(image_folder, caplog):
    from ringfeed.torch import DataLoader

    caplog.set_level(logging.WARNING, "ringfeed")
    DataLoader(torchvision.datasets.ImageFolder(image_folder.root, v2.RandomPerspective()))
    DataLoader(torch.utils.data.Subset({"a": 1}, ["a"]))
    assert not caplog.records
    DataLoader(image_folder)
    DataLoader(image_folder)
    assert caplog.text.count("use ringfeed.Loader(dataset") == 1
