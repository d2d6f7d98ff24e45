"""Hugging Face's layouts and objects, splits, and tables that name files."""

import io
import json
import pickle

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ringfeed
from PIL import Image

NAMES = ["dog", "cat", "ant"]


def png(level):
    buffer = io.BytesIO()
    Image.new("RGB", (4, 4), (level,) * 3).save(buffer, "png")
    return buffer.getvalue()


def photos(ids):
    """Image i is all i, and has the label i % 3."""
    features = {
        "image": datasets.Image(),
        "label": datasets.ClassLabel(names=NAMES),
        "id": datasets.Value("int32"),
    }
    rows = [{"image": {"bytes": png(it), "path": None}, "label": it % 3, "id": it} for it in ids]
    return datasets.Dataset.from_list(rows, datasets.Features(features))


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def put_table(path, **columns):
    pq.write_table(pa.table(columns), put(path, ""))


def column(source, name, **options):
    with ringfeed.Loader(source, 1000, **{"workers": 1} | options) as loader:
        (batch,) = loader
    return np.asarray(batch[name]).tolist()


def levels(source, **options):
    return [it[0][0][0] for it in column(source, "image", image="center_crop(2)", **options)]


@pytest.fixture
def saved(tmp_path):
    both = datasets.DatasetDict(train=photos(range(30)), test=photos(range(30, 36)))
    both.save_to_disk(tmp_path / "saved", num_shards={"train": 3, "test": 1})
    return tmp_path / "saved"


def test_a_hub_folder(tmp_path):
    for name in "README.md", ".gitattributes", "dataset_infos.json", "load.py", "figs/1.png":
        put(tmp_path / name, png(0))
    for name, ids in ("train-00000-of-00002", [0, 1]), ("train-00001-of-00002", [2]):
        photos(ids).to_parquet(put(tmp_path / "data" / f"{name}.parquet", ""))
    assert levels(tmp_path) == levels(tmp_path, split="train") == [0, 1, 2]
    photos([7]).to_parquet(tmp_path / "data/validation-00000-of-00001-3fa9.parquet")
    with pytest.raises(ValueError, match=r"several splits \(train, validation\); set split"):
        ringfeed.Loader(tmp_path)
    with pytest.raises(ValueError, match="no split named test, only train, validation"):
        ringfeed.Loader(tmp_path, split="test")
    assert levels(tmp_path, split="val", workers=1) == [7]
    dataset = ringfeed.Dataset(tmp_path, split="train")
    assert dataset.classes == NAMES and dataset.targets.tolist() == [0, 1, 2]
    assert list(dataset[1]) == ["image", "label", "id", "__index__"]
    assert bytes(dataset[1]["image"]) == png(1)


@pytest.mark.parametrize(
    "names",
    [
        ("train.parquet", "test.parquet"),
        ("default/train/0000.parquet", "default/test/0000.parquet"),
        ("plain_text/train-00000-of-00001.parquet", "plain_text/test-00000-of-00001.parquet"),
        ("imdb-train.jsonl", "imdb-test.jsonl"),
        ("data/train_0.jsonl", "data/test_0.jsonl"),
        ("train/a.jsonl", "test/a.jsonl"),
        ("pre-training-train.parquet", "pre-training-test.parquet"),
        ("my_eval-train.parquet", "my_eval-test.parquet"),
        ("trainset.parquet", "myTest.parquet"),
    ],
)
def test_splits_are_never_merged(tmp_path, names):
    put(tmp_path / "README.md", "")
    for number, name in enumerate(names):
        if name.endswith(".jsonl"):
            put(tmp_path / name, json.dumps({"n": number}) + "\n")
        else:
            put_table(tmp_path / name, n=[number])
    assert [column(tmp_path, "n", split=it) for it in ("train", "test")] == [[0], [1]]
    with pytest.raises(ValueError, match="several splits"):
        ringfeed.Loader(tmp_path)
    with pytest.raises(ValueError, match="no split named dev"):
        ringfeed.Loader(tmp_path, split="dev")
    with pytest.raises(ValueError, match="split picks from a folder"):
        ringfeed.Loader(tmp_path / names[0], split="test")


