"""Parquet and Arrow as sources: fields, nulls, the cache, order and damage."""

import gzip
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ringfeed
from ringfeed.errors import DataChangedError, DataError
from tables import check_reads_as

COMMAND = Path(ringfeed.__file__).with_name("ringfeed")


def write(path, columns, **options):
    table = pa.table(columns)
    if path.suffix == ".parquet":
        pq.write_table(table, path, **options)
    else:
        with pa.ipc.new_stream(path, table.schema) as writer:
            writer.write_table(table, **options)
    return path


def whole(source, **options):
    with ringfeed.Loader(source, **{"batch_size": 10_000, "workers": 1} | options) as loader:
        (batch,) = loader
    del batch["__index__"]
    return {name: [np.asarray(it).tolist() for it in rows] for name, rows in batch.items()}


def copies(cache):
    return sorted(it.stat().st_size for it in cache.rglob("*.data"))


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def command(*arguments):
    return subprocess.run([COMMAND, *arguments], capture_output=True, text=True, check=False)


@pytest.fixture(params=["a.parquet", "a.arrow"])
def path(tmp_path, request):
    return tmp_path / request.param


@pytest.fixture
def shards(tmp_path):
    """Three files of 40 documents. Document i has 1 + i % 9 tokens, which are all i."""
    for shard in range(3):
        ids = range(40 * shard, 40 * shard + 40)
        columns = {"id": ids, "input_ids": [[it] * (1 + it % 9) for it in ids]}
        write(tmp_path / f"{shard}.parquet", columns | {"text": map(str, ids)}, row_group_size=16)
    return str(tmp_path / "*.parquet")


def test_nested_columns_are_flat_fields(path):
    chats = [[{"role": "user", "content": "héllo"}, {"role": "bot", "content": ""}], []]
    boxes = [{"bbox": [[1.0, 2.0], [3.0, 4.0]]}, {"bbox": [[5.0, 6.0]]}]
    write(path, {"messages": chats, "objects": boxes, "grid": [[[1, 2]], [[3, 4]]]})
    assert whole(path, fields="grid,objects,messages.content") == {
        "grid": [[[1, 2]], [[3, 4]]],
        "objects.bbox": [[1, 2, 3, 4], [5, 6]],
        "objects.bbox.lengths": [[2, 2], [2]],
        "messages.content": [list("héllo".encode()), []],
        "messages.content.lengths": [[6, 0], []],
    }
    assert whole(path).keys() == whole(path, fields="messages,objects,grid").keys()


def test_lists_are_dense_only_if_every_shard_agrees(tmp_path):
    first = write(tmp_path / "0.parquet", {"x": [[[1, 2]], [[3, 4]]]})
    second = write(tmp_path / "1.parquet", {"x": [[[5], [6]]]})
    assert whole([first, first])["x"] == [[[1, 2]], [[3, 4]]] * 2
    assert whole([first, second]) == {
        "x": [[1, 2], [3, 4], [5, 6]],
        "x.lengths": [[2], [2], [1, 1]],
    }


def test_a_null_never_passes_for_a_value(path, caplog):
    write(
        path, {"n": [1, None], "t": ["a", None], "l": [[1, None], None], "big": [2**60 + 1, None]}
    )
    batch = whole(path, fields="n,l,l.null")
    assert str(batch["n"]) == "[1.0, nan]" and str(batch["l"]) == "[[1.0, nan], []]"
    assert "n has nulls, which arrive as NaN" in caplog.text
    assert whole(path, fields="big,big.null") == {"big": [2**60 + 1, 0], "big.null": [False, True]}
    for options in (
        {"fields": "t"},
        {"fields": "n", "dtype": "int64"},
        {"fields": "l"},
        {"fields": "big"},
    ):
        with pytest.raises(ValueError, match=r"has nulls.* name \w+\.null in fields"):
            whole(path, **options)
    assert "big" not in whole(path) and "big is left out" in caplog.text
    with pytest.raises(ValueError, match="t has nulls, so name t.null too"):
        list(ringfeed.Loader(path, 2, as_tuple="n,t", workers=0))
    assert whole(path, fields="t,big", on_error="skip")["t"] == ["a", "a"]


