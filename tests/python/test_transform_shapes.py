"""Transforms whose samples or results differ in size, or in kind, from the native batch's."""

import json

import numpy as np
import pytest
import ringfeed
from ringfeed import _transform
from ringfeed._batch import _serialized

both_feeds = pytest.mark.parametrize("workers", [0, 1])


@pytest.fixture
def photos(tmp_path):
    """Image i is 2 + i high and 9 - i wide. Returns the folder, and each one's pixels as CHW."""
    (tmp_path / "photos/cat").mkdir(parents=True)
    images = [np.random.default_rng(i).integers(256, size=(2 + i, 9 - i, 3)) for i in range(6)]
    for i, image in enumerate(images):
        data = b"P6 %d %d 255\n" % (9 - i, 2 + i) + image.astype(np.uint8).tobytes()
        (tmp_path / f"photos/cat/{i}.ppm").write_bytes(data)
    return tmp_path / "photos", [it.transpose(2, 0, 1) for it in images]


@pytest.fixture
def tokens(tmp_path):
    path = tmp_path / "tokens.jsonl"
    path.write_text("".join(json.dumps({"ids": it}) + "\n" for it in ([5], [6, 7, 8], [9, 9])))
    return path


def first_batch(source, transform, **options):
    options = dict(batch_size=3, workers=0) | options
    batch = next(iter(ringfeed.Loader(source, transform=transform, **options)))
    return {name: it.tolist() for name, it in batch.items() if name != "__index__"}


@both_feeds
def test_images_come_at_their_own_size(photos, workers):
    folder, images = photos
    options = dict(batch_size=3, image="decode", workers=workers)
    loader = ringfeed.Loader(folder, transform=dict, **options)
    batches = list(loader)
    assert batches[0].keys() == {"image", "label", "__index__"}
    assert [it.tolist() for batch in batches for it in batch["image"]] == [
        it.tolist() for it in images
    ]
    cropped = ringfeed.Loader(folder, transform=lambda it: it["image"][:, :2, :4], **options)
    assert np.array_equal(np.concatenate(list(cropped)), [it[:, :2, :4] for it in images])
    with pytest.raises(ValueError, match="one size"):
        list(ringfeed.Loader(loader.dataset, 3))


def test_images_of_their_own_size_follow_the_ops_and_may_be_skipped(photos):
    folder, images = photos
    (folder / "cat/1.ppm").write_bytes(b"P6 8 3 255\n")
    options = dict(image="hwc, normalize", on_error="skip", fields="image,__path__")
    (samples,) = ringfeed.Loader(folder, 6, collate_fn=list, **options)
    assert [it["__substitute__"] for it in samples] == [0, 1, 0, 0, 0, 0]
    for sample in samples:
        assert sample["__path__"] == str(folder / f"cat/{sample['__index__']}.ppm")
        assert np.allclose(sample["image"] * 255, images[sample["__index__"]].transpose(1, 2, 0))


@both_feeds
@pytest.mark.parametrize("how", ["output", "device", "dataset"])
def test_samples_are_tensors_when_the_output_is_torch(photos, tmp_path, workers, how):
    torch = pytest.importorskip("torch")
    (tmp_path / "ids.jsonl").write_text("".join(f'{{"ids": {[1] * i}}}\n' for i in range(6)))
    source = {"photo": photos[0], "ids": tmp_path / "ids.jsonl"}
    options = {"output": {"output": "torch"}, "device": {"device": "cpu"}}.get(how, {})
    if how == "dataset":
        source = ringfeed.Dataset(source, output="torch")

    def transform(sample):
        return {name: type(it) is torch.Tensor for name, it in sample.items()}

    options |= dict(image="decode", workers=workers)
    assert first_batch(source, transform, **options) == {
        name: [True] * 3 for name in ("photo.image", "photo.label", "ids")
    }


@both_feeds
def test_tensor_subclasses(pictures, workers):
    torch = pytest.importorskip("torch")

    class Tag(torch.Tensor):
        pass

    def transform(sample):
        image, label = sample["image"].as_subclass(Tag), int(sample["label"])
        noted = image[0, 0].as_subclass(Tag)
        noted.canvas = label
        return image, image if label else sample["image"], image[: label + 1], noted

    options = dict(output="torch", workers=workers, indices=[0, 1, 2])
    ((alike, mixed, ragged, noted),) = ringfeed.Loader(pictures, 3, transform=transform, **options)
    for stacked in alike, mixed:
        assert (type(stacked), stacked.shape) == (torch.Tensor, (3, 128, 128, 3))
        assert stacked[:, 9, 9, 0].tolist() == [0, 1, 2]
    assert [(type(it), len(it), int(it.max())) for it in ragged] == [
        (Tag, i + 1, i) for i in range(3)
    ]
    assert [(type(it), it.canvas) for it in noted] == [(Tag, i) for i in range(3)]
    assert _serialized.SerializedBatch(torch.zeros(1 << 20)[:4].as_subclass(Tag)).size < 1000


@both_feeds
def test_results_are_padded_and_samples_are_not(tokens, workers):
    def transform(sample):
        return {"ids": [*sample["ids"], 1], "hot": np.eye(3)[0], "none": []}

    assert first_batch(tokens, transform, pad=-1, pad_multiple=3, workers=workers) == {
        "ids": [[5, 1, -1, -1, -1, -1], [6, 7, 8, 1, -1, -1], [9, 9, 1, -1, -1, -1]],
        "ids.length": [2, 4, 3],
        "hot": [[1, 0, 0]] * 3,
        "hot.length": [3] * 3,
        "none": [[]] * 3,
        "none.length": [0] * 3,
    }


