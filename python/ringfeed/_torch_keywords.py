"""The keywords of torch's DataLoader: as options where they mean the same, and else as advice."""

from collections.abc import Mapping
from typing import Any

_SHARDING = (
    "a Loader takes its rank's share by itself, so give shuffle=True or False in its place, and "
    "any seed or drop_last; set_epoch() isn't needed"
)

# By the name of the sampler's class, or of one that it derives from.
_FOR_SAMPLERS = {
    "DistributedSampler": _SHARDING,
    "WeightedRandomSampler": (
        "give sample_weights=sampler.weights, or sample_weights='balanced' for an image folder, "
        "with shuffle=True"
    ),
    "SubsetRandomSampler": (
        "give indices=sampler.indices and shuffle=True, or load a part from Dataset.split()"
    ),
    "RandomSampler": "give shuffle=True",
    "SequentialSampler": "leave it out, since that is the order without shuffle",
}
_DROP_IN = "ringfeed.torch.DataLoader takes a Dataset with it"
_FOR_OTHER_SAMPLERS = (
    f"give a fixed order as indices=list(sampler), or weights as sample_weights; {_DROP_IN}"
)

_ADVICE = {
    "batch_sampler": (
        "give batch_size, shuffle and drop_last, or buckets or max_tokens for samples of "
        f"similar length; {_DROP_IN}"
    ),
    "generator": "give seed=generator.initial_seed(), which fixes the order and all augmentation",
    "worker_init_fn": (
        "random, NumPy and torch are seeded for each sample, from seed; any other setting up can "
        "go in transform's first call"
    ),
    "timeout": "give stall_timeout, the seconds after which a worker on one sample is replaced",
    "pin_memory_device": "give pin_memory=True, or device to have the batches delivered there",
}


def _refusal(name: str, advice: str) -> TypeError:
    return TypeError(f"a Loader takes no {name}: {advice}")


def _advise_on_sampler(sampler: Any) -> TypeError:
    kinds = (kind.__name__ for kind in type(sampler).__mro__)
    known = next((kind for kind in kinds if kind in _FOR_SAMPLERS), None)
    return _refusal(known or "sampler", _FOR_SAMPLERS[known] if known else _FOR_OTHER_SAMPLERS)


def _set(options: dict[str, Any], name: str, value: Any, keyword: str) -> None:
    if options.setdefault(name, value) != value:
        raise TypeError(f"{keyword} means {name}={value!r}, but {name} is {options[name]!r}")


def translate(given: Mapping[str, Any], runs_python: bool) -> dict[str, Any]:
    """The options, with none of torch's keywords. Each of those may be at its default."""
    options = {name: it for name, it in given.items() if it is not None}
    if "sampler" in options:
        raise _advise_on_sampler(options["sampler"])
    for name, advice in _ADVICE.items():
        if options.pop(name, 0) not in (0, ""):
            raise _refusal(name, advice)
    if options.pop("drop_last", False):
        _set(options, "last_batch", "discard", "drop_last")
    if "num_workers" in options:
        _set(options, "workers", options.pop("num_workers"), "num_workers")
    if "prefetch_factor" in options:
        factor, workers = options.pop("prefetch_factor"), options.get("workers", "auto")
        if workers == "auto":
            raise TypeError(
                "prefetch_factor needs num_workers; prefetch is the number for all workers together"
            )
        if int(workers):
            _set(options, "prefetch", factor * int(workers), "prefetch_factor")
    # Only Python that has changed since the last epoch could tell new workers from the old.
    if not options.pop("persistent_workers", True) and runs_python and options.get("workers") != 0:
        raise _refusal(
            "persistent_workers=False",
            "its workers last, with transform and collate_fn as they were when it was made; "
            "leave it out, and make a new Loader if those change",
        )
    options.pop("in_order", None)  # False only allows another order
    return options
