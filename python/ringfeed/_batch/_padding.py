"""`pad`, for what a transform returns. The library pads only what it delivers itself."""

import dataclasses
import itertools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._tensors import is_tensor

_IGNORED_LABEL = -100
_TOKENS = ("input_ids", "tokens")
_MAX_MULTIPLE = 1 << 24


def _number(text: str) -> float:
    word = {"true": "1", "false": "0"}.get(text.strip().lower(), text)
    try:
        return int(word) if word.strip().lstrip("+-").isdigit() else float(word)
    except ValueError:
        raise ValueError(f"pad takes numbers, as in 0 or 0,labels:-100, not {text!r}") from None


def _as_array(value: Any) -> NDArray[Any] | None:
    """None unless it is a list of numbers, or of rows of them."""
    if is_tensor(value):
        is_foreign = value.dtype == sys.modules["torch"].bfloat16
        value = (value.float() if is_foreign else value).numpy(force=True)
    elif isinstance(value, list):
        try:
            value = np.array(value) if value else np.zeros(0, np.int64)
        except (ValueError, TypeError):
            return None
    is_list = isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "biuf"
    return value if is_list else None


def _lists(column: Sequence[Any]) -> list[NDArray[Any]] | None:
    """None unless they are lists that differ in nothing but length."""
    arrays = []
    for value in column:
        if (array := _as_array(value)) is None:
            return None
        arrays.append(array)
    return arrays if len({it.shape[1:] for it in arrays if len(it)}) <= 1 else None


def _holds(dtype: np.dtype[Any], value: float) -> bool:
    if dtype.kind == "f":
        return True
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return least <= value <= most and value == int(value)


def _without_targets(labels: Any) -> Any:
    """A copy that fills a batch mustn't count in the loss."""
    array = _as_array(labels[None] if hasattr(labels, "ndim") else [labels])
    is_whole = array is not None and array.dtype.kind == "i"
    return labels * 0 + _IGNORED_LABEL if is_whole else labels


def _describes_tokens(name: str) -> bool:
    """Whether it says something of each token, and 0 of padding."""
    return name.endswith("_mask") or name in ("token_type_ids", "position_ids")


def pad_sounds(samples: list[Any]) -> list[Any]:
    """Lengthens each `audio` along its last axis, as the library does with no transform."""
    sounds: list[Any] = [it.get("audio") if isinstance(it, Mapping) else None for it in samples]
    if not all(getattr(it, "ndim", 0) for it in sounds):
        return samples
    longest = max(it.shape[-1] for it in sounds)

    def lengthened(sound: Any) -> Any:
        missing = longest - sound.shape[-1]
        if not missing:
            return sound
        if is_tensor(sound):
            return sys.modules["torch"].nn.functional.pad(sound, (0, missing))
        return np.pad(sound, [(0, 0)] * (sound.ndim - 1) + [(0, missing)])

    return [{**it, "audio": lengthened(it["audio"])} for it in samples]


