"""Seeded tables from each writer, against pyarrow's reading. SEEDS=N tries more of them."""

import functools
import os
import random
from pathlib import Path

import datasets
import duckdb
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tables import RARE, USUAL, check_reads_as, random_table

SEEDS = range(int(os.environ.get("SEEDS", 12)))
CORPUS = sorted(Path(os.environ["PARQUET"]).glob("*.parquet")) if "PARQUET" in os.environ else []

LISTS = [pa.list_, pa.large_list, lambda it: pa.list_(it, 2)]
MAP = functools.partial(pa.map_, pa.string())
VIEWS = [pa.string_view(), pa.binary_view()]
ENCODINGS = {
    "BOOLEAN": ["PLAIN", "RLE"],
    "INT32": ["PLAIN", "DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"],
    "INT64": ["PLAIN", "DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"],
    "FLOAT": ["PLAIN", "BYTE_STREAM_SPLIT"],
    "DOUBLE": ["PLAIN", "BYTE_STREAM_SPLIT"],
    "BYTE_ARRAY": ["PLAIN", "DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"],
    "FIXED_LEN_BYTE_ARRAY": ["PLAIN", "DELTA_BYTE_ARRAY", "BYTE_STREAM_SPLIT"],
}


@pytest.mark.parametrize("path", CORPUS or [None], ids=lambda it: it and it.name)
def test_others_files_equal_pyarrows_reading(path):
    if not path:
        pytest.skip("no PARQUET folder was given")
    check_reads_as(path, pq.read_table(path), workers=1)


@pytest.mark.parametrize("seed", range(5 * len(SEEDS)))
def test_pyarrows_parquet(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "a.parquet"
    table = random_table(rng, USUAL + RARE, [*LISTS, MAP])
    options = {
        "compression": rng.choice(["none", "none", "snappy", "gzip", "brotli", "zstd", "lz4"]),
        "data_page_version": rng.choice(["1.0", "2.0"]),
        "data_page_size": rng.choice([20, 500, None]),
        "write_batch_size": rng.choice([3, 50, None]),
        "dictionary_pagesize_limit": rng.choice([100, None]),
        "row_group_size": rng.choice([40, 1000, None]),
        "write_page_checksum": rng.random() < 0.5,
        "write_page_index": rng.random() < 0.5,
        "store_decimal_as_integer": rng.random() < 0.5,
        "use_compliant_nested_type": rng.random() < 0.8,
    }
    pq.write_table(table, path, **options)
    if seed % 3:
        stored = pq.ParquetFile(path).schema
        encodings = {it.path: rng.choice(ENCODINGS[it.physical_type]) for it in stored}
        pq.write_table(table, path, use_dictionary=False, column_encoding=encodings, **options)
    check_reads_as(path, table)


@pytest.mark.parametrize("seed", range(4 * len(SEEDS)))
def test_pyarrows_ipc(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "a.arrow"
    table = random_table(
        rng, USUAL + RARE + 3 * VIEWS, [*LISTS, MAP, pa.list_view, pa.large_list_view]
    )
    words = pa.array([rng.choice([None, "yes", "no", "maybe"]) for _ in range(len(table))])
    table = table.add_column(rng.randrange(2), "word", words.cast(pa.string()).dictionary_encode())
    table = table.slice(rng.randrange(min(len(table), 5)))
    options = pa.ipc.IpcWriteOptions(compression=rng.choice([None, None, "lz4", "zstd"]))
    with rng.choice([pa.ipc.new_file, pa.ipc.new_stream])(
        path, table.schema, options=options
    ) as it:
        it.write_table(table, max_chunksize=rng.choice([1, 33, None]))
    check_reads_as(path, table)


@pytest.mark.parametrize("seed", SEEDS)
def test_polars(tmp_path, seed):
    rng = random.Random(seed)
    frame = polars.from_arrow(random_table(rng, USUAL, LISTS))
    frame = frame.with_columns(word=polars.lit("yes").cast(polars.Categorical))
    frame.write_parquet(
        tmp_path / "a.parquet",
        compression=rng.choice(["uncompressed", "snappy", "gzip", "brotli", "zstd", "lz4"]),
        row_group_size=rng.choice([40, None]),
        data_page_size=rng.choice([100, None]),
    )
    check_reads_as(tmp_path / "a.parquet", pq.read_table(tmp_path / "a.parquet"))
    write = rng.choice([frame.write_ipc, frame.write_ipc_stream])
    write(tmp_path / "a.arrow", compression=rng.choice(["uncompressed", "lz4", "zstd"]))
    check_reads_as(tmp_path / "a.arrow", frame.to_arrow())


@pytest.mark.parametrize("seed", SEEDS)
def test_duckdb(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "a.parquet"
    compression = rng.choice(["uncompressed", "snappy", "gzip", "brotli", "zstd", "lz4"])
    options = f"compression {compression}, parquet_version v{rng.randint(1, 2)}"
    table = random_table(rng, USUAL, [pa.list_, MAP])
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.register("rows", table)
        database.execute(f"copy rows to '{path}' ({options})")
    check_reads_as(path, table)  # pyarrow refuses its delta pages that are all null


@pytest.mark.parametrize("seed", SEEDS)
def test_datasets(tmp_path, seed):
    dataset = datasets.Dataset(random_table(random.Random(seed), USUAL, LISTS))
    dataset.to_parquet(tmp_path / "a.parquet", batch_size=50)
    check_reads_as(tmp_path / "a.parquet", dataset.data.table)
    dataset.save_to_disk(tmp_path / "saved", num_shards=min(len(dataset), 3))
    check_reads_as(tmp_path / "saved", dataset.data.table)