def test_nulls_in_one_shard_are_marked_in_all(tmp_path):
    write(tmp_path / "0.parquet", {"t": ["a"], "n": [1]})
    write(tmp_path / "1.parquet", {"t": ["", None], "n": [None, 2]})
    batch = whole(tmp_path)
    assert (batch["t"], batch["t.null"]) == (["a", "", ""], [False, False, True])
    assert str(batch["n"]) == "[1.0, nan, 2.0]"
    with pytest.raises(ValueError, match="1.parquet: n has nulls"):
        whole(tmp_path, dtype="n:int32")


def test_a_column_is_refused_only_when_it_is_asked_for(tmp_path, caplog):
    union = pa.UnionArray.from_dense(
        pa.array([0, 1], pa.int8()), pa.array([0, 0], pa.int32()), [pa.array([1]), pa.array(["a"])]
    )
    runs = pa.RunEndEncodedArray.from_arrays([2], ["b"])
    path = write(tmp_path / "a.arrow", {"u": union, "r": runs, "after": ["x", "y"]})
    assert whole(path) == {"after": ["x", "y"]}
    assert "the column u is left out, since it is a union" in caplog.text
    with pytest.raises(Exception, match="the column r cannot be delivered, since it is run-end"):
        whole(path, fields="after,r")
    with pytest.raises(ValueError, match="no 'aftr' among after.*did you mean"):
        whole(path, fields="aftr")


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"t": pa.array([1], pa.timestamp("ms"))}, "holds t as int64 in ms, but .* int64 in us"),
        ({"t": [[1]]}, "holds t as list of int64"),
        ({"x": [1]}, "1.parquet: it has no column named t"),
        ({"t": pa.array([1], pa.timestamp("us")), "x": [1]}, "it has a column named x, but"),
    ],
)
def test_shards_must_agree(tmp_path, other, message):
    write(tmp_path / "0.parquet", {"t": pa.array([1], pa.timestamp("us"))})
    write(tmp_path / "1.parquet", other)
    with pytest.raises(ValueError, match=message):
        whole(tmp_path)


def test_shards_that_pandas_typed_differently(path):
    nothing = write(path.with_stem("0"), {"t": [None], "n": [None]})
    shards = [nothing, write(path, {"t": ["a"], "n": [1]})]
    assert str(whole(shards, fields="t,t.null,n")) == str(
        {"t": ["", "a"], "t.null": [True, False], "n": [np.nan, 1.0]}
    )
    shards = [shards[1], write(path.with_stem("1"), {"t": ["b"], "n": [2.5]})]
    assert whole(shards, dtype="n:float32")["n"] == [1, 2.5]
    with pytest.raises(ValueError, match="convert it, as with dtype=n:"):
        whole(shards)


def test_a_column_may_be_named_as_marks_are(path):
    assert whole(write(path, {"a": [1], "a.null": [5]}), fields="a,a.null") == {
        "a": [1],
        "a.null": [5],
    }


def test_an_empty_shard_adds_nothing(path):
    empty = write(path.with_stem("0"), {"n": pa.array([], pa.int64())})
    assert whole([empty, write(path, {"n": [7], "m": [8]}), empty]) == {"n": [7], "m": [8]}


def test_dictionaries_may_grow_or_be_replaced(tmp_path):
    def batch(positions, words):
        return pa.record_batch({"w": pa.DictionaryArray.from_arrays(positions, words)})

    batches = [batch([1, 0], ["a", "b"]), batch([2, 0], ["a", "b", "c"]), batch([0], ["z"])]
    options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
    with pa.ipc.new_stream(tmp_path / "a.arrows", batches[0].schema, options=options) as writer:
        for it in batches:
            writer.write(it)
    assert whole(tmp_path / "a.arrows") == {"w": list("bacaz")}


