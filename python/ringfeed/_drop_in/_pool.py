"""Supervised workers that answer tickets, for loaders whose dataset is a Python object."""

import dataclasses
import functools
import math
import os
import re
import signal
import threading
import time
import traceback
import weakref
from collections.abc import Sequence
from typing import Any

from .. import _core, _options
from .._batch import _ahead, _serialized
from .._batch._mover import Mover
from .._workers._zygote import Zygote
from ._job import Job
from ._journal import START, Journal
from ._plans import Place
from ._stats import Stats
from ._ticket import Ticket, pack_ticket

_SHUTDOWN_TICKET = b""

_POLL_INTERVAL = 0.05
_SHUTDOWN_TIMEOUT = 1.0

_LOSS = re.compile(r"((?:worker (\d+)|the server) \(pid \d+\) .*); (?:redoing|replacing|starting)")


@dataclasses.dataclass
class Supervision:
    """The options that the drop-ins add. None leaves one at the library's default."""

    stall_timeout: float | None = None
    memory: int | str | None = None
    on_error: str = "raise"
    max_errors: int = 100
    bpf: str | None = None

    def __post_init__(self) -> None:
        _core.settle_ranks(self.settings())  # for its check of their syntax

    def settings(self) -> dict[str, bytes]:
        return _options.encode_options({**vars(self), "rank": 0, "world_size": 1})

    @property
    def skips(self) -> bool:
        return self.on_error == "skip"


@dataclasses.dataclass(eq=False)
class Promise:
    """Its ticket is done even if nobody waits, since that moves the worker's generators on."""

    ticket: Any
    worker: int
    answer: Any = None
    is_resolved: bool = False


def _is_from_a_handler(error: Exception) -> bool:
    handlers = {getattr(signal.getsignal(it), "__code__", None) for it in signal.valid_signals()}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


def _shut_down_workers(native: _core.Loader, workers: int) -> None:
    """A worker may hold a lock that it shares with the trainer, so it is let finish."""
    deadline = time.monotonic() + _SHUTDOWN_TIMEOUT
    native.seek_epoch(0)
    for worker in range(workers):
        native.submit(_SHUTDOWN_TICKET, worker)
    while workers and (left := deadline - time.monotonic()) > 0:
        workers -= bool(native.next(left))


def _end(native: _core.Loader, zygote: Zygote, workers: int, stats: Stats, owner: int) -> None:
    try:
        if owner == os.getpid():
            stats.note_end(native.stats())
            _shut_down_workers(native, workers)
    except Exception as error:
        _options.logger.debug("the workers were ended without notice: %s", error)
    finally:
        native.close()
        zygote.close()


def _log(losses: dict[int | None, str], level: int, line: str) -> None:
    if loss := _LOSS.match(line):
        losses[int(loss[2]) if loss[2] else None] = loss[1]
    _options.log(level, line)


@dataclasses.dataclass
class PoolSettings:
    job: Job
    workers: int
    depth: int  # batches that are made ahead of the one that is waited for
    supervision: Supervision
    is_forked: bool
    libraries: Sequence[str]  # that a clean interpreter imports once, for all the workers
    any_order: bool = False
    mover: Mover | None = None


