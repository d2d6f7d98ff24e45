"""Answers tickets inside the trainer, unsupervised: in its own thread, or in a pool of them."""

import math
import queue
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from .._batch._serialized import Failure
from ._pool import Promise


class _Unsupervised:
    is_broken = False

    def loss_of(self, worker: int) -> str:
        return ""


class InlinePool(_Unsupervised):
    def __init__(self, answer: Callable[[Any], Any]) -> None:
        self._answer = answer

    def submit(self, ticket: Any, worker: int) -> Promise:
        return Promise(ticket, worker)

    def wait(self, promises: Sequence[Promise], timeout: float = math.inf) -> Promise | None:
        promise = promises[0]
        if not promise.is_resolved:
            promise.answer, promise.is_resolved = self._answer(promise.ticket), True
        return promise

    def close(self) -> None:
        """It has nothing to end."""


_Queue = queue.SimpleQueue["weakref.ref[Promise] | None"]


def _serve(
    tickets: _Queue, begin: Callable[[], None], answer: Callable[[Any], Any], resolved: Any
) -> None:
    begin()
    while reference := tickets.get():
        if promise := reference():
            try:
                promise.answer = answer(promise.ticket)
            except BaseException as error:
                promise.answer = Failure.catch(error, "in a thread of the pool")
            with resolved:
                promise.is_resolved = True
                resolved.notify_all()
        del promise


def _stop_threads(tickets: _Queue, threads: int) -> None:
    for _ in range(threads):
        tickets.put(None)


class ThreadPool(_Unsupervised):
    """The standard ones would need /dev/shm, or hold up the trainer's exit for a stuck thread."""

    def __init__(
        self, answer: Callable[[Any], Any], threads: int, begin: Callable[[], None]
    ) -> None:
        self._tickets = _Queue()
        self._resolved = threading.Condition()
        self._stop_threads = weakref.finalize(self, _stop_threads, self._tickets, threads)
        arguments = (self._tickets, begin, answer, self._resolved)
        for _ in range(threads):
            threading.Thread(None, _serve, "ringfeed-worker", arguments, daemon=True).start()

    def submit(self, ticket: Any, worker: int) -> Promise:
        promise = Promise(ticket, worker)
        self._tickets.put(weakref.ref(promise))
        return promise

    def wait(self, promises: Sequence[Promise], timeout: float = math.inf) -> Promise | None:
        with self._resolved:
            return self._resolved.wait_for(
                lambda: next((it for it in promises if it.is_resolved), None),
                None if timeout == math.inf else timeout,
            )

    def close(self) -> None:
        self.is_broken = True
        self._stop_threads()
