"""`ringfeed.tokenize`: text and chats as a language model's `input_ids` and `labels`."""

import operator
import os
import re
from typing import Any

from .. import _options
from .._dataset import Dataset
from .._prepare import RowSource, open_source, prepare
from ._encoder import Encoder


def _is_lines(rows: RowSource) -> bool:
    """Where a blank row is only layout, as between paragraphs."""
    if "format" in rows.settings or not rows.sources:
        return rows.settings.get("format") == b"lines"
    names = (re.sub(r"\.(gz|zstd?)$", "", it.lower()) for it in rows.files)
    return all(os.path.splitext(it)[1] in ("", ".txt", ".text") for it in names)


def tokenize(
    source: _options.Source | Dataset | Any,
    tokenizer: Any,
    folder: _options.Path,
    *,
    max_length: int | None = None,
    chunk_size: int = 256,
    shard_size: int | str = "64M",
    progress: bool | None = None,
    output: _options.Output = "numpy",
    multiprocessing_context: Any = None,
    **options: Any,
) -> Dataset:
    """Tokenizes a source once, with a Hugging Face tokenizer, and keeps the samples in `folder`.

    A row has `text`, or `prompt` and `completion`, or chat `messages`. A sample has `input_ids`,
    and `labels` that equal them, or are -100 where nothing is to be learnt: in a prompt, and
    outside the assistant's turns. The other arguments are those of `prepare`.
    """
    if max_length is not None and (max_length := operator.index(max_length)) < 2:
        raise ValueError(f"max_length must be at least 2, not {max_length}")
    if not getattr(tokenizer, "is_fast", False) or not hasattr(tokenizer, "backend_tokenizer"):
        raise TypeError(
            "tokenizer must be a fast one, as AutoTokenizer.from_pretrained gives, not "
            f"{type(tokenizer).__name__}"
        )
    rows = open_source(source, options, shared=["on_error"])
    rows.numbers_rows = True  # so that an error can name its row
    encoder = Encoder(tokenizer, max_length, _is_lines(rows), options.get("on_error") == "skip")
    return prepare(
        encoder,
        rows,
        folder,
        chunk_size=chunk_size,
        shard_size=shard_size,
        version=encoder.version(),
        progress=progress,
        output=output,
        multiprocessing_context=multiprocessing_context,
        cache_dir=options.get("cache_dir"),
        cache_size=options.get("cache_size"),
    )
