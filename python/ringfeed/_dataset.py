import copy
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core, _huggingface, _image_folder, _options
from ._fields import Ragged, shape_ragged, unpack_fields
from ._tuples import AsTuple, Tuples
from .errors import DataChangedError

# In the order in which they are tried, and in lower case.
_TARGET_NAMES = ("label", "cls", "target", "class", "image/class/label", "labels", "targets", "y")

# A label may come with a large record.
_TARGETS_AT_ONCE = 256


def _scan(
    sources: tuple[bytes, ...], settings: dict[str, bytes], chosen: Any, **options: Any
) -> Iterator[dict[str, Any]]:
    """Batches in order, read here, with none of the options that change samples or their order."""
    wanted = _options.DESCRIBING - ({"seq_len"} if _options.is_on(settings, "packing") else set())
    settings = {name: it for name, it in settings.items() if name in wanted}
    settings |= _options.encode_options(dict(options, world_size=1, workers=0))
    loader = _core.Loader(sources, settings, _options.log, chosen, None, None)
    while delivery := loader.next(-1):
        yield unpack_fields(delivery[0], "numpy", copy=True)


def _listed_indices(
    sources: tuple[bytes, ...], settings: dict[str, bytes], listed: _options.Path
) -> NDArray[np.int64]:
    """Only the library reads them from text or a file. With no fields it reads nothing more."""
    batches = _scan(sources, settings, None, indices=listed, fields="__index__", batch_size=1 << 16)
    return np.concatenate([batch["__index__"] for batch in batches])


