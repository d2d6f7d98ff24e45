"""Views, several fields of images, images of different sizes, and repeated samples."""

import collections
import itertools

import numpy as np
import pytest
import ringfeed
from PIL import Image
from remote_runs import command
from vision import chw, distance, draws, photo

SIZES = [(90, 30), (40, 41), (25, 70), (64, 48), (48, 64), (200, 20)]


@pytest.fixture
def folder(tmp_path):
    for number in range(120):
        (tmp_path / f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        photo(*SIZES[number % 6], number).save(tmp_path / f"photos/{number % 2}/{number:03}.png")
    return tmp_path / "photos"


def originals(folder):
    return [Image.open(it) for it in sorted(folder.glob("*/*"))]


@pytest.mark.parametrize(
    ("size", "orientation"), [((200, 150), 1), ((203, 149), 7), ((1603, 1201), 6)]
)
def test_each_view_is_the_crop_that_it_reports(tmp_path, size, orientation):
    """They share one decoding, which for the largest is at a reduced size."""
    from PIL import ImageOps

    exif = Image.Exif()
    exif[274] = orientation
    photo(50, 40).resize(size).save(tmp_path / "a.jpg", exif=exif, quality=95)
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg"))
    ops = {
        "large": "views(2), random_resized_crop(48, [0.4, 1]), invert, keep_crop",
        "small": "views(5), random_resized_crop(24, [0.1, 0.4]), flip, keep_crop",
    }
    for sample in draws(tmp_path / "a.jpg", 10, image=ops):
        assert "image" not in sample
        assert (sample["large"].shape, sample["small"].shape) == ((2, 3, 48, 48), (5, 3, 24, 24))
        assert len({it.tobytes() for it in sample["small.crop"]}) == 5
        for name in ops:
            for view, (x, y, width, height, flips, *_) in zip(
                sample[name], sample[f"{name}.crop"], strict=True
            ):
                part = upright.crop((x, y, x + width, y + height))
                expected = chw(part.resize(view.shape[1:], Image.Resampling.BILINEAR))
                expected = 255 - expected if name == "large" else expected
                assert distance(view, expected[..., :: -1 if flips else 1]).mean() < 1


def test_an_op_in_one_view_leaves_the_others_alone(folder):
    ops = {"changed": "invert", "plain": "decode", "crop": "center_crop(8), solarize(0)"}
    (sample,) = draws(folder, 1, image=ops)
    np.testing.assert_array_equal(sample["plain"], chw(originals(folder)[0]))
    np.testing.assert_array_equal(sample["changed"], 255 - sample["plain"])


def test_fields_share_their_draws_or_have_their_own(folder):
    source, ops = {"left": folder, "right": folder}, "random_crop(16), color_jitter(0.5)"

    def are_equal(**options):
        return {np.array_equal(it["left"], it["right"]) for it in draws(source, 20, **options)}

    assert are_equal(image=ops, image_field="left,right") == {True}
    assert are_equal(image={"left": ops, "right": ops}) == {False}
    assert are_equal(image={"left": ops, "right": f"{ops}, same_draws"}) == {True}


@pytest.mark.parametrize(
    "form", ["", ", hwc", ", normalize", ", normalize, hwc, random_erasing(1)"]
)
def test_a_batch_is_padded_to_its_largest(folder, form):
    ops = f"random_resize(10, 50), flip{form}"
    alone = ringfeed.Dataset(folder, image=ops)
    with ringfeed.Loader(folder, 5, True, image=f"{ops}, pad_batch(8, mask=true)") as loader:
        for batch in loader:
            room = -(-batch["image.size"].max(0) // 8) * 8
            images = batch["image"].transpose(0, 3, 1, 2) if "hwc" in form else batch["image"]
            assert images.shape == (5, 3, *room)
            for row, (height, width) in enumerate(batch["image.size"]):
                own = alone[batch["__index__"][row]]["image"]
                own = own.transpose(2, 0, 1) if "hwc" in form else own
                margins = (0, room[0] - height), (0, room[1] - width)
                np.testing.assert_array_equal(images[row], np.pad(own, [(0, 0), *margins]))
                expected = np.pad(np.ones((height, width), bool), margins)
                np.testing.assert_array_equal(batch["image.mask"][row], expected)


def test_a_substitute_of_another_size_is_padded_too(folder):
    for path in sorted(folder.glob("*/*"))[::7]:
        path.write_bytes(path.read_bytes()[: 20 if int(path.stem) % 3 else 400])
    alone = ringfeed.Dataset(folder, image="decode")
    with ringfeed.Loader(folder, 3, image="pad_batch", on_error="skip") as loader:
        for batch in loader:
            for index, image, (height, width) in zip(
                batch["__index__"], batch["image"], batch["image.size"], strict=True
            ):
                np.testing.assert_array_equal(image[:, :height, :width], alone[index]["image"])


def test_ragged_images_have_their_shapes(folder):
    with ringfeed.Loader(folder, 7, image="ragged") as loader:
        found = [np.array(image) for batch in loader for image in batch["image"]]
    for image, original in zip(found, originals(folder), strict=True):
        np.testing.assert_array_equal(image, chw(original))


BUCKETS = {
    "aspect_buckets": 32,
    "aspect_step": 8,
    "image": "bucket_crop, keep_crop",
    "shuffle": True,
}


@pytest.mark.parametrize("packed", [None, "a.tar", "a.rec"])
def test_aspect_buckets_give_each_image_the_nearest_shape(folder, tmp_path, packed):
    if packed:
        command("pack", folder, tmp_path / packed)
    nearest = {(90, 30): (64, 16), (40, 41): (32, 32), (25, 70): (16, 64), (64, 48): (40, 24)}
    nearest |= {(48, 64): (24, 40), (200, 20): (64, 16)}
    seen, name = [], "png" if packed == "a.tar" else "image"
    with ringfeed.Loader(tmp_path / (packed or "photos"), 5, **BUCKETS) as loader:
        for batch in loader:
            seen += batch["__index__"].tolist()
            for left, top, width, height, _, *size in batch[f"{name}.crop"]:
                assert batch[name].shape[:1:-1] == nearest[tuple(size)]
                assert width == size[0] or height == size[1]
                assert abs(2 * left + width - size[0]) + abs(2 * top + height - size[1]) < 3
    assert sorted(seen) == list(range(120))


def test_ranks_stay_in_step_through_buckets_and_resume_exactly(folder):
    def run(world, state=None, steps=None):
        ranks = [
            ringfeed.Loader(folder, 14 // world, rank=it, world_size=world, state=state, **BUCKETS)
            for it in range(world)
        ]
        together = itertools.islice(zip(*ranks, strict=True), steps)
        found = [sorted(np.concatenate([it["__index__"] for it in step])) for step in together]
        return found, ranks[0].state_dict()

    before, state = run(2, steps=4)
    whole = run(2)[0]
    assert before + run(2, state)[0] == whole
    assert sorted(itertools.chain(*before, *run(1, state)[0])) == list(range(120))


@pytest.mark.parametrize("mode", ["global", "chunked"])
def test_repeats_take_each_sample_several_times_with_other_draws(folder, mode):
    options = {"repeats": 3, "shuffle_mode": mode, "image": "random_resized_crop(8)"}
    with ringfeed.Loader(folder, 8, **options) as loader:
        epochs = [
            [
                (int(index), image.tobytes())
                for it in loader
                for index, image in zip(it["__index__"], it["image"], strict=True)
            ]
            for _ in range(2)
        ]
        state = loader.state_dict()
    counts = [collections.Counter(index for index, _ in it) for it in epochs]
    assert list(counts[0].values()) == [3] * 40
    assert counts[0].keys() != counts[1].keys()
    assert len(set(epochs[0])) > 80
    with pytest.raises(ValueError, match="repeats 3"):
        ringfeed.Loader(folder, 8, shuffle_mode=mode, state=state)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"image": "a: flip; flip"}, "a name of its own"),
        ({"image": {"a": "flip", "b": "flop"}}, "b: unknown op 'flop'"),
        ({"image": {"label": "flip"}}, "a field named label"),
        ({"image": "one_of(flip, normalize)"}, "cannot be within another op"),
        ({"image": "one_of()"}, "it takes ops"),
        ({"image": "one_of(flip, blur, weights=[1])"}, "needs 2 numbers"),
        ({"image": "one_of(flip, grayscale)"}, r"use grayscale\(3\)"),
        ({"image": "apply(" * 40 + "flip" + ")" * 40}, "limit of 32 ops"),
        ({"image": "timm_rand_augment('rand-m9-w0')"}, "config must be like"),
        ({"image": "solarize(0.5)"}, "a level from 0 to 255"),
        ({"image": "center_crop(8), mixup(p=0.7), cutmix(p=0.7)"}, "add up to 1"),
        ({"image": "views(2), mixup"}, "cannot go with views"),
        ({"image": "center_crop(8), soft_labels(1)", "shuffle": True}, "isn't a class from 0 to 0"),
        ({"image": "bucket_crop"}, "needs the option aspect_buckets"),
        ({"image": "bucket_crop", "aspect_buckets": 100}, "a multiple of aspect_step"),
        ({"image": "iou_crop"}, "iou_crop needs boxes"),
        ({"image": "random_resize(10, 90)"}, "or else pad_batch"),
        ({"repeats": 3}, "needs shuffle"),
    ],
)
def test_what_cannot_be_done_is_explained(folder, options, words):
    with pytest.raises(ValueError, match=words):
        next(iter(ringfeed.Loader(folder, 16, **options)))


def test_peek_draws_each_view(folder, tmp_path):
    ops = (
        "large: views(2), center_crop(96), normalize(imagenet); small: center_crop(10), invert, hwc"
    )
    said = command("peek", folder, "--image", ops, "--batch-size", 2, "-o", tmp_path / "a.png")
    assert "6 images" in said
    sheet, original = np.asarray(Image.open(tmp_path / "a.png")), np.asarray(originals(folder)[0])
    np.testing.assert_array_equal(sheet[37:67, 107:197], original)
    np.testing.assert_array_equal(sheet[4:14, 204:214], 255 - original[10:20, 40:50])
