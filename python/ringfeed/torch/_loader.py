from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import torch.utils.data

from .. import _image_folder
from .._drop_in._pool import Supervision
from . import _state
from ._iterator import Iterator

_Sample = TypeVar("_Sample", covariant=True)


class DataLoader(torch.utils.data.DataLoader[_Sample]):  # type: ignore[misc]
    """torch's DataLoader, with its batches, and workers that are replaced if they die or stall.

    A worker may spend `stall_timeout` seconds on one sample. `memory` bounds the batches in flight.
    With `on_error="skip"`, up to `max_errors` samples in an epoch that raise or crash are replaced.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        stall_timeout: float | None = None,
        memory: int | str | None = None,
        on_error: str = "raise",
        max_errors: int = 100,
        bpf: str | None = None,
    ) -> None:
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
        )
        _image_folder.advise_once(dataset)
        self.in_order = in_order
        self._supervision = Supervision(stall_timeout, memory, on_error, max_errors, bpf)
        # Lightning rebuilds a loader from the attributes that are named as its arguments are.
        for name, value in vars(self._supervision).items():
            if not hasattr(self, name):
                setattr(self, name, value)
        if self._supervision.skips and isinstance(dataset, torch.utils.data.IterableDataset):
            raise ValueError(
                "on_error='skip' needs a map-style dataset: an iterator that has raised seldom "
                "goes on, so the rest of its samples would be lost"
            )

    def _get_iterator(self) -> Iterator:
        return Iterator(self, self._supervision)

    def stats(self) -> dict[str, Any]:
        """As a native loader's, with totals over all epochs."""
        return _state.history_of(self).stats.report()

    def state_dict(self) -> dict[str, Any]:
        """The place after the batches that the latest iterator has yielded."""
        return _state.save(self)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The next iterator goes on from there. A map-style dataset reads nothing that it skips."""
        _state.load(self, state_dict)
        self._iterator = None
