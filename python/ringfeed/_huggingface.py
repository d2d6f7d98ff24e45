"""A dataset from Hugging Face's `datasets`, as the files it maps and the rows it keeps."""

import os
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

# What `datasets` does again to a file's table, and which leaves its values and names as they are.
_HARMLESS = ("drop", "remove_column", "select", "replace_schema_metadata", "combine_chunks")

_SAVE = "call save_to_disk(), and give that folder"


def is_dataset(source: object) -> bool:
    module = sys.modules.get("datasets")
    kinds = ("Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict")
    return isinstance(source, tuple(getattr(module, it, ()) for it in kinds))


def _pick_split(source: Any, split: str | None) -> Any:
    if not isinstance(source, dict):
        if split not in (None, str(source.split)):
            raise ValueError(f"split is {split!r}, but this dataset is one split already")
        return source
    if split not in source and (split or len(source) != 1):
        raise ValueError(f"set split to one of {', '.join(map(str, source))}")
    return source[split or next(iter(source))]


def _blocks(table: Any) -> list[Any]:
    rows = getattr(table, "blocks", [[table]])
    if any(len(row) != 1 or set(table.column_names) - set(row[0].column_names) for row in rows):
        raise TypeError(f"this dataset's columns are in different tables; {_SAVE}")
    if not all(hasattr(row[0], "path") for row in rows):
        raise TypeError(f"this dataset is in memory, and not in files; {_SAVE}")
    return [row[0] for row in rows]


def _kept_rows(block: Any) -> tuple[int, range]:
    """How many rows its file has, and those of them that it keeps."""
    slices = [(it, named) for name, it, named in block.replays if name == "slice"]
    stored = type(block).from_file(block.path) if block.replays else block
    types = {it.name: it.type for it in stored.schema}
    is_as_stored = all(types.get(it.name) == it.type for it in block.schema)
    for name, _, _ in block.replays:
        if name not in (*_HARMLESS, "slice") and not (name == "cast" and is_as_stored):
            raise TypeError(f"this dataset's files don't show its {name}; {_SAVE}")
    total = stored.num_rows
    kept = range(total)
    for arguments, named in slices:
        given = dict(zip(("offset", "length"), arguments, strict=False)) | named
        kept = kept[given.get("offset", 0) :][: given.get("length")]
    return total, kept


def _indices(dataset: Any, blocks: list[Any]) -> NDArray[np.int64] | None:
    parts, start = [], 0
    for total, kept in map(_kept_rows, blocks):
        parts.append(range(start + kept.start, start + kept.stop))
        start += total
    order = dataset._indices and dataset._indices.column(0).to_numpy().astype(np.int64)
    if start == dataset.data.num_rows:
        return None if dataset._indices is None else np.asarray(order, np.int64)
    rows = np.concatenate([np.arange(it.start, it.stop) for it in parts])
    return rows if dataset._indices is None else rows[order]


def _files_option(dataset: Any, names: list[str]) -> str | None:
    """Media that were loaded from a folder are only paths."""
    items = []
    for name in names:
        if type(dataset.features[name]).__name__ in ("Image", "Audio", "Video", "Pdf"):
            chunks = dataset.data.column(name).chunks
            if all(it.field("bytes").null_count == len(it) for it in chunks):
                items.append(f"{name}={{{name}.path}}")
    return ",".join(items) or None


def add_declared_rate(source: Any, options: dict[str, Any]) -> None:
    """An Audio column's sampling_rate, as cast_column sets it, is applied only on decoding."""
    if not (ops := os.fsdecode(options.get("audio", ""))):
        return
    dataset = _take(source, dict(options))
    chosen = [options["audio_field"]] if "audio_field" in options else dataset.column_names
    rates = {getattr(dataset.features.get(it), "sampling_rate", None) for it in chosen} - {None}
    if len(rates) == 1 and "resample" not in ops and "whisper" not in ops:
        options["audio"] = f"resample({rates.pop()}), {ops}"


def _fields(dataset: Any, names: list[str]) -> list[str]:
    """With the marks that the columns would have brought. A null number is NaN without them."""
    is_primitive = sys.modules["pyarrow"].types.is_primitive
    columns = {name: dataset.data.column(name) for name in names}
    return names + [
        f"{name}.null"
        for name, it in columns.items()
        if it.null_count and not is_primitive(it.type) and not hasattr(it.type, "names")
    ]


def _take(source: Any, options: dict[str, Any]) -> Any:
    dataset = _pick_split(source, options.pop("split", None))
    if not hasattr(dataset, "cache_files"):
        raise TypeError(
            "a streaming dataset has no local files; load it without streaming=True, or use "
            "ringfeed.torch.DataLoader"
        )
    if dataset.format["type"] == "custom":
        raise TypeError(
            "this dataset has a transform, which would be lost; give it to the Loader as "
            "transform=, and pass dataset.with_format(None)"
        )
    return dataset


def as_table(source: Any, options: dict[str, Any]) -> Any:
    """Its rows as a pyarrow Table, whether or not files hold them so."""
    dataset = _take(source, options)
    return dataset.with_format("arrow", dataset.format["columns"])[:]


def describe(source: Any, options: dict[str, Any]) -> tuple[list[str], NDArray[np.int64] | None]:
    """Its files and indices. It changes `options` to what those need."""
    add_declared_rate(source, options)
    dataset = _take(source, options)
    if not len(dataset):
        raise ValueError("this dataset has no rows")
    blocks = _blocks(dataset.data)
    names = dataset.column_names
    names = names if dataset.format["output_all_columns"] else dataset.format["columns"]
    is_whole = not any(it[0] in _HARMLESS[:3] for block in blocks for it in block.replays)
    if not is_whole or names != dataset.column_names:
        options.setdefault("fields", _fields(dataset, names))
    if files := _files_option(dataset, names):
        options.setdefault("files", files)
    return [it.path for it in blocks], _indices(dataset, blocks)
