"""Every format and kind of source gives from SeaweedFS what it gives from a disk."""

import gzip
import json
import os
import pickle
import shutil
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ringfeed
from remote_runs import MIB, STORED, checksums, command, read_rows, texts
from trainers import run


def make_table(rows):
    rng = np.random.default_rng(0)
    return pa.table(
        {
            "id": np.arange(rows),
            "text": [f"row {it} " * (1 + it % 9) for it in range(rows)],
            "blob": [rng.bytes(100 + it % 900) for it in range(rows)],
            "input_ids": [rng.integers(999, size=1 + it % 30) for it in range(rows)],
        }
    )


@pytest.fixture(scope="module")
def formats(store, tmp_path_factory):
    folder = shutil.copytree(STORED, tmp_path_factory.mktemp("formats") / "all")
    rows = (folder / "rows.jsonl").read_bytes()
    (folder / "packed").mkdir()
    for number in range(3):
        (folder / f"packed/{number}.jsonl.gz").write_bytes(gzip.compress(rows * (1 + number)))
    (folder / "zstd.jsonl.zst").write_bytes(pa.compress(rows, "zstd", asbytes=True))
    (folder / "wide.csv").write_text("id,name\n1,Zoë\n2,日本\n", "utf-16")
    table = make_table(600)
    pq.write_table(table, folder / "table.parquet", row_group_size=50)
    pq.write_table(table, folder / "plain.parquet", compression="none", write_statistics=False)
    with pa.ipc.new_stream(str(folder / "table.arrow"), table.schema) as writer:
        writer.write_table(table, 64)
    np.save(folder / "labels.npy", np.arange(4))
    np.arange(3000, dtype=np.uint16).tofile(folder / "tokens.u16")
    (folder / "numbers-idx1-ubyte").write_bytes(b"\0\0\x08\x01\0\0\0\x03abc")
    return folder, store.upload(folder, "formats")


@pytest.mark.parametrize(
    "arguments",
    [
        *("@/photos.rec", "@/photos.tar", "@/examples.tfrecord", "@/array.npy", "@/prepared"),
        *("@/photos --fields image,label,__path__", "@/photos/", "@/listed.lst --root @"),
        *("@/rows.jsonl", "@/table.csv", "@/wide.csv", "@/lines.txt", "@/numbers-idx1-ubyte"),
        *("@/packed", "@/packed/{2,0}.jsonl.gz", "@/zstd.jsonl.zst", "@/*.jsonl", "@/*/*/1.ppm"),
        *("@/table.parquet", "@/plain.parquet", "@/table.arrow", "@/table.parquet --workers 0"),
        "@/table.parquet --fields text --indices 5:20,300",
        "@/table.parquet --fields input_ids --packing --seq-len 32",
        "@/table.parquet --fields input_ids --buckets 4 --pad 0",
        "@/corpus.bin --format megatron",
        "@/tokens.u16 --format tokens --token-dtype uint16 --seq-len 64",
        "@/photos.rec --image random_resized_crop(4),flip",
        "@/rows.jsonl @/more.jsonl --weights 1,2",
        "x=@/array.npy y=@/labels.npy",
    ],
)
def test_a_source_reads_as_it_does_from_a_disk(s3, formats, arguments):
    def dump(root):
        words = [it.replace("@", str(root)) for it in arguments.split()]
        said = command("dump", *words, "--batch-size", 2, "--shuffle-mode", "chunked")
        return said.replace(str(root), "@").splitlines()

    local, remote = map(dump, formats)
    assert remote == local != []


def test_a_list_on_a_disk_may_name_objects(s3, formats):
    folder, url = formats
    assert command("dump", folder / "listed.lst", "--root", url) == command(
        "dump", folder / "listed.lst"
    )


def test_a_public_bucket_needs_no_keys(s3, store, monkeypatch):
    store.put("open/a.txt", b"one\ntwo\n", "public")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert texts("s3://public/open") == texts(f"{s3.url}/public/open/a.txt") == ["one", "two"]
    with pytest.raises(PermissionError, match=r"s3://data/ready: HTTP 403.*no credentials were"):
        texts("s3://data/ready")


def test_odd_keys(s3, store):
    names = sorted(["a b+c", "100%25", "q?x=1&y#z", "日本", "<&>\"'", "{a,b}", "[x]*", "a;$(id)"])
    for name in names:
        store.put(f"odd key+/{name}.txt", f"{name}\n".encode())
    store.put("odd key+/empty.txt", b"")
    store.put("odd key+-not-within/a.txt", b"no\n")
    assert texts("s3://data/odd key+") == texts("s3://data/odd*+/*.txt") == names
    for name in names:
        assert texts(f"s3://data/odd key+/{name}.txt") == [name]


def test_a_listing_of_several_pages(s3, store, tmp_path):
    for number in range(1003):
        (tmp_path / f"{number:04}.txt").write_text(f"{number}\n")
    assert texts(store.upload(tmp_path, "pages", "*.txt")) == [str(it) for it in range(1003)]
    assert any("continuation-token" in it.query for it in s3.requests)


@pytest.mark.parametrize(
    "url", ["s3://data/nothing", "s3://data/nothing/", "s3://data/no*.tar", "s3://no-bucket/a.tar"]
)
def test_what_isnt_there_is_named(s3, url):
    with pytest.raises(FileNotFoundError) as caught:
        ringfeed.Loader(url)
    assert url.rstrip("/") in str(caught.value)


