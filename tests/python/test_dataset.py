import concurrent.futures
import copy
import pickle
import subprocess

import numpy as np
import pytest
import ringfeed
from trainers import COMMAND, indices, run


def labels(dataset):
    return [int(sample["label"]) for sample in dataset]


@pytest.fixture
def folder(tmp_path):
    for shade, name in enumerate(["cat/a", "cat/b", "dog/a"]):
        path = tmp_path / "pets" / f"{name}.ppm"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"P6 8 8 255\n" + bytes([shade]) * 192)
    return tmp_path / "pets"


def test_a_sample_is_a_dict(numbers):
    dataset = ringfeed.Dataset(numbers)
    assert (len(dataset), dataset.fields, dataset.classes) == (100, ["x", "label"], None)
    assert dataset[7].keys() == {"x", "label", "__index__"}
    assert dataset[np.int32(7)]["x"].tolist() == [28, 29, 30, 31]
    assert dataset[-1]["label"] == 99
    assert labels(dataset) == list(range(100))


@pytest.mark.parametrize(
    ("index", "error"), [(100, IndexError), (-101, IndexError), (1.0, TypeError), ("x", TypeError)]
)
def test_bad_index(numbers, index, error):
    with pytest.raises(error):
        ringfeed.Dataset(numbers)[index]


def test_text_and_options(sentences):
    sample = ringfeed.Dataset(sentences, dtype={"id": np.float32})[1]
    assert (sample["text"], sample["id"], sample["id"].dtype) == ("word1 word1", 1, np.float32)
    assert ringfeed.Dataset(sentences, fields=["id"]).fields == ["id"]


def test_classes_and_image_ops(folder):
    dataset = ringfeed.Dataset(folder)
    assert (dataset.classes, labels(dataset)) == (["cat", "dog"], [0, 0, 1])
    assert bytes(dataset[2]["image"]) == (folder / "dog/a.ppm").read_bytes()
    with ringfeed.Loader(folder, image="resize(4), center_crop(4)", batch_size=3) as loader:
        assert loader.classes == ["cat", "dog"]
        assert np.array_equal(next(iter(loader))["image"][2], loader.dataset[2]["image"])
        assert loader.dataset[2]["image"].size == 48


def test_torch_output(pictures):
    torch = pytest.importorskip("torch")
    sample = ringfeed.Dataset(pictures, output="torch")[3]
    assert torch.equal(sample["image"], torch.full((128, 128, 3), 3, dtype=torch.uint8))


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ([5, 3, -1, 3], [5, 3, 99, 3]),
        (np.array([2, 1], np.uint8), [2, 1]),
        (range(0, 100, 40), [0, 40, 80]),
        (slice(-2, None), [98, 99]),
        ("0:3,50", [0, 1, 2, 50]),
        ([], []),
    ],
)
def test_subset(numbers, chosen, expected):
    assert labels(ringfeed.Dataset(numbers).subset(chosen)) == expected
    assert labels(ringfeed.Dataset(numbers, indices=chosen)) == expected


def test_subset_of_a_subset_keeps_the_index(numbers):
    part = ringfeed.Dataset(numbers).subset(range(50, 60)).subset([9, 0])
    assert [sample["__index__"] for sample in part] == [59, 50]
    with pytest.raises(IndexError, match="no sample 2 in a dataset of 2"):
        part.subset([2])
    with pytest.raises(TypeError, match="integers"):
        part.subset([True, False])


@pytest.mark.parametrize(
    ("chosen", "expected"), [(None, [9, 7, 5]), ([2, 0], [5, 9]), ("1:3", [7, 5])]
)
def test_loader_over_a_subset(numbers, chosen, expected):
    part = ringfeed.Dataset(numbers, fields="label").subset([9, 7, 5])
    with ringfeed.Loader(part, batch_size=2, indices=chosen) as loader:
        assert indices(loader) == labels(loader.dataset) == expected
        assert loader.dataset.fields == ["label"]


def test_relative_paths_outlast_chdir(numbers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chosen.txt").write_text("4\n2\n")
    with ringfeed.Loader({"label": "label.npy"}, indices="chosen.txt") as loader:
        monkeypatch.chdir("/")
        assert labels(pickle.loads(pickle.dumps(loader.dataset))) == [4, 2]


def test_unpickling_notices_a_change(numbers):
    pickled = pickle.dumps(ringfeed.Dataset(numbers))
    np.save(numbers["label"], np.arange(100)[::-1])
    with pytest.raises(ringfeed.DataChangedError):
        pickle.loads(pickled)


def test_closing_spares_samples_and_subsets(pictures):
    with ringfeed.Dataset(pictures) as dataset:
        sample, part, twin = dataset[5], dataset.subset([6]), copy.deepcopy(dataset)
    with pytest.raises(ValueError, match="closed"):
        dataset[0]
    assert (sample["image"] == 5).all()
    assert (labels(part), twin[1]["label"]) == ([6], 1)


def test_threads_share_one(numbers):
    dataset = ringfeed.Dataset(numbers)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(labels, [dataset] * 8)) == [list(range(100))] * 8