def test_splits_of_any_name_and_several_subsets(tmp_path):
    for number, name in enumerate(["en/train_sft", "en/train_gen", "de/train"]):
        put_table(tmp_path / f"{name}-00000-of-00001.parquet", n=[number])
    assert column(tmp_path / "en", "n", split="train_gen") == [1]
    for source, split in ("en", None), ("en", "train"), ("", None), ("", "train"), ("de", "test"):
        with pytest.raises((ValueError, FileNotFoundError), match="split|subfolders"):
            ringfeed.Loader(tmp_path / source, split=split)


def test_a_splits_own_spelling_goes_first(tmp_path):
    names = ["dev", "validation", "test_matched", "test_mismatched"]
    for number, name in enumerate(names):
        put_table(tmp_path / f"{name}.parquet", n=[number])
    assert [column(tmp_path, "n", split=it) for it in names] == [[0], [1], [2], [3]]


def test_a_folder_of_one_split_is_not_another(saved, tmp_path):
    put_table(tmp_path / "test/data/a.parquet", n=[1])
    for name in "train_1.png", "test_1.png":
        put(tmp_path / "flat" / name, png(0))
    for folder in saved / "test", tmp_path / "test", tmp_path / "flat":
        with pytest.raises(ValueError, match="no split named train|doesn't pick among images"):
            ringfeed.Loader(folder, split="train")


@pytest.mark.parametrize(
    "numbers",
    [
        ["0-of-00003", "2-of-00003"],
        ["0-of-00002"],
        ["0-of-00001", "0-of-00001 (1)"],
        ["0-of-00001", "0-of-00002", "1-of-00002"],
    ],
)
def test_a_missing_or_extra_shard_is_refused(tmp_path, numbers):
    for it in numbers:
        put_table(tmp_path / f"train-0000{it}.parquet", n=[1])
    with pytest.raises(FileNotFoundError, match="one is missing, or is there twice"):
        ringfeed.Loader(tmp_path)
    assert len(column(tmp_path / "*", "n")) == len(numbers)


def test_prepare_takes_a_datasets_own_rows(saved, tmp_path):
    def ids(rows):
        return [{"id": it["id"]} for it in rows]

    dataset = datasets.load_from_disk(saved)["test"].map(lambda row: {"id": -row["id"]})
    assert column(ringfeed.prepare(ids, saved / "test", tmp_path / "a"), "id") == [*range(30, 36)]
    assert column(ringfeed.prepare(ids, dataset.select([2, 0]), tmp_path / "b"), "id") == [-32, -30]


def test_prepare_takes_one_split(tmp_path):
    for number, name in enumerate(["train", "test"]):
        put_table(tmp_path / f"hub/data/{name}-00000-of-00001.parquet", n=[number])
    with pytest.raises(ValueError, match="several splits"):
        ringfeed.prepare(list, tmp_path / "hub", tmp_path / "out")
    prepared = ringfeed.prepare(list, tmp_path / "hub", tmp_path / "out", split="test")
    assert column(prepared, "n") == [1]


def test_save_to_disk(saved):
    datasets.load_from_disk(saved)["train"].map(lambda row: {"id": -1})
    assert list((saved / "train").glob("cache-*.arrow"))
    assert levels(saved, split="train") == column(saved / "train", "id") == list(range(30))
    assert column(saved, "id", split="test") == list(range(30, 36))
    with pytest.raises(ValueError, match=r"several splits \(test, train\)"):
        ringfeed.Loader(saved)


def test_class_labels_must_agree(tmp_path):
    photos([0]).to_parquet(tmp_path / "0.parquet")
    other = photos([1]).cast_column("label", datasets.ClassLabel(names=NAMES[::-1]))
    other.to_parquet(tmp_path / "1.parquet")
    with pytest.raises(ValueError, match="its label has other classes"):
        ringfeed.Loader(tmp_path)