def _mixed(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser, which maps no two numbers to one."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        numbers = (numbers ^ (numbers >> np.uint64(shift))) * np.uint64(factor)
    return numbers


def _permutation(count: int, seed: int) -> NDArray[np.intp]:
    """NumPy's generators may change between its versions, and a split must not."""
    if not 0 <= operator.index(seed) < 2**64:
        raise ValueError(f"seed must be from 0 to 2**64 - 1, not {seed}")
    steps = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return np.argsort(_mixed(_mixed(np.array([seed], np.uint64)) + steps))


def _part_sizes(lengths: Iterable[float], total: int) -> list[int]:
    """As torch's random_split has them."""
    given = np.asarray(lengths)
    if given.ndim != 1 or given.dtype.kind not in "iuf":
        raise TypeError(f"split takes a length for each part, as in [0.9, 0.1], not {lengths!r}")
    parts = given.tolist()
    if given.dtype.kind != "f" and sum(parts) == total and min(parts) >= 0:
        return list(parts)
    if not (parts and min(parts) >= 0 and math.isclose(sum(parts), 1)):
        raise ValueError(
            f"lengths must be fractions that add up to 1, or counts that add up to {total}, "
            f"not {parts}"
        )
    sizes = [math.floor(total * part) for part in parts]
    wanting = [at for at, part in enumerate(parts) if part]
    for turn in range(total - sum(sizes)):
        sizes[wanting[turn % len(wanting)]] += 1
    return sizes


class Dataset:
    """Random access to native sources: `dataset[i]` is a dict with that sample's fields.

    It takes the options that describe or transform a sample, and reads in the calling thread. It
    can be pickled, and used after a fork. One that is made from another has the same samples, and
    the other's options where it is given none.
    """

    def __init__(
        self,
        source: "_options.Source | Dataset",
        *,
        output: _options.Output | None = None,
        as_tuple: AsTuple = None,
        **options: Any,
    ) -> None:
        if "transform" in options:
            raise TypeError("a Dataset takes no transform; give that to the Loader")
        folder = source if _image_folder.is_one(source) else None
        if folder is not None:
            source, options = _image_folder.describe(folder, options)
            names = options["image"] if isinstance(options["image"], dict) else ["image"]
            output = output or "torch"
            as_tuple = (*names, "label") if as_tuple is None else as_tuple
        self._options = _options.anchor_options(options)
        indices = self._options.pop("indices", None)
        self._indices: NDArray[np.int64] | None = None
        self._targets: NDArray[Any] | None = None
        self._output, self._as_tuple = inherit_form(source, output, as_tuple)
        # Its owner knows nothing of the order in the files.
        self._is_foreign: bool = getattr(source, "_is_foreign", _huggingface.is_dataset(source))
        if isinstance(source, Dataset):
            self._sources: tuple[bytes, ...] = source._sources
            self._options, self._indices = source._options | self._options, source._indices
        else:
            if self._is_foreign:
                source, self._indices = _huggingface.describe(source, self._options)
            self._sources = _options.anchor_sources(source)
        self._open()
        if folder is not None:
            native: Any = self._native
            self._is_foreign = True
            self._indices = _image_folder.find_samples(folder, native.files()[1:], self.targets)
            self._targets = None
        if indices is not None:
            self._indices = self.subset(indices)._indices

    def _open(self) -> None:
        settings = _options.encode_options(self._options)
        native = _core.Dataset(self._sources, settings, _options.log)
        self._native: _core.Dataset | None = native
        self._facts = native.facts()
        self._tuples = Tuples(self._as_tuple, settings) if self._as_tuple else None

    def __getstate__(self) -> dict[str, Any]:
        return {
            **vars(self),
            "_native": None,
            "_targets": None,
            "_facts": self._facts["fingerprint"],
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()
        if self._facts["fingerprint"] != state["_facts"]:
            raise DataChangedError("the dataset's files have changed since it was pickled")

    def __copy__(self) -> "Dataset":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __len__(self) -> int:
        return int(self._facts["samples"]) if self._indices is None else len(self._indices)

    def __getitem__(self, index: int) -> Any:
        if self._native is None:
            raise ValueError("the dataset is closed")
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"there is no sample {position} in a dataset of {len(self)}")
        position %= len(self)
        batch = self._native.read(
            position if self._indices is None else int(self._indices[position])
        )
        fields = unpack_fields(batch, self._output)
        if "image" in self._options:
            shape_ragged(fields)
        sample = {name: rows[0] for name, rows in fields.items()}
        return self._tuples.pick(sample) if self._tuples else sample

    def __enter__(self) -> "Dataset":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Dataset({len(self)} samples of {', '.join(self.fields)})"

    @property
    def fields(self) -> list[str]:
        """The names of the data's fields."""
        return list(self._facts["fields"])

    @property
    def classes(self) -> list[str] | None:
        """What each label stands for, in an image folder, or in a list or table that says."""
        return list(self._facts["classes"]) or None

    @property
    def targets(self) -> NDArray[Any]:
        """Each sample's label, in a read-only array. No image is decoded, nor a folder's opened."""
        if self._targets is None:
            parts = list(self._read_targets()) if len(self) else [np.zeros(0, np.int64)]
            self._targets = np.concatenate(parts)
            self._targets.flags.writeable = False
        return self._targets

    def _find_target(self) -> str:
        for usual in _TARGET_NAMES:
            for name in self.fields:
                if usual in (name.lower(), name.lower().rpartition(".")[2]):
                    return name
        raise AttributeError(
            f"there are no targets, since none of {', '.join(self.fields)} is named as labels are"
        )

    def _read_targets(self) -> Iterator[NDArray[Any]]:
        name, settings = self._find_target(), _options.encode_options(self._options)
        options = {it: settings.get(it) for it in ("dtype", "max_errors")}
        options |= {"fields": name.encode(), "batch_size": b"%d" % _TARGETS_AT_ONCE}
        for batch in _scan(self._sources, settings, self._indices, **options):
            if isinstance(batch[name], Ragged):
                raise AttributeError(f"there are no targets, since {name} differs in length")
            labels = np.asarray(batch[name])
            if np.any(damaged := batch.get("__substitute__", False)):
                labels = labels.astype(np.result_type(labels.dtype, np.int8))
                labels[damaged] = "" if labels.dtype.kind == "U" else -1
            yield labels

    def split(self, lengths: Iterable[float], seed: int = 0) -> list["Dataset"]:
        """Random subsets of these fractions or counts, which have each sample once between them.

        They depend on nothing but the dataset's length, `lengths` and `seed`.
        """
        ends = np.cumsum(_part_sizes(lengths, len(self)))
        return [self.subset(it) for it in np.split(_permutation(len(self), seed), ends[:-1])]

    def subset(self, indices: Any) -> "Dataset":
        """These samples, in this order. Their `__index__` stays that of the whole dataset."""
        if isinstance(indices, slice):
            indices = range(*indices.indices(len(self)))
        elif _options.is_path(indices):
            indices = _listed_indices(
                self._sources, _options.encode_options(self._options), indices
            )
        chosen = _options.index_array(indices)
        outside = chosen[(chosen < -len(self)) | (chosen >= len(self))]
        if outside.size:
            raise IndexError(f"there is no sample {outside[0]} in a dataset of {len(self)}")
        part = copy.copy(self)
        part._targets = None
        part._indices = (
            chosen % max(len(self), 1) if self._indices is None else self._indices[chosen]
        )
        return part

    def close(self) -> None:
        """Closes it. Subsets that were taken from it stay open."""
        self._native = None


def inherit_form(
    source: object, output: _options.Output | None, as_tuple: AsTuple
) -> tuple[_options.Output, AsTuple]:
    """`output` and `as_tuple`, which are a Dataset's unless they are given."""
    if isinstance(source, Dataset):
        output = source._output if output is None else output
        as_tuple = source._as_tuple if as_tuple is None else as_tuple
    output = "numpy" if output is None else output
    _options.check_output(output)
    return output, as_tuple


def spread_weights(dataset: Dataset, weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """The library wants one for each sample of the whole, but a subset's may be only its own."""
    total, indices = dataset._facts["samples"], dataset._indices
    is_for_whole = len(weights) == total and not dataset._is_foreign
    if indices is None or is_for_whole or len(weights) != len(indices):
        return weights
    repeats = np.maximum(np.bincount(indices, minlength=total), 1)
    return np.bincount(indices, weights, total) / repeats
