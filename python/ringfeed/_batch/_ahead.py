"""Fetches batches ahead of the trainer, for a thread to run a mover on.

Only the trainer's thread calls the native loader, so logs, signals and errors stay there.
"""

import collections
import functools
import os
import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any, cast

from .. import _core
from ._mover import Mover

AHEAD = 2

# A signal may land on another thread, and then only looking finds it.
_POLL_INTERVAL = 0.05


class Transfer:
    """One answer from the native loader, on its way to the trainer."""

    def __init__(self, place: tuple[int, ...]) -> None:
        self.place = place  # the loader's, before this answer
        self.answer: list[Any] = []
        self.batch: Any = None
        self.step = 0
        self.is_started = self.is_end = self.is_dropped = self.is_done = False
        self._hand_over: Callable[[], Any] = lambda: None
        self.error: BaseException | None = None
        # Unlike an Event, a bare lock is sound wherever Ctrl-C lands.
        self.done_lock = threading.Lock()
        self.done_lock.acquire()

    def run(self, mover: Mover) -> None:
        if self.is_done:
            return
        try:
            if not (self.is_dropped or self.is_end or self.error):
                self._hand_over = mover.move(self.batch)
        except Exception as error:
            self.error = error
        self.batch = None
        self.is_done = True
        self.done_lock.release()

    def take(self) -> Any:
        if self.error is None:
            return self._hand_over()
        try:
            raise self.error
        finally:
            self.error = None


class _Copier:
    def __init__(self, mover: Mover) -> None:
        self.transfers: queue.SimpleQueue[Transfer | None] = queue.SimpleQueue()
        self._mover = mover
        self._pid = os.getpid()
        self._thread = threading.Thread(target=self._run, name="ringfeed-copier", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        self._mover.enter_thread()
        while transfer := self.transfers.get():
            transfer.run(self._mover)
            del transfer

    def wait(self, transfer: Transfer) -> None:
        while not transfer.is_done:
            if self._thread.is_alive():
                transfer.done_lock.acquire(timeout=_POLL_INTERVAL)
            else:
                transfer.run(self._mover)

    def is_inherited(self) -> bool:
        return self._pid != os.getpid()

    def stop(self) -> None:
        self.transfers.put(None)
        # The garbage collector may call this on any thread.
        if not self.is_inherited() and self._thread is not threading.current_thread():
            self._thread.join()


class Ahead:
    """Stands in for a `_core.Loader`, and shows the place of the next batch that it will give.

    With `in_thread` false nothing is fetched ahead, and the caller makes the copies.
    """

    def __init__(
        self,
        open_native: Callable[[], _core.Loader],
        unpack: Callable[..., Any],
        mover: Mover,
        in_thread: bool,
    ) -> None:
        self._open_native = open_native
        self._native = open_native()
        self._unpack = weakref.WeakMethod(unpack)
        self._mover = mover
        self._in_thread = in_thread
        self._copier: _Copier | None = None
        self._transfers: collections.deque[Transfer] = collections.deque()
        self._has_begun = self._has_failed_ahead = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._native, name)

    def _begin(self) -> None:
        self._mover.begin()
        if self._in_thread and not self._copier:
            self._copier = _Copier(self._mover)
            weakref.finalize(self, self._copier.stop)
        self._has_begun = True

    def _fetch(self, timeout: float) -> bool:
        """Starts one more transfer. If it is interrupted, the next call finishes the same one."""
        if not self._transfers or self._transfers[-1].is_started:
            self._transfers.append(Transfer(self._native.place()))
        transfer = self._transfers[-1]
        if transfer.answer in ([], [False]):
            transfer.answer.clear()
            self._has_failed_ahead = False
            # No bytecode runs between the call and the store, so Ctrl-C can't lose a batch there.
            transfer.answer.extend(map(self._native.next, [timeout]))
        if transfer.answer == [False]:
            return False
        transfer.is_end = transfer.answer == [None]
        if not transfer.is_end and (unpack := self._unpack()):
            transfer.step = transfer.answer[0][0].step
            try:
                transfer.batch = unpack(*transfer.answer[0])
            except Exception as error:
                transfer.error = error
        if self._copier:
            self._copier.transfers.put(transfer)
        else:
            transfer.run(self._mover)
        transfer.is_started = True
        transfer.answer.clear()
        return True

    def _fetch_ahead(self) -> None:
        """The loader's own errors come again when the trainer gets there, so they are dropped."""
        transfers = self._transfers
        try:
            while not transfers[-1].is_started or (
                len(transfers) <= AHEAD and not transfers[-1].is_end
            ):
                if not self._fetch(0):
                    break
        except MemoryError:
            self._has_failed_ahead = True
        except Exception:
            try:
                self._fetch(0)
            except Exception:
                self._has_failed_ahead = True
            else:
                raise  # a signal handler's

    def next(self, timeout: float) -> Any:
        if self._copier and self._copier.is_inherited():
            return self._native.next(timeout)  # which refuses
        if not self._has_begun:
            self._begin()
        if not (self._transfers and self._transfers[0].is_started) and not self._fetch(timeout):
            return False
        transfer = self._transfers[0]
        if self._copier:
            self._fetch_ahead()
            self._copier.wait(transfer)
        if transfer.is_dropped:
            raise RuntimeError("the loader moved on, or closed, while this batch was being copied")
        del self._transfers[0]  # after a call, such as popleft(), Ctrl-C could land and lose it
        return None if transfer.is_end else (transfer, False)

    def place(self) -> tuple[int, ...]:
        return self._transfers[0].place if self._transfers else self._native.place()

    def _drop_transfers(self) -> None:
        transfers = list(self._transfers)
        self._transfers.clear()
        for transfer in transfers:
            transfer.is_dropped = True
        if self._copier and not self._copier.is_inherited():
            # Until then they hold slots, which the next batch may need.
            for transfer in transfers:
                if transfer.is_started:
                    self._copier.wait(transfer)

    def _seek_with(self, move: Callable[[_core.Loader], None]) -> None:
        """A native error is final, but one that the trainer never reached mustn't stop it."""
        native = self._open_native() if self._has_failed_ahead else self._native
        move(native)
        old, self._native, self._has_failed_ahead = self._native, native, False
        self._drop_transfers()
        if old is not native:
            old.close()

    def seek_epoch(self, epoch: int) -> None:
        self._seek_with(lambda native: native.seek_epoch(epoch))

    def load_state(self, state: str) -> None:
        self._seek_with(lambda native: native.load_state(state))

    def close(self) -> None:
        self._native.close()
        self._drop_transfers()
        if self._copier:
            self._copier.stop()


def open_loader(
    arguments: tuple[Any, ...], mover: Mover | None, unpack: Callable[..., Any]
) -> _core.Loader:
    """With a mover, its batches are transfers."""
    open_native = functools.partial(_core.Loader, *arguments)
    if mover is None:
        return open_native()
    # With no workers, fetching ahead would do their work early, on the same thread.
    in_thread = arguments[1].get("workers") != b"0"
    return cast(_core.Loader, Ahead(open_native, unpack, mover, in_thread))