def test_classes_within_lists(tmp_path):
    tags = datasets.List({"tag": datasets.ClassLabel(names=NAMES)})
    rows = datasets.Dataset.from_dict({"words": [[{"tag": 2}]]}, datasets.Features(words=tags))
    rows.to_parquet(tmp_path / "a.parquet")
    assert ringfeed.Dataset(tmp_path).classes == NAMES


@pytest.mark.parametrize(
    "change",
    [
        lambda it: it,
        lambda it: it.select(range(7, 23)).select(range(2, 9)),
        lambda it: it.select([9, 2, 9]),
        lambda it: it.filter(lambda row: row % 4 == 1, input_columns="id"),
        lambda it: it.select(range(5, 25)).shuffle(seed=1),
        lambda it: it.train_test_split(0.3, seed=1)["test"],
        lambda it: it.shard(4, 1),
        lambda it: it.sort("label").remove_columns("label"),
        lambda it: it.map(lambda row: {"extra": 1}, input_columns="id"),
        lambda it: datasets.concatenate_datasets([it.select(range(25, 30)), it]),
        lambda it: it.cast_column("image", datasets.Image(decode=False)),
        lambda it: it.with_format("numpy", columns=["image", "id"]),
    ],
)
def test_a_dataset_gives_its_own_rows(saved, change):
    dataset = change(datasets.load_from_disk(saved)["train"])
    assert levels(dataset) == column(dataset, "id") == list(dataset.with_format(None)["id"])
    ours = pickle.loads(pickle.dumps(ringfeed.Dataset(dataset)))
    assert ours[0].keys() == {*dataset[0], "__index__"}


def test_a_dataset_dict_and_indices(saved):
    both = datasets.load_from_disk(saved)
    assert column(both, "id", split="test", indices=[2, 0]) == [32, 30]
    assert column(both["train"].select([5, 3, 8]), "id", indices=[2, 0], fields="id") == [8, 5]
    with pytest.raises(ValueError, match="set split to one of"):
        ringfeed.Loader(both)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda it: photos([1]), "in memory"),
        (lambda it: it.rename_column("id", "n"), "don't show its rename"),
        (lambda it: it.with_transform(dict), "has a transform"),
        (lambda it: it.add_column("n", range(30)), "in different tables"),
        (lambda it: datasets.concatenate_datasets([it, it.remove_columns("id")]), "different"),
        (lambda it: it.to_iterable_dataset(), "streaming"),
    ],
)
def test_what_the_files_do_not_show_is_refused(saved, change, message):
    with pytest.raises(TypeError, match=message):
        ringfeed.Loader(change(datasets.load_from_disk(saved)["train"]))


def test_a_dataset_is_weighted_and_packed_in_its_own_order(tmp_path):
    rows = {"input_ids": [[1], [2, 2], [3]], "t": ["a", None, "c"], "unwanted": [0] * 3}
    datasets.Dataset.from_dict(rows).save_to_disk(tmp_path / "rows")
    dataset = (
        datasets.load_from_disk(tmp_path / "rows").select([2, 1, 0]).remove_columns("unwanted")
    )
    assert column(dataset, "t.null") == [False, True, False]
    assert set(column(dataset, "t", shuffle=True, sample_weights=[1, 0, 0])) == {"c"}
    (row,) = column(dataset, "input_ids", packing=True, seq_len=4, fields="input_ids")
    assert sorted(row) == [1, 2, 2, 3]


