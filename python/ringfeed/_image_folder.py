"""torchvision's ImageFolder as a native source, with its files, labels and transform."""

import contextlib
import functools
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _compose, _options

_MODULE = "torchvision.datasets.folder"


def _layers(dataset: Any) -> list[Any]:
    """Any Subsets, outermost first, and then what they are of."""
    kind = type(dataset)
    is_subset = (kind.__module__, kind.__name__) == ("torch.utils.data.dataset", "Subset")
    return [dataset, *_layers(dataset.dataset)] if is_subset else [dataset]


def is_one(dataset: object) -> bool:
    kinds = type(_layers(dataset)[-1]).__mro__
    return any((it.__module__, it.__name__) == (_MODULE, "ImageFolder") for it in kinds)


def _check_is_plain(folder: Any) -> None:
    kind = type(folder)
    own = [it for it in ("__getitem__", "__len__") if getattr(kind, it).__module__ != _MODULE]
    own += ["__getitems__"] * hasattr(kind, "__getitems__")
    own += ["loader"] * (getattr(folder.loader, "__module__", None) != _MODULE)
    own += ["target_transform"] * (folder.target_transform is not None)
    if own:
        raise ValueError(
            f"this {kind.__name__} has its own {own[0]}, which has no native equal; remove that, "
            "or use ringfeed.torch.DataLoader"
        )


def describe(dataset: Any, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Its folder, and the options with which that gives what it does. Pillow turns no photo."""
    folder = _layers(dataset)[-1]
    _check_is_plain(folder)
    root = os.fsdecode(folder.root)
    own = {"format": "folder", "classes": os.path.abspath(root)}
    if options.get("image") is None:
        ops = "decode" if folder.transform is None else _compose.to_ops(folder.transform)
        options = {**options, "image": f"ignore_orientation, {ops}"}
    return root, own | options


def find_samples(dataset: Any, paths: list[str], labels: NDArray[Any]) -> NDArray[np.int64] | None:
    """Where each of its samples is among the folder's own, or None if they are all in place."""
    *subsets, folder = _layers(dataset)
    places = {os.path.normpath(path): at for at, path in enumerate(paths)}
    known, found = labels.tolist(), []
    for path, label in folder.samples:
        at = places.get(os.path.abspath(path))
        if at is None or known[at] != label:
            raise ValueError(
                f"the ImageFolder has {path} with the label {label}, but ringfeed "
                f"{'passes over that file' if at is None else f'would label it {known[at]}'}; "
                "list its samples in a text file, as lines of 'PATH LABEL', and load that"
            )
        found.append(at)
    indices = np.array(found, np.int64)
    for subset in reversed(subsets):
        indices = indices[np.asarray(subset.indices, np.int64)]
    return None if np.array_equal(indices, np.arange(len(paths))) else indices


@functools.cache
def _advise() -> None:
    _options.logger.warning(
        "this ImageFolder and its transform have a native equal, which is several times as fast: "
        "use ringfeed.Loader(dataset, batch_size, shuffle=True) in place of the DataLoader"
    )


def advise_once(dataset: Any) -> None:
    """A subclass may lack any attribute, and advice must never stop a DataLoader."""
    with contextlib.suppress(Exception):
        if is_one(dataset) and _layers(dataset)[-1].transform is not None:
            describe(dataset, {})
            _advise()
