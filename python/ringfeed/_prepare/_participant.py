"""One process's share of a `prepare`. The processes know of each other only through the folder.

Each makes whichever parts nobody has claimed. One of them is also the writer, which joins the parts
in order into shards, so their bytes don't depend on who made what.
"""

import contextlib
import errno
import os
import time
from collections.abc import Callable, Iterator
from typing import BinaryIO

from .._options import logger
from ._bar import Bar
from ._folder import Folder, Key, Work
from ._job import Run
from ._parts import Part, Parts, Watchdog, claim

_DEFAULT_TIMEOUT = 20  # seconds of silence, after which a process is taken for hung
_TICK = 0.1


def pauses() -> Iterator[float]:
    """Brief at first, and then easy on a file server that many ranks are asking."""
    pause = 0.002
    while True:
        yield pause
        pause = min(1.2 * pause, 1)


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    """Another process may finish a part, or all the work, at any time."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise


class Participant:
    def __init__(
        self, folder: Folder, key: Key, run: Run, shard_size: int, progress: bool | None
    ) -> None:
        self._folder, self._key, self._run = folder, key, run
        self._shard_size, self._progress = shard_size, progress
        self._parts = Parts(folder.parts, run.chunks)
        self._held: dict[int, Part] = {}
        timeout = run.stall_timeout or _DEFAULT_TIMEOUT
        self._watchdog = Watchdog(timeout)
        self._heartbeat_period = min(timeout, _DEFAULT_TIMEOUT) / 5
        self._last_heartbeat = self._ticked = 0.0
        # Only the writer has these.
        self._writer_lock: BinaryIO | None = None
        self._work: Work | None = None
        self._bar: Bar | None = None

    def close(self) -> None:
        self._stop_writing()
        self._release_parts()

    def _release_parts(self) -> None:
        while self._held:
            with contextlib.suppress(OSError):
                self._held.popitem()[1].file.close()

    def _heartbeat(self) -> None:
        if time.monotonic() - self._last_heartbeat >= self._heartbeat_period:
            self._last_heartbeat = time.monotonic()
            for file in filter(None, [self._writer_lock, *(it.file for it in self._held.values())]):
                with _unless_gone():
                    os.utime(file.fileno())

    def _first_needed(self) -> int:
        """The parts before it are in shards."""
        saved = self._folder.saved_chunks(self._key)
        return self._parts.count if saved is None else self._parts.holding(saved)

    def _scan(self) -> tuple[list[int], int]:
        """The unfinished parts that others have begun, and the first that nobody has."""
        with _unless_gone():
            done, fresh = self._parts.scan()
            first = self._first_needed()
            begun = [it for it in range(first, fresh) if it not in done and it not in self._held]
            return begun, max(first, fresh)
        return [], self._parts.count

    def _claim(self, number: int) -> bool:
        with _unless_gone():
            if number in self._held or not (part := self._parts.claim(number)):
                return False
            # In this order, since a finished part is removed only after its shard is recorded.
            if not (self._parts.is_done(number) or number < self._first_needed()):
                self._held[number] = part
                return True
            with part.file:
                self._parts.open_path(number).unlink()
        return False

    def _claims(self) -> Iterator[int]:
        """Parts, each claimed only when it is asked for, until there is none to be had."""
        fresh = 0
        while True:
            begun, first_fresh = self._scan()
            fresh = max(fresh, first_fresh)
            is_last = fresh == self._parts.count
            for number in begun:
                if self._claim(number):
                    yield number
                elif not is_last:
                    break  # The writer needs the earliest next. The others can be tried later.
            if is_last:
                return
            for number in range(fresh, self._parts.count):
                fresh = number + 1
                if not self._claim(number):
                    break
                yield number

    def _chunks(self) -> Iterator[int]:
        for number in self._claims():
            missing = self._held[number].missing
            self._finish_if_whole(number)
            yield from missing

    def _finish_if_whole(self, number: int) -> None:
        if not self._held[number].missing:
            with _unless_gone():
                self._held.pop(number).finish()

    def _make_parts(self) -> None:
        with contextlib.closing(self._run.blocks(self._chunks())) as blocks:
            for made in blocks:
                if made:
                    chunk, block = made
                    with _unless_gone():
                        self._held[self._parts.holding(chunk)].add(chunk, block)
                    self._finish_if_whole(self._parts.holding(chunk))
                if time.monotonic() - self._ticked >= _TICK and not self._tick():
                    break
        self._release_parts()

    def _stop_writing(self) -> None:
        if self._bar:
            self._bar.close()
        if self._writer_lock:
            self._writer_lock.close()
        self._writer_lock = self._work = self._bar = None

    @contextlib.contextmanager
    def _while_writer(self) -> Iterator[None]:
        """One that was taken for hung finds that it can no longer write."""
        try:
            yield
        except OSError:
            if not (self._work and self._work.is_taken_over()):
                raise
            self._stop_writing()

    def _write(self, work: Work) -> None:
        while self._parts.is_done(number := self._parts.holding(work.chunks)):
            first = self._parts.holding(work.saved_chunks)
            for chunk, block in self._parts.read(number):
                self._heartbeat()
                try:
                    if chunk == work.chunks:
                        work.add(block, self._shard_size)
                except (TypeError, ValueError) as error:
                    where = f"in what fn returned for {self._run.phrase(chunk)}"
                    raise type(error)(f"{error} ({where})") from None
            for written in range(first, self._parts.holding(work.saved_chunks)):
                self._parts.remove(written)

    def _tick(self) -> bool:
        """Shows that this process lives, and writes shards if no other does. Is more to be made?"""
        self._heartbeat()
        if self._work and self._work.is_taken_over():
            self._stop_writing()
        if not self._work:
            self._stop_writing()
            with _unless_gone():
                self._writer_lock = claim(self._folder.parts / "writer")
                self._work = self._folder.take_over(self._key) if self._writer_lock else None
        if work := self._work:
            with self._while_writer():
                self._write(work)
                self._show(work)
        self._ticked = time.monotonic()
        is_made = self._work and self._work.chunks == self._run.chunks
        return not is_made and self._folder.saved_chunks(self._key) is not None

    def _show(self, work: Work) -> None:
        done = min(work.chunks * self._run.chunk_size, self._run.rows)
        if not self._bar:
            if done:
                logger.info("continuing after %d of %d rows", done, self._run.rows)
            self._bar = Bar(self._progress, done, self._run.rows)
        self._bar.update(done)

    def _evict_silent(self) -> None:
        paths = [self._parts.open_path(it) for it in self._scan()[0]]
        if not self._writer_lock:
            paths.append(self._folder.parts / "writer")
        with _unless_gone():
            if [it for it in paths if self._watchdog.evict_if_silent(it)]:
                logger.warning("taking over from a silent process in %s", self._folder.path)
                self._watchdog.back_off()

    def run_to_end(self, check_source: Callable[[], None]) -> None:
        """Until the work is published or given up, by whichever process."""
        for count, pause in enumerate(pauses()):
            if self._tick():
                self._make_parts()
            if self._tick():
                if not count:
                    logger.info("waiting for another process to prepare %s", self._folder.path)
                self._evict_silent()
                time.sleep(min(pause, self._heartbeat_period))
            elif self._folder.saved_chunks(self._key) is None:
                return
            elif work := self._work:
                try:
                    check_source()
                except OSError:
                    self._folder.end_work()
                    raise
                with self._while_writer():
                    self._folder.publish(work, self._heartbeat)
                    return
