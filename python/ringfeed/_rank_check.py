"""Checks that every rank reads its share, through torch.distributed's store.

A collective would hang in just the case that this is for: a loader that only one rank has.
"""

import contextlib
import math
import sys
import time
from typing import Any

# A rank that is busy, say with a checkpoint, may be late. It is seldom all the others that are.
_WAIT_FOR_ANY_OTHER = 60.0
_POLL_INTERVAL = 0.02


def default_store() -> Any:
    """torch has no public way to ask for it, so one that has moved it gives None."""
    with contextlib.suppress(AttributeError, RuntimeError, ValueError):
        return sys.modules["torch.distributed"].distributed_c10d._get_default_store()
    return None


class RankCheck:
    """`name` is the same for the same loader on each rank. A store that has gone knows nothing.

    A job may make the same loader many times, so events are counted.
    """

    def __init__(self, store: Any, name: str, rank: int, world_size: int) -> None:
        self._store = store
        self._name, self._rank, self._ranks = name, rank, range(world_size)
        self._count("made", rank, 1)

    def _count(self, event: str, rank: int, more: int = 0) -> float:
        with contextlib.suppress(RuntimeError):
            return int(self._store.add(f"ringfeed/{self._name}/{event}/{rank}", more))
        return math.inf

    def note_start(self) -> None:
        self._count("started", self._rank, 1)

    def check(self, timeout: float) -> None:
        began = time.monotonic()
        finished = self._count("finished", self._rank, 1)
        absent = [it for it in self._ranks if it != self._rank]
        while absent := [it for it in absent if self._count("started", it) < finished]:
            waited = time.monotonic() - began
            is_overdue = waited >= timeout or (
                waited >= _WAIT_FOR_ANY_OTHER
                and self._rank == 0
                and all(self._count("made", it) < finished for it in self._ranks[1:])
            )
            if is_overdue:
                raise ValueError(
                    f"rank {self._rank} has read only its share of {len(self._ranks)}, and rank "
                    f"{absent[0]} hasn't begun its own after {waited:.0f} s. To read everything on "
                    "one rank, give world_size=1; if shares are meant, give rank and world_size"
                )
            time.sleep(max(_POLL_INTERVAL, waited / 20))
