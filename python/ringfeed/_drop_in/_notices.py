"""Warnings about a Python dataset: noticed in its workers, and given once for each loader."""

import contextlib
import os
import resource
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

from .._generators import generator_state, was_reseeded

_MIB = 1 << 20
_FIRST_STEP = 8 * _MIB
_QUIET_GROWTH = 64 * _MIB
_MIN_RISES = 4
_POLL_INTERVAL = 0.005


def size_phrase(size: int) -> str:
    return f"{size / _MIB:,.0f} MiB"


def _depth_of_user() -> int:
    frame: Any = sys._getframe(1)
    depth = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("ringfeed.", "torch.")):
        frame, depth = frame.f_back, depth + 1
    return depth


class Notices:
    def __init__(self) -> None:
        self._topics: set[str] = set()

    def warn(self, topic: str, message: str) -> None:
        if topic not in self._topics:
            self._topics.add(topic)
            warnings.warn(f"ringfeed: {message}", stacklevel=_depth_of_user())


class CopiedGenerators:
    """Made before `worker_init_fn`, to find those that are drawn from just as they came."""

    def __init__(self, copies: dict[str, Any]) -> None:
        self._suspects = {name: (it, generator_state(it)) for name, it in copies.items()}
        self._batches = 0

    def forget_changed(self) -> dict[str, tuple[Any, Any]]:
        suspects = self._suspects.items()
        changed = {name: it for name, it in suspects if generator_state(it[0]) != it[1]}
        self._suspects = {name: it for name, it in suspects if name not in changed}
        return changed

    def look(self) -> Iterator[tuple[str, str]]:
        self._batches += 1
        if self._suspects and self._batches.bit_count() == 1:
            for name, (generator, before) in self.forget_changed().items():
                if not was_reseeded(generator, before):
                    yield (
                        name,
                        f"{name} is a random generator that is copied into every worker, so "
                        "workers and epochs repeat the same numbers. Unless that is meant, seed it "
                        "in each worker",
                    )


def _private_bytes() -> int:
    """Unlike the resident size, it shows pages that are copied on writing after a fork."""
    sizes = {}
    with contextlib.suppress(OSError), open("/proc/self/smaps_rollup") as rollup:
        sizes = {name: size for name, size, *_ in map(str.split, rollup)}
    return 1024 * int(sizes.get("Pss_Anon:", sizes.get("Anonymous:", 0)))


class Growth:
    """Measuring takes milliseconds, so it waits until the worker has touched enough new pages."""

    def __init__(self) -> None:
        self._touched = self._count_touched()
        self._step = _FIRST_STEP
        self._first = self._peak = self._rises = self._largest_batch = 0
        self._has_told = False
        self._next_look = 0.0

    @staticmethod
    def _count_touched() -> int:
        """A huge page is only one fault, and a copied page adds nothing to the resident size."""
        usage = resource.getrusage(resource.RUSAGE_SELF)
        return usage.ru_minflt * resource.getpagesize() + usage.ru_maxrss * 1024

    def note_batch(self, size: int) -> None:
        self._largest_batch = max(self._largest_batch, size)

    def look(self) -> Iterator[tuple[str, str]]:
        if (now := time.monotonic()) < self._next_look:
            return
        self._next_look, touched = now + _POLL_INTERVAL, self._count_touched()
        # The first batch pays for imports and for the allocator's own growth.
        if self._has_told or not self._largest_batch or touched - self._touched < self._step:
            return
        self._touched, size = touched, _private_bytes()
        self._first = self._first or size
        has_risen = size > self._peak + _MIB
        self._step = _FIRST_STEP if has_risen else 2 * self._step
        self._rises += has_risen
        self._peak = max(self._peak, size)
        allowed = _QUIET_GROWTH + 4 * self._largest_batch
        if self._rises > _MIN_RISES and size - self._first > allowed:
            self._has_told = True
            yield (
                "growth",
                f"a worker's private memory keeps growing: from {size_phrase(self._first)} to "
                f"{size_phrase(size)} in pid {os.getpid()}. The dataset may cache or leak what it "
                "reads, or a fork may be copying Python objects as it touches them",
            )