def test_only_wanted_columns_are_read_and_only_packed_ones_copied(tmp_path, own_cache):
    rng = np.random.default_rng(0)
    columns = {"blob": [rng.bytes(100_000) for _ in range(40)], "n": range(40)}
    packed = write(tmp_path / "packed.parquet", columns)
    before = bytes_read()
    assert whole(packed, fields="n", workers=0)["n"] == list(range(40))
    assert bytes_read() - before < 500_000 and copies(own_cache)[0] < 1000
    plain = write(tmp_path / "plain.parquet", columns, compression="none")
    for path in plain, write(tmp_path / "a.arrow", columns, max_chunksize=7):
        check_reads_as(path, pa.table(columns))
    assert max(copies(own_cache)) < 1000
    check_reads_as(packed, pa.table(columns))
    assert max(copies(own_cache)) > 4_000_000
    before = bytes_read()
    ringfeed.Dataset(packed).close()
    assert bytes_read() - before < 500_000


@pytest.mark.parametrize("options", [{"cache_size": 1}, {"cache_dir": "/proc/none"}])
def test_it_needs_no_room_in_the_cache(shards, own_cache, options):
    assert whole(shards, workers=2, transform=dict, fields="id", **options) == whole(
        shards, fields="id"
    )
    assert whole(shards, **options) == whole(shards)


def test_more_copies_than_descriptors(tmp_path):
    for shard in range(30):
        write(tmp_path / f"{shard:02}.parquet", {"n": [shard] * 2, "t": ["a" * shard, "b"]})
    for options in {}, {"cache_dir": "/proc/none"}:
        batch = whole(tmp_path, workers=1, **options)
        assert batch["n"][::2] == list(range(30)) == list(map(len, batch["t"][::2]))


def test_a_rewritten_file_is_decoded_again(path):
    assert whole(write(path, {"n": [1, 2]})) == {"n": [1, 2]}
    assert whole(write(path, {"n": [3, 4]})) == {"n": [3, 4]}


def test_ranks_resume_exactly_with_other_fields(shards):
    def ids(loader):
        return [it for batch in loader for it in batch["id"].tolist()]

    with ringfeed.Loader(shards, 12, True) as loader:
        expected = ids(loader)
    with ringfeed.Loader(shards, 12, True, workers=2) as loader:
        first = next(iter(loader))["id"].tolist()
        state = loader.state_dict()
    rest = []
    for rank in range(2):
        with ringfeed.Loader(
            shards, 6, True, fields="id", rank=rank, world_size=2, state=state
        ) as it:
            rest += ids(it)
    assert first == expected[:12] and sorted(rest) == sorted(expected[12:])


def test_a_new_server_gives_the_same_batches(shards):
    with ringfeed.Loader(shards, 4, True, prefetch=1) as loader:
        texts = []
        for step, batch in enumerate(loader):
            assert list(batch["text"]) == list(map(str, batch["id"]))
            texts += batch["text"]
            if step == 3:
                os.kill(loader.stats()["server_pid"], signal.SIGKILL)
        assert len(set(texts)) == 120 and loader.stats()["server_restarts"] == 1


def test_packing_and_mixing_are_as_for_json(shards, tmp_path):
    for path in tmp_path.glob("*.parquet"):
        rows = pq.read_table(path).to_pylist()
        path.with_suffix(".jsonl").write_text("".join(json.dumps(it) + "\n" for it in rows))

    def batches(kind, **options):
        sources = [tmp_path / f"{it}.{kind}" for it in range(3)]
        with ringfeed.Loader(sources, 4, True, workers=0, **options) as loader:
            arrays = ({name: it for name, it in b.items() if name != "__index__"} for b in loader)
            return [{name: np.asarray(it).tolist() for name, it in b.items()} for b in arrays]

    for options in (
        {"packing": True, "seq_len": 16},
        {"weights": "1,2,5", "pad": 0, "fields": "input_ids"},
        {"buckets": 3, "pad": 0, "fields": "id,input_ids", "dtype": "input_ids:int32"},
    ):
        assert batches("parquet", **options) == batches("jsonl", **options)