def test_images_that_are_only_paths(tmp_path):
    paths = [str(put(tmp_path / f"{it}.png", png(it))) for it in (4, 9)]
    table = datasets.Dataset.from_dict({"image": paths}).cast_column("image", datasets.Image()).data
    with pa.ipc.new_stream(tmp_path / "a.arrow", table.schema) as writer:
        writer.write(table.table)
    assert levels(datasets.Dataset.from_file(str(tmp_path / "a.arrow"))) == [4, 9]
    with pytest.raises(ValueError, match=r"set files=image=\{image.path\}"):
        ringfeed.Loader(tmp_path / "a.arrow")
    assert levels(tmp_path / "a.arrow", files="image={image.path}") == [4, 9]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_an_image_folder_with_metadata(tmp_path, kind):
    for split, ids in ("train", [3, 1, 2]), ("test", [5]):
        rows = [{"file_name": f"{it}.png", "label": NAMES[it % 3], "text": "a, b"} for it in ids]
        for it in ids:
            put(tmp_path / split / f"{it}.png", png(it))
        write = {"csv": "to_csv", "jsonl": "to_json", "parquet": "to_parquet"}[kind]
        getattr(datasets.Dataset.from_list(rows), write)(tmp_path / split / f"metadata.{kind}")
    assert levels(tmp_path / "train", workers=1) == [3, 1, 2]
    assert column(tmp_path, "label", split="train") == [2, 1, 0]
    assert column(tmp_path, "text", split="test") == ["a, b"]
    assert ringfeed.Dataset(tmp_path, split="test").classes == sorted(NAMES)
    with pytest.raises(ValueError, match="split"):
        ringfeed.Loader(tmp_path)


def test_one_table_for_several_splits_is_refused(tmp_path):
    for name in "train/1.png", "test/2.png":
        put(tmp_path / name, png(0))
    put(tmp_path / "metadata.csv", "file_name,text\ntrain/1.png,a\ntest/2.png,b\n")
    for split in None, "train":
        with pytest.raises(ValueError, match="is for several splits"):
            ringfeed.Loader(tmp_path, split=split)


def test_metadata_may_name_other_files(tmp_path):
    put(tmp_path / "a.wav", "RIFF")
    put(tmp_path / "metadata.csv", "file_name,target\na.wav,hello\n")
    sample = ringfeed.Dataset(tmp_path, files="audio={file_name}")[0]
    assert (bytes(sample["audio"]), sample["target"]) == (b"RIFF", "hello")


def test_a_class_may_be_trains(tmp_path):
    for name in "bus", "car", "train":
        put(tmp_path / name / "1.png", png(0))
    assert column(tmp_path, "label", split="train") == [0, 1, 2]


def test_a_split_of_class_folders(tmp_path):
    for name in "train/ant/1", "train/cat/2", "val/cat/3":
        put(tmp_path / f"{name}.png", png(int(name[-1])))
    assert column(tmp_path, "label", split="validation") == [1]


@pytest.fixture
def kaggle(tmp_path):
    for it in range(4):
        put(tmp_path / f"images/00{it}.png", png(it))
    return tmp_path / "train.csv"


@pytest.mark.parametrize(
    ("cells", "labels", "classes"),
    [
        (["7", "0", "7"], np.array([7, 0, 7]), None),
        (["0.5", "1", "2"], np.array([0.5, 1, 2], np.float32), None),
        (["dog", "cat", "dog"], np.array([1, 0, 1]), ["cat", "dog"]),
    ],
)
def test_a_tables_labels_are_ready_for_a_loss(kaggle, cells, labels, classes):
    rows = (
        f"{name}.png,{cell}\r\n" for name, cell in zip(("002", "000", "003"), cells, strict=True)
    )
    put(kaggle, "\ufeffimage_id,Label\r\n" + "".join(rows))
    options = {"files": "image=images/{image_id}", "image": "center_crop(2)"}
    with ringfeed.Loader(kaggle, 3, transform=dict, **options) as loader:
        (batch,) = loader
        assert loader.classes == classes
    assert batch["image"][:, 0, 0, 0].tolist() == [2, 0, 3]
    np.testing.assert_array_equal(batch["Label"], labels, strict=True)


