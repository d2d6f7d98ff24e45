"""What Hugging Face's models take for a batch as a whole. The workers make what is for each row."""

import functools
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy as np

from ._tensors import is_plain_array, is_plain_tensor


def _boundaries(position_ids: Any) -> dict[str, Any]:
    """A sequence begins with each row, and wherever the positions start again."""
    positions = np.asarray(position_ids)
    flat = positions.reshape(-1)
    is_boundary = np.empty(flat.size + 1, bool)
    np.equal(flat, flat[0] and flat.min(), out=is_boundary[:-1])
    is_boundary[:: positions.shape[1]] = True
    ends: Any = is_boundary.nonzero()[0].astype(np.int32)
    longest = int((ends[1:] - ends[:-1]).max())
    if positions is not position_ids:
        import torch

        ends = torch.from_numpy(ends)
    return {
        "cu_seq_lens_q": ends,
        "cu_seq_lens_k": ends,
        "max_length_q": longest,
        "max_length_k": longest,
        # With a cache, which is the default, models take the whole row for one sequence.
        "use_cache": False,
    }


def _has_no_target(labels: Any) -> bool:
    """As for filler, or a piece of a long prompt. The first row nearly always settles it."""
    if (
        not (is_plain_array(labels) or is_plain_tensor(labels))
        or labels.ndim != 2
        or "int" not in str(labels.dtype)
    ):
        return False
    return not any((row >= 0).any() for row in np.asarray(labels))


def _complete(batch: Any, is_packed: bool) -> Any:
    """It goes by the batch as `transform` and `collate_fn` left it, and replaces nothing."""
    if not isinstance(batch, MutableMapping) or "input_ids" not in batch:
        return batch
    positions = batch.get("position_ids") if is_packed else None
    is_array = is_plain_array(positions) or is_plain_tensor(positions)
    if positions is not None and is_array and positions.ndim == 2 and 0 not in positions.shape:
        for name, value in _boundaries(positions).items():
            batch.setdefault(name, value)
    if _has_no_target(batch.get("labels")):
        # The mean loss over no targets is NaN. Given this to divide by, a model makes it 0.
        batch.setdefault("num_items_in_batch", 1)
    return batch


def choose_completer(
    settings: Mapping[str, bytes], order: Mapping[str, str]
) -> Callable[[Any], Any] | None:
    """None if batches need nothing. Only the state's `order` says what a shared server does."""
    is_packed = "packing" in order
    if is_packed or ("pad" in settings and settings.get("last_batch") == b"pad"):
        return functools.partial(_complete, is_packed=is_packed)
    return None
