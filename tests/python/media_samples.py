"""Reads a source whole, into arrays that outlive the loader."""

import numpy as np
import ringfeed


def batches_of(source, batch_size=1, **options):
    with ringfeed.Loader(source, batch_size, **{"workers": 0, **options}) as loader:
        return [
            {
                name: it.copy() if isinstance(it, np.ndarray) else list(it)
                for name, it in batch.items()
            }
            for batch in loader
        ]


def samples_of(source, **options):
    return [{name: it[0] for name, it in batch.items()} for batch in batches_of(source, **options)]


def one(source, **options):
    (sample,) = samples_of(source, **options)
    return sample


def draws(path, count, **options):
    """The same file again and again, each time with other draws."""
    return samples_of(path, indices=[0] * count, **options)