@dataclasses.dataclass
class Padding:
    values: dict[str, float]  # by name in lower case, and under "" for the rest
    multiple: int
    as_tensors: bool
    left_alone: set[str] = dataclasses.field(default_factory=set)

    @classmethod
    def parse(cls, pad: str, multiple: str, as_tensors: bool) -> "Padding":
        if not (multiple.isdigit() and 1 <= int(multiple) <= _MAX_MULTIPLE):
            raise ValueError(f"pad_multiple must be from 1 to {_MAX_MULTIPLE}, not {multiple!r}")
        items = (item.rpartition(":") for item in pad.split(","))
        values = {name.strip().lower(): _number(text) for name, _, text in items}
        return cls(values, int(multiple), as_tensors)

    def apply(self, samples: Sequence[Any], are_filler: Sequence[bool]) -> list[Any]:
        """The same samples, with their lists as long as the longest."""
        padded: set[str] = set()
        result = self._pad_within(samples, padded)
        if missing := self.values.keys() - padded - {""}:
            raise ValueError(
                f"pad names {min(missing)}, but transform doesn't return that as lists of numbers "
                "that differ only in length"
            )
        for sample in itertools.compress(result, are_filler):
            if isinstance(sample, dict) and "labels" in sample and padded & {"input_ids", "labels"}:
                sample["labels"] = _without_targets(sample["labels"])
        return result

    def _pad_within(self, samples: Sequence[Any], padded: set[str]) -> list[Any]:
        first = samples[0]
        if isinstance(first, Mapping):
            names = [name for name in first if all(name in it for it in samples)]
            columns = self._pad({name: [it[name] for it in samples] for name in names}, padded)
            rows = ({name: it[row] for name, it in columns.items()} for row in range(len(samples)))
            return [{**sample, **row} for sample, row in zip(samples, rows, strict=True)]
        if isinstance(first, tuple):
            columns = self._pad(dict(enumerate(zip(*samples, strict=True))), padded)
            return list(map(getattr(first, "_make", tuple), zip(*columns.values(), strict=True)))
        return list(self._pad({0: samples}, padded)[0])

    def _pad(self, columns: dict[Any, Sequence[Any]], padded: set[str]) -> dict[Any, Any]:
        found: dict[Any, list[NDArray[Any]]] = {}
        has_ids = "input_ids" in columns and bool(self.values.keys() & {"", "input_ids"})
        for key, column in columns.items():
            name = str(key).lower()
            goes_with_ids = has_ids and (name == "labels" or _describes_tokens(name))
            if name in self.left_alone:
                continue
            if isinstance(column[0], Mapping | tuple):
                columns[key] = self._pad_within(column, padded)
            elif name in self.values or goes_with_ids or "" in self.values:
                arrays = _lists(column)
                if arrays and (name in self.values or max(it.ndim for it in arrays) <= 2):
                    found[key] = arrays
        if has_ids and "input_ids" not in found:
            raise ValueError(
                "pad needs each sample's input_ids to be one list of numbers; if a tokenizer "
                "makes them, leave out its return_tensors"
            )
        lengths = {key: tuple(map(len, arrays)) for key, arrays in found.items()}
        varying = self._find_varying(lengths)
        for key, arrays in found.items():
            width = max(lengths[key])
            width += -width % self.multiple if lengths[key] in varying else 0
            matrix = self._fill(str(key).lower(), arrays, width, has_ids)
            columns[key] = self._finish(matrix, columns[key][0])
            padded.add(str(key).lower())
            if isinstance(key, str):
                columns[f"{key}.length"] = lengths[key]
            if key == "input_ids" and matrix.ndim == 2 and "attention_mask" not in columns:
                mask = np.arange(width) < np.array(lengths[key])[:, None]
                columns["attention_mask"] = self._finish(mask.astype(np.int64), columns[key][0])
        if has_ids and "label" in columns and "labels" not in columns and "label" not in found:
            columns["labels"] = columns["label"]
        return columns

    def _find_varying(self, lengths: dict[Any, tuple[int, ...]]) -> set[tuple[int, ...]]:
        """Those to round up. A one-hot label beside the tokens mustn't grow with them."""
        if len(every := set(lengths.values())) == 1:
            return every
        tokens = (*self.values, *_TOKENS)
        return {it for key, it in lengths.items() if len(set(it)) > 1 or str(key).lower() in tokens}

    def _value(self, name: str, is_whole: bool, has_ids: bool) -> float:
        """The one with no name is the pad token, which in some fields would be a target or a 1."""
        plain = self.values.get("", 0)
        if name in self.values:
            return self.values[name]
        if name == "labels" and is_whole:
            return plain if plain < 0 else _IGNORED_LABEL
        return 0 if has_ids and _describes_tokens(name) else plain

    def _fill(
        self, name: str, arrays: list[NDArray[Any]], width: int, has_ids: bool
    ) -> NDArray[Any]:
        filled = [it for it in arrays if len(it)] or arrays
        dtype = np.result_type(*{it.dtype for it in filled})
        is_for_model = has_ids and (name.endswith("_ids") or _describes_tokens(name))
        # torch's embeddings and losses take no narrower integers.
        if dtype.kind in "iu" and (is_for_model or name == "labels"):
            dtype = np.dtype(np.int64)
        value = self._value(name, dtype.kind == "i", has_ids)
        if not _holds(dtype, value):
            raise ValueError(f"pad, for {name}: {dtype} cannot hold {value}")
        matrix = np.full((len(arrays), width, *filled[0].shape[1:]), value, dtype)
        for row, array in zip(matrix, arrays, strict=True):
            if len(array):
                row[: len(array)] = array
        return matrix

    def _finish(self, matrix: NDArray[Any], like: Any) -> list[Any]:
        if not (self.as_tensors or is_tensor(like)):
            return list(matrix)
        tensor = sys.modules["torch"].from_numpy(matrix)
        is_narrowed = is_tensor(like) and like.dtype == sys.modules["torch"].bfloat16
        return list(tensor.bfloat16() if is_narrowed and tensor.is_floating_point() else tensor)
