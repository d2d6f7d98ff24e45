"""What is done with a peer's rows once it has them as an Arrow table."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from workloads import WINDOW

ROW = WINDOW - 1
IGNORED = -100


def augment(table: Any) -> Any:
    import torch_images

    encoded = table["image"].combine_chunks().field("bytes").to_pylist()
    files = list(zip(encoded, table["label"].to_pylist(), strict=True))
    return torch_images.make_batch(torch_images.with_torchvision, files)


def token_arrays(table: Any) -> tuple[np.ndarray, np.ndarray]:
    """The documents end to end, and each token's position in its own."""
    lists = table["input_ids"].combine_chunks()
    tokens, lengths = lists.flatten().to_numpy(), np.diff(lists.offsets.to_numpy())
    return tokens, np.arange(len(tokens)) - np.repeat(lengths.cumsum() - lengths, lengths)


def packed(parts: Iterable[Any], rows: int) -> Iterator[tuple[np.ndarray, ...]]:
    """It cuts documents wherever a row ends, which is less work than keeping them whole."""
    for tokens, positions in parts:
        for start in range(0, len(tokens) - rows * ROW + 1, rows * ROW):
            ids, places = (
                np.asarray(it[start : start + rows * ROW], np.int64).reshape(rows, ROW)
                for it in (tokens, positions)
            )
            yield ids, np.where(places, ids, IGNORED), places