def test_use_after_fork(numbers, tmp_path):
    script = """
        dataset = ringfeed.Dataset(source)
        dataset[0]
        if not os.fork():
            os._exit(int(dataset[42]["label"]))
        print(os.waitstatus_to_exitcode(os.wait()[1]), dataset[1]["label"])
    """
    assert run(tmp_path, numbers, script) == "42 1\n"


def test_paths(folder, sentences):
    names = [str(folder / f"{name}.ppm") for name in ("cat/a", "cat/b", "dog/a")]
    assert [it["__path__"] for it in ringfeed.Dataset(folder, fields="__path__")] == names
    for transform in None, lambda it: {"label": it["label"]}:
        options = dict(fields=["__path__", "label"], as_tuple=True, transform=transform)
        ((paths, labels),) = ringfeed.Loader(folder, 3, **options)
        assert (paths, labels.tolist()) == (names, [0, 0, 1])
    assert ringfeed.Dataset(sentences, fields="__path__")[9]["__path__"] == str(sentences)


def test_the_datas_own_paths_are_kept(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"__path__": "mine", "ids": [1]}\n')
    assert ringfeed.Dataset(path, fields="__path__")[0]["__path__"] == "mine"
    path.write_text('{"ids": [1, 2]}\n')
    with pytest.raises(ValueError, match="packing.*__path__"):
        ringfeed.Loader(path, fields="ids,__path__", packing=True, seq_len=4)


@pytest.mark.parametrize("packed", [None, "pets.tar", "pets.rec"])
def test_targets_need_no_decoding(folder, tmp_path, packed):
    (folder / "cat/b.ppm").write_bytes(b"P6 8 8 255\n")
    if packed:
        subprocess.run([COMMAND, "pack", folder, tmp_path / packed], check=True)
    dataset = ringfeed.Dataset(tmp_path / packed if packed else folder, image="center_crop(4)")
    assert dataset.targets.tolist() == [0, 0, 1]
    assert dataset.subset([2, 0, 2]).targets.tolist() == [1, 0, 1]
    assert dataset.subset([]).targets.tolist() == []
    with pytest.raises(ValueError, match="read-only"):
        dataset.targets[0] = 1


def test_targets_follow_the_options(folder, numbers, sentences, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert ringfeed.Dataset(folder, classes=["dog", "cat"]).targets.tolist() == [1, 1, 0]
    targets = ringfeed.Dataset(numbers, dtype={"label": np.float32}, shuffle=True).targets
    assert (targets.tolist(), targets.dtype) == (list(range(100)), np.float32)
    assert not hasattr(ringfeed.Dataset(sentences), "targets")
    (path := tmp_path / "a.jsonl").write_text('{"label": 4}\n{"label": 300}\n{"label": 6}\n')
    damaged = ringfeed.Dataset(path, dtype="uint8", on_error="skip")
    assert damaged.targets.tolist() == [4, -1, 6]


@pytest.mark.parametrize(
    ("lengths", "sizes"),
    [
        ([0.8, 0.2], [80, 20]),
        ([1 / 3] * 3, [34, 33, 33]),
        ([0.0, 0.995, 0.005], [0, 100, 0]),
        ((1, 99), [1, 99]),
        ([1], [100]),
    ],
)
def test_a_split_has_each_sample_once(numbers, lengths, sizes):
    parts = ringfeed.Dataset(numbers).split(lengths)
    assert list(map(len, parts)) == sizes
    assert sorted(sum(map(labels, parts), [])) == list(range(100))
    assert [it.targets.tolist() for it in parts] == list(map(labels, parts))


def test_a_split_is_the_same_everywhere(numbers):
    """So it is worked out here with no NumPy."""

    def mixed(x):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    assert mixed(0x9E3779B97F4A7C15) == 0xE220A8397B1DCDAF  # SplitMix64's first from 0
    part = ringfeed.Dataset(numbers).subset(range(50, 100))
    for seed in 0, 1, 2**64 - 1:
        draws = [mixed((mixed(seed) + (i + 1) * 0x9E3779B97F4A7C15) % 2**64) for i in range(50)]
        order = [50 + i for i in sorted(range(50), key=draws.__getitem__)]
        assert list(map(labels, part.split([40, 10], seed))) == [order[:40], order[40:]]


@pytest.mark.parametrize("lengths", [0.8, [0.8, 0.1], [50, 49], [101, -1], [1.5, -0.5], []])
def test_bad_lengths(numbers, lengths):
    with pytest.raises((TypeError, ValueError), match="add up to|each part"):
        ringfeed.Dataset(numbers).split(lengths)


def test_parts_take_their_own_image_ops(folder):
    train, held_out = ringfeed.Dataset(folder, image="center_crop(6)").split([2, 1])
    (batch,) = ringfeed.Loader(train, 2, image="random_crop(4)")
    assert (batch["image"].shape, indices([batch])) == (
        (2, 3, 4, 4),
        [it["__index__"] for it in train],
    )
    (sample,) = ringfeed.Dataset(held_out, image="center_crop(2)")
    assert (sample["image"].shape, held_out[0]["image"].shape) == ((3, 2, 2), (3, 6, 6))
    assert sample["__index__"] == held_out[0]["__index__"]