def test_several_files_and_a_label_of_another_name(kaggle):
    put(kaggle, "id,other,breed\n1,2,pug\n3,0,lab\n")
    files = {"image": "images/{id:03}.png", "other": "images/00{other}.png"}
    dataset = ringfeed.Dataset(kaggle, files=files, label_field="breed")
    assert (bytes(dataset[0]["image"]), bytes(dataset[0]["other"])) == (png(1), png(2))
    assert (dataset[0]["breed"], dataset[0]["id"], dataset.classes) == (1, "1", ["lab", "pug"])
    assert ringfeed.Dataset(kaggle, files=files)[0]["breed"] == "pug"
    path = column(kaggle, "__path__", files=files, fields="__path__")[1]
    assert path == str(kaggle.parent / "images/003.png")


def test_a_held_out_table_is_numbered_as_the_training_one(kaggle):
    put(kaggle, "id,label\n000,ant\n001,cat\n002,dog\n")
    val = put(kaggle.with_name("val.csv"), "id,label\n003,dog\n")
    assert column(val, "label", files="image=images/{id}.png") == [2]
    assert column(val, "label", files="image=images/{id}.png", classes="dog,cat") == [0]
    assert column(val, "label", files="image={id}.png", root=val.parent / "images") == [2]


@pytest.mark.parametrize(
    ("rows", "files", "message"),
    [
        ("001,1\n009,1\n", "image=images/{id}.png", "record 1, images/009.png: No such file"),
        ("001,1\n,1\n", "image=images/{id}.png", "record 1 has no id"),
        ("001,1\n002,\n", "image=images/{id}.png", "record 1 has no label"),
        ('001,"0,5"\n', "image=images/{id}.png", "could be one number or two"),
        ("001,1\n002,2\n003,x\n", "image=images/{id}.png", "'x', isn't a number"),
        ("001,1\n", "image=images/{name}.png", "it has no column named name"),
        ("001,1\n", "images/{id}.png", "files must be like"),
        ("001,1\n", "image=images/{id", "files must be like"),
    ],
)
def test_a_bad_row_or_template_is_named(kaggle, rows, files, message):
    with pytest.raises(Exception, match=message):
        ringfeed.Loader(put(kaggle, "id,label\n" + rows), files=files)


@pytest.mark.parametrize("form", ["{}-0000{}-of-00002.parquet", "{}/000{}.parquet"])
def test_held_out_shards_are_numbered_as_the_training_ones(kaggle, form):
    for split, labels in ("train", ["cat", "ant"]), ("test", ["cat", "cat"]):
        for number, label in enumerate(labels):
            put_table(kaggle.parent / "t" / form.format(split, number), id=[1], label=[label])
    options = {"files": "image=images/{id:03}.png", "root": kaggle.parent}
    assert column(kaggle.parent / "t", "label", split="test", **options) == [1, 1]


def test_labels_that_differ_only_in_case_need_classes(kaggle):
    put(kaggle, "id,label\n001,dog\n002,cat\n003,Dog\n")
    files = "image=images/{id}.png"
    with pytest.raises(ValueError, match=r"[Dd]og and [Dd]og differ only in case"):
        ringfeed.Loader(kaggle, files=files)
    assert column(kaggle, "label", files=files, classes=["Dog", "cat", "dog"]) == [2, 1, 0]


def test_a_decimal_comma_in_a_label(kaggle):
    put(kaggle, "id;label\n001;0,5\n002;2\n")
    assert column(kaggle, "label", files="image=images/{id}.png", decimal="comma") == [0.5, 2]


def test_a_state_is_for_the_same_files(kaggle):
    put(kaggle, "id,label\n001,1\n002,0\n")
    put(kaggle.parent / "others/001.png", png(9))
    put(kaggle.parent / "others/002.png", png(8))
    with ringfeed.Loader(kaggle, files="image=images/{id}.png") as loader:
        state = loader.state_dict()
    with pytest.raises(ValueError, match="others/001.png"):
        ringfeed.Loader(kaggle, files="image=others/{id}.png", state=state)


def test_a_missing_file_can_be_skipped(kaggle):
    put(kaggle, 'id,label\n001,1\n009,2\n002,\n,""x\n')
    assert levels(kaggle, files="image=images/{id}.png", on_error="skip") == [1] * 4
