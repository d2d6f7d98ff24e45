"""A Loader on a `ringfeed serve`."""

import os
from typing import Any

from . import _core, _options
from ._accelerate import is_accelerate_asking
from ._loader import Loader


class _SharedLoader(Loader):
    def _find_ranks(self) -> tuple[int, int]:
        """Joining again would lose the place, so new ranks count only if they will be refused."""
        try:
            ranks = super()._find_ranks()
        except ValueError:
            if self._ranks:
                raise
            # torch.distributed may yet be initialised. The first use asks again.
            return 0, 1
        if self._native and self._ranks:
            stats = self._native.stats()
            if ranks[1] == 1 or ranks == (stats["rank"], stats["world_size"]):
                return self._ranks
        return ranks

    def _follow_launch(self) -> None:
        """The server's share is fixed."""

    def _open(self, ranks: tuple[int, int]) -> _core.Loader:
        return self._reopen(ranks, (), *self._sources)

    @property
    def dataset(self) -> Any:
        if is_accelerate_asking():
            return None
        raise AttributeError("a shared server gives only batches; open its source as a Dataset")


def connect(
    path: _options.Path,
    *,
    output: _options.Output = "numpy",
    pin_memory: bool = False,
    device: Any = None,
    **options: Any,
) -> Loader:
    """Joins the `ringfeed serve` at that socket, at the start of its next epoch.

    The options that apply are `state`, `max_held`, `stall_timeout`, `trace` and `metrics`.
    Every consumer gets every batch, so a rank of a distributed job is refused unless the server
    was started for that rank. `world_size=1` takes the batches of any server.
    """
    if {"transform", "collate_fn"} & options.keys():
        raise TypeError("a shared server runs no Python, so it takes no transform or collate_fn")
    if "epoch" in options:
        raise TypeError("the server chooses the first epoch; to go elsewhere, call set_epoch()")
    whole = os.path.join(os.getcwdb(), os.fsencode(path))
    return _SharedLoader(whole, output=output, pin_memory=pin_memory, device=device, **options)