def test_stored_labels_are_not_made_again_when_left_out(path):
    write(path, {"input_ids": [[1, 2], [3]], "labels": [[-100, 2], [3]]})
    with ringfeed.Loader(path, packing=True, seq_len=4, fields="input_ids") as loader:
        assert "labels" not in next(iter(loader))


def test_joins_name_their_columns(tmp_path):
    lone = write(tmp_path / "lone.parquet", {"x": [[1.0], None]})
    pair = write(tmp_path / "pair.arrow", {"a": [1, 2], "b": [3, 4]})
    assert whole({"y": lone, "p": pair}).keys() == {"y", "y.null", "p.a", "p.b"}
    assert whole({"y": lone, "p": pair}, fields="p.b", dtype="p.a:int8") == {"p.b": [3, 4]}
    assert len(ringfeed.Dataset(pair, indices=write(tmp_path / "i.parquet", {"i": [1]}))) == 1


def test_an_index_file_serves_a_copy_and_other_fields(shards, tmp_path):
    index = tmp_path / "moved" / "index"
    index.parent.mkdir()
    assert "120 records of 3 sources" in command("index", shards, "--fields=id", "-o", index).stdout
    for path in tmp_path.glob("*.parquet"):
        shutil.copy(path, index.parent)
    assert whole(str(index.parent / "*.parquet"), index=index) == whole(shards)


def test_a_file_that_is_read_in_place_must_not_change(tmp_path):
    path = write(tmp_path / "a.arrow", {"t": ["abc"] * 100})
    with ringfeed.Loader(path, workers=0) as loader, pytest.raises(DataChangedError):
        for _ in loader:
            write(path, {"t": ["xy"] * 100})


def test_a_wrong_checksum_is_found_and_verify_goes_on(tmp_path):
    columns = {"t": ["needle", "b"], "n": [1, 2]}
    options = {"write_page_checksum": True, "compression": "none", "write_statistics": False}
    bad = write(tmp_path / "0.parquet", columns, **options)
    bad.write_bytes(bad.read_bytes().replace(b"needle", b"noodle"))
    write(tmp_path / "1.parquet", columns)
    with pytest.raises(DataError, match="0.parquet: the column t: the page .* checksum is wrong"):
        whole(tmp_path)
    assert whole(tmp_path, fields="n") == {"n": [1, 2, 1, 2]}
    assert "2 records read, 0 damaged; 1 file cannot" in command("verify", tmp_path).stdout
    bad.write_bytes(bad.read_bytes()[:-1])
    assert "2 records read, 0 damaged; 1 file cannot" in command("verify", tmp_path).stdout


def test_every_truncation_is_refused(path):
    content = write(path, {"t": ["a", "b"]}).read_bytes()
    for size in range(16, len(content), 4):
        path.write_bytes(content[:size])
        with pytest.raises(Exception, match="truncated|not in a format"):
            whole(path)
    path.with_name("b.gz").write_bytes(gzip.compress(content))
    with pytest.raises(Exception, match="compressed as a whole"):
        whole(path.with_name("b.gz"))


def test_a_page_that_claims_a_huge_size_is_refused_unread(tmp_path):
    path = write(
        tmp_path / "a.parquet", {"t": ["x" * 200]}, use_dictionary=False, compression="zstd"
    )
    content = path.read_bytes()
    assert content[4] == content[6] == 0x15 and content[7] >= 0x80 > content[8]
    path.write_bytes(content[:7] + b"\xfe\xff\xff\xff\x0f" + content[9:])
    with pytest.raises(Exception, match=r"the column t: .* claim to unpack to 2.* GiB"):
        whole(path)


def test_a_dictionary_cannot_fill_the_disk(tmp_path):
    column = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 2**20])
    with pytest.raises(Exception, match="past the limit of 1024 times its file"):
        whole(write(tmp_path / "a.parquet", {"t": column}, compression="zstd"))