@pytest.mark.parametrize(
    "options", [dict(pad=7), dict(pad={"IDS": 3}, pad_multiple=4), dict(pad=0, max_tokens=64)]
)
@pytest.mark.parametrize("batch_size", [1, 3])
def test_padding_is_the_librarys(tokens, options, batch_size):
    options = dict(options, batch_size=batch_size)
    assert first_batch(tokens, dict, **options) == first_batch(tokens, None, **options)


def test_padding_for_a_language_model(tokens):
    def transform(sample):
        ids = sample["ids"].astype(np.uint16)
        return {"input_ids": ids, "labels": ids, "loss_mask": [1] * len(ids)}

    for pad in 50, {"input_ids": 50}:
        batch = next(iter(ringfeed.Loader(tokens, 2, transform=transform, pad=pad, workers=0)))
        assert batch["input_ids"].tolist() == [[5, 50, 50], [6, 7, 8]]
        assert batch["labels"].tolist() == [[5, -100, -100], [6, 7, 8]]
        assert batch["attention_mask"].tolist() == [[1, 0, 0], [1, 1, 1]]
        assert batch["loss_mask"].tolist() == [[1, 0, 0], [1, 1, 1]]
        assert {it.dtype for it in batch.values()} == {np.dtype(np.int64)}
    assert first_batch(tokens, transform, pad="0,labels:-1")["labels"][0] == [5, -1, -1]
    filled = first_batch(tokens, transform, pad=0, last_batch="pad", batch_size=4)
    assert filled["labels"][2:] == [[9, 9, -100], [-100] * 3]
    with pytest.raises(ValueError, match="return_tensors"):
        first_batch(tokens, lambda it: {"input_ids": it["ids"][None]}, pad=0)
    classify = lambda it: {"input_ids": it["ids"], "labels": 1}  # noqa: E731
    filled = first_batch(tokens, classify, pad=0, last_batch="pad", batch_size=4)
    assert filled["labels"] == [1, 1, 1, -100]


def test_padding_tensors_in_tuples_and_for_collate_fn(tokens):
    torch = pytest.importorskip("torch")

    def transform(sample):
        return sample["ids"].tolist(), {"frames": sample["ids"][:, None].expand(-1, 2).bfloat16()}

    options = dict(transform=transform, pad=0, output="torch", workers=0)
    for collate_fn in None, torch.utils.data.default_collate:
        ((ids, rest),) = ringfeed.Loader(tokens, 3, collate_fn=collate_fn, **options)
        assert ids.tolist() == [[5, 0, 0], [6, 7, 8], [9, 9, 0]]
        assert torch.equal(rest["frames"], ids[..., None].expand(-1, -1, 2).bfloat16())
        assert (rest["frames"].dtype, rest["frames.length"].tolist()) == (torch.bfloat16, [1, 3, 2])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (dict(pad={"id": 0}), "pad names id"),
        (dict(pad=0.5), "int64 cannot hold 0.5"),
        (dict(pad="longest"), "pad takes numbers"),
        (dict(pad=0, pad_multiple=0), "pad_multiple must be"),
        (dict(pad_multiple=8), "pad isn't"),
    ],
)
def test_mistakes_in_padding_are_explained(tokens, options, words):
    with pytest.raises(ValueError, match=words):
        first_batch(tokens, dict, **options)


def test_fields_with_no_rows_are_not_split():
    whole = {"ends": np.arange(4), "longest": 7, "cache": np.bool_(False)}
    assert _transform._split({"__index__": np.arange(2), **whole}, False) == [
        {"__index__": 0},
        {"__index__": 1},
    ]


@pytest.mark.parametrize(("size", "prefetch"), [(1, 16), (6 << 20, 3)])
def test_prefetch_goes_by_the_size_of_the_results(numbers, size, prefetch):
    options = dict(transform=lambda _: np.zeros(size, np.uint8), workers=1, indices=range(20))
    with ringfeed.Loader(numbers, **options) as loader:
        seen = [loader.stats() for _ in map(len, loader)]
    assert {it["prefetch"] for it in seen} == {prefetch}
    assert max(it["memory_used"] for it in seen) <= (prefetch * 3 // 2 + 2) * (size * 1.25 + 2**17)


def test_prefetch_goes_by_the_size_of_decoded_images(tmp_path):
    """Each is a few runs in its file, and 5 MB when decoded."""
    (tmp_path / "d").mkdir()
    runs = (b"\xff\x00" * 5 + b"\x00\x00") * 1275 + b"\x00\x01"
    header = np.array([40, 1275, 1275, 1 | 8 << 16, 1, len(runs), 0, 0, 1, 0, 0], "<u4").tobytes()
    start = b"BM" + np.array([58 + len(runs), 0, 58], "<u4").tobytes()
    (tmp_path / "d/0.bmp").write_bytes(start + header + runs)
    with ringfeed.Loader(tmp_path / "d", image="decode", workers=1) as loader:
        assert next(iter(loader))["image"].shape == (1, 3, 1275, 1275)
        assert loader.stats()["prefetch"] == 3