def test_a_scheme_that_isnt_known_is_no_path():
    with pytest.raises(ValueError, match="s3://"):
        ringfeed.Loader("abfs://container/data")


def test_formats_with_counts_or_an_index_open_with_no_pass(s3, store, shards, tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "photos/a").mkdir(parents=True)
    for number in range(400):
        (tmp_path / f"photos/a/{number}.ppm").write_bytes(b"P6 200 100 255\n" + rng.bytes(60_000))
    (tmp_path / "up").mkdir()
    command("pack", tmp_path / "photos", tmp_path / "up/a.rec")
    table = pa.table({"id": range(400), "blob": [rng.bytes(60_000) for _ in range(400)]})
    pq.write_table(table, tmp_path / "up/a.parquet", row_group_size=10)
    url = store.upload(tmp_path / "up", "counted")
    for source, samples in [(shards[1], 4096), (f"{url}/a.rec", 400), (f"{url}/a.parquet", 400)]:
        s3.forget()
        with ringfeed.Loader(source, shuffle=True) as loader:
            assert len(loader) == samples
        assert s3.bytes_fetched() < 3 * MIB, source


def test_a_scan_is_made_once_or_ahead_of_time(s3, store, tmp_path):
    rows = [json.dumps({"id": it, "text": "x" * 1000}) for it in range(20_000)]
    store.put("scanned/a.jsonl", "\n".join(rows).encode())
    command("index", "s3://data/scanned", "-o", tmp_path / "a.index")
    assert 19 * MIB < s3.bytes_fetched() < 21 * MIB
    store.put("scanned.index", (tmp_path / "a.index").read_bytes())
    for options in ({}, {"index": "s3://data/scanned.index", "cache_dir": tmp_path / "other"}):
        s3.forget()
        with ringfeed.Dataset("s3://data/scanned", **options) as dataset:
            assert (len(dataset), dataset[12_345]["id"]) == (20_000, 12_345)
        assert s3.bytes_fetched() < 2 * MIB


def test_an_index_from_a_disk_serves_the_uploaded_copy(s3, formats, tmp_path):
    folder, url = formats
    command("index", folder / "photos.tar", "-o", tmp_path / "a.index")
    indexed = command("dump", f"{url}/photos.tar", "--index", tmp_path / "a.index")
    assert indexed == command("dump", folder / "photos.tar")


def test_verify_reads_objects(s3, store, formats):
    folder, url = formats
    command("verify", f"{url}/examples.tfrecord")
    data = (folder / "examples.tfrecord").read_bytes()
    store.put("damaged.tfrecord", data[:-5] + b"?" + data[-4:])
    command("verify", "s3://data/damaged.tfrecord", status=1)


def checksum_of(sample):
    return {"sum": zlib.crc32(sample["data"])}


@pytest.mark.parametrize("workers", [0, 2])
def test_a_transform_gets_remote_samples(s3, shards, workers):
    options = {"indices": range(0, 4096, 7), "workers": workers}
    with ringfeed.Loader(shards[1], 32, shuffle=True, transform=checksum_of, **options) as loader:
        found = [pair for it in loader for pair in zip(it["__index__"], it["sum"], strict=True)]
    assert found == read_rows(shards[0], **options)


def test_a_dataset_outlives_a_fork_and_a_pickle(s3, shards, tmp_path):
    script = """
        remote, local = map(ringfeed.Dataset, source)
        def check(index):
            assert (remote[index]["data"] == local[index]["data"]).all()
        check(0)
        if not os.fork():
            check(1000)
            print("child")
            os._exit(0)
        os.wait()
        check(2000)
    """
    assert run(tmp_path, shards[::-1], script) == "child\n"
    copy = pickle.loads(pickle.dumps(ringfeed.Dataset(shards[1])))
    assert checksums(ringfeed.Loader(copy.subset([7, 3000]), 2)) == read_rows(
        shards[0], indices=[7, 3000], shuffle_mode="auto"
    )


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "photos"])
def test_prepare_sees_an_object_change(s3, store, tmp_path, out, name):
    def describe(rows):
        return [{"said": str(row)} for row in rows]

    (tmp_path / "up/photos/a").mkdir(parents=True)
    for word in ("old", "new"):
        (tmp_path / "up/a.jsonl").write_text(json.dumps({"text": word}))
        pq.write_table(pa.table({"text": [word]}), tmp_path / "up/a.parquet", compression="none")
        (tmp_path / "up/photos/a/0.ppm").write_text(f"P6 1 1 255\n{word}")
        url = store.upload(tmp_path / "up", "to-prepare")
        assert word in ringfeed.prepare(describe, f"{url}/{name}", out)[0]["said"]


@pytest.mark.skipif(not os.environ.get("CORPUS"), reason="no CORPUS folder was given")
def test_files_that_other_software_wrote(s3, store):
    corpus = Path(os.environ["CORPUS"]).resolve()
    url, same = store.upload(corpus, "corpus"), 0
    for path in sorted(corpus.glob("*/*")):
        try:
            local = command("dump", path, "--steps", 20)
        except AssertionError:
            continue
        assert command("dump", f"{url}/{path.relative_to(corpus)}", "--steps", 20) == local, path
        same += 1
    assert same > 20
