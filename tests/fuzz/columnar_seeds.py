"""Adds seeds for Parquet and Arrow, which pyarrow writes."""

import decimal
import json
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

FEATURES = {"info": {"features": {"c": {"_type": "ClassLabel", "names": ["a", "b"]}}}}
IMAGE = {"bytes": b"\xff\xd8\xff", "path": None}

# Each with encodings besides the dictionary.
COLUMNS = [
    (pa.array([1, 0, 1, 2**40]), ["PLAIN", "DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"]),
    (pa.array([1, None, -3, 4], pa.int8()), ["DELTA_BINARY_PACKED"]),
    (pa.array([True, None, False, True]), ["PLAIN", "RLE"]),
    (pa.array(["ab", None, "abc" * 6, ""]), ["DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"]),
    (
        pa.array([b"ab", b"ac", None, b"ab"], pa.binary(2)),
        ["DELTA_BYTE_ARRAY", "BYTE_STREAM_SPLIT"],
    ),
    (pa.array([decimal.Decimal("-1.25"), None] * 2, pa.decimal128(20, 2)), ["PLAIN"]),
    (pa.array([1.5, 2, None, 4]).cast(pa.float16()), ["PLAIN", "DELTA_BYTE_ARRAY"]),
    (pa.array([1, 2, 3, 4], pa.timestamp("ns")), []),
    (pa.array([[1, 2], [], None, [3]]), []),
    (pa.array([[1.0, 2.0]] * 4, pa.list_(pa.float32(), 2)), []),
    (pa.array([[[1, None], None], [[]], None, [[2]]]), []),
    (pa.array([[{"a": "x", "b": [1]}, None], [], None, [{"a": None}]]), []),
    (pa.array([[("k", 1)], [], None, []], pa.map_(pa.string(), pa.int32())), []),
    (pa.array([IMAGE] * 4, pa.struct({"bytes": pa.binary(), "path": pa.string()})), []),
    (pa.array(["a", "long enough to lie apart", None, ""], pa.string_view()), []),
    (pa.array(["a", "b", None, "a"]).dictionary_encode(), []),
    (pa.array([[1], [2, 3], None, []], pa.list_view(pa.int16())), []),
]


def write_parquet(table, encodings, folder, number):
    common = {"store_schema": False, "write_statistics": False, "row_group_size": 3}
    codec = ["snappy", "gzip", "brotli", "zstd", "lz4"][number % 5]
    variants = [
        {"compression": "none", "store_schema": not number},
        {"compression": codec, "data_page_version": "2.0", "use_deprecated_int96_timestamps": True},
        *(
            {"compression": "none", "use_dictionary": False, "column_encoding": it}
            for it in encodings
        ),
    ]
    for variant, options in enumerate(variants):
        pq.write_table(table, folder / f"{number}-{variant}", **common | options)


def write_arrow(table, folder, number):
    for kind, codec in (
        (pa.ipc.new_stream, None),
        (pa.ipc.new_file, [None, "lz4", "zstd"][number % 3]),
    ):
        options = pa.ipc.IpcWriteOptions(compression=codec)
        with kind(folder / f"{number}-{kind.__name__}", table.schema, options=options) as writer:
            writer.write_table(table, max_chunksize=3)


def main():
    parquet, arrow = (Path(sys.argv[1], it, "seeds") for it in ("parquet", "arrow"))
    for folder in parquet, arrow:
        folder.mkdir(parents=True, exist_ok=True)
    for number, (column, encodings) in enumerate(COLUMNS):
        metadata = None if number else {"huggingface": json.dumps(FEATURES)}
        table = pa.table({"c": column}, metadata=metadata)
        write_arrow(table, arrow, number)
        if not pa.types.is_list_view(column.type):
            write_parquet(table, encodings, parquet, number)


main()