class Pool:
    """Its workers end at close(), or with its last reference."""

    def __init__(self, settings: PoolSettings, stats: Stats) -> None:
        self._job, workers = settings.job, settings.workers
        self._lock = threading.RLock()
        self._promises: dict[int, Promise] = {}  # for each ticket that is yet to be answered
        self._arrived: list[Any] = []
        self._turns = [0] * workers
        self._sent = 0
        self._has_failed = False
        self._owner = os.getpid()
        self._losses: dict[int | None, str] = {}
        self.generators = [b""] * workers  # as of the latest batch to have arrived from each
        self._journal = Journal(settings.depth + 2)
        self._job.attach(self._journal, workers, settings.is_forked)
        # A sum that is split among fewer threads than torch's workers use would round differently.
        zygote = Zygote(self._job, settings.is_forked, settings.libraries, caps_threads=False)
        self._zygote = zygote
        shape = {"submit": True, "workers": workers, "prefetch": settings.depth + 1}
        options = settings.supervision.settings() | _options.encode_options(shape)
        arguments = ((), options, functools.partial(_log, self._losses), None, None, zygote.connect)
        self._native = _ahead.open_loader(arguments, settings.mover, self._unpack)
        self._end = weakref.finalize(self, _end, self._native, zygote, workers, stats, self._owner)
        stats.follow(self)
        if settings.any_order:
            self._native.accept_any_order()

    def _unpack(self, batch: _core.Batch | _ahead.Transfer, must_copy: bool) -> Any:
        if isinstance(batch, _ahead.Transfer):
            return batch.take()
        return _serialized.unpack(batch, must_copy)

    def start_from(self, place: Place) -> None:
        """Where each worker's next epoch begins. Nothing may be in flight."""
        self.generators = place.latest_generators().copy()
        for worker, states in enumerate(place.generators):
            self._journal.write(worker, START, states)

    def submit(self, ticket: Ticket, worker: int) -> Promise:
        promise = Promise(ticket, worker)
        with self._lock:
            number, turn = self._sent, self._turns[worker]
            sending = map(self._native.submit, [pack_ticket(ticket._replace(turn=turn))], [worker])
            # Unpacking isn't a call, so Ctrl-C can't land between the ticket and its counts.
            (_,), self._sent, self._turns[worker] = sending, number + 1, turn + 1
            self._promises[number] = promise
        return promise

    def _resolve(self, batch: Any, must_copy: bool) -> None:
        if not (promise := self._promises.get(batch.step)):
            return
        try:
            answer = self._unpack(batch, must_copy)
        except Exception as error:
            # It may be a signal handler's, and then the batch is sound.
            if _is_from_a_handler(error):
                raise
            answer = _serialized.Failure.catch(error, "while the trainer unpacked the batch")
        if not isinstance(answer, _serialized.Failure) and answer[1].generators:
            self.generators[promise.worker] = answer[1].generators
        promise.answer, promise.is_resolved = answer, True
        del self._promises[batch.step]

    def _receive(self, timeout: float) -> None:
        if not self._arrived:
            try:
                # No bytecode runs between the call and the store, so Ctrl-C can't lose a batch.
                self._arrived.extend(map(self._native.next, [timeout]))
            except Exception as error:
                self._has_failed = not _is_from_a_handler(error)
                self._zygote.advise(error)
                raise
        if self._arrived[0]:
            self._resolve(*self._arrived[0])
        self._arrived.clear()

    def drain(self, timeout: float) -> bool:
        """Lets the workers finish the last epoch's tickets. It is false after `timeout`."""
        deadline = time.monotonic() + timeout
        with self._lock:
            while self._promises and (left := deadline - time.monotonic()) > 0:
                self._receive(min(left, _POLL_INTERVAL))
            self._losses.clear()
            return not self._promises

    def wait(self, promises: Sequence[Promise], timeout: float = math.inf) -> Promise | None:
        """The first of them to be resolved, or None after `timeout`."""
        deadline = time.monotonic() + timeout
        while True:
            with self._lock:
                for promise in promises:
                    if promise.is_resolved:
                        return promise
                if (left := deadline - time.monotonic()) <= 0:
                    return None
                self._receive(min(left, _POLL_INTERVAL))

    @property
    def is_broken(self) -> bool:
        return self._has_failed or not self._end.alive or self._owner != os.getpid()

    def stats(self) -> dict[str, Any] | None:
        return self._native.stats() if self._end.alive else None

    def loss_of(self, worker: int) -> str:
        """In the server's words."""
        return self._losses.get(worker) or self._losses.get(None, "")

    def close(self) -> None:
        self._end()
