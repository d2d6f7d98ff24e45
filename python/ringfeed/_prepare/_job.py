"""Runs `prepare`'s function on chunks of rows, in the supervised workers."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import multiprocessing.reduction
import os
import re
import struct
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from .. import _core, _options
from .._batch import _serialized
from .._seeding import Seeder, seed_of
from .._workers._zygote import Zygote
from ..errors import DataError, WorkerError
from . import _mds
from ._arrow import ArrowSource
from ._native import NativeSource, Rows

_CHUNK = struct.Struct("Q")
_POLL_INTERVAL = 0.1

Made = tuple[int, bytes]  # a chunk's number, and its packed block


def rows_phrase(first: int, last: int) -> str:
    return f"row {first}" if first == last else f"rows {first} to {last}"


def _world_size() -> int:
    try:
        return _core.settle_ranks({})[1]
    except ValueError:
        return 1


class _Schedule:
    """Which chunk each step is. It is settled as the work goes, and a ticket has no room for it."""

    def __init__(self, passed: Any = None) -> None:
        self._fd: int = passed.detach() if passed else _core.make_memfd("ringfeed-schedule")

    def __reduce__(self) -> tuple[Any, ...]:
        return _Schedule, (multiprocessing.reduction.DupFd(self._fd),)

    def append(self, chunk: int) -> None:
        os.write(self._fd, _CHUNK.pack(chunk))

    def __getitem__(self, step: int) -> int:
        return int(_CHUNK.unpack(os.pread(self._fd, _CHUNK.size, step * _CHUNK.size))[0])

    def close(self) -> None:
        os.close(self._fd)


@dataclasses.dataclass(eq=False)
class Job:
    """What each worker is sent."""

    function: Callable[[Rows], Iterable[Mapping[str, Any]]]
    read: Callable[[Any], tuple[list[int], Rows]]
    seed: int
    skips: bool
    numbers_rows: bool  # gives each its `__index__`, for a function whose errors name the row
    schedule: _Schedule | None = None
    goes_singly: bool = False  # only to find the row that crashes workers
    where: str = ""

    @functools.cached_property
    def _seeder(self) -> Seeder:
        return Seeder({"fn": self.function})

    def _call(self, rows: Rows, index: int) -> list[Any]:
        # The server would drop a row that it blames, and the fault may be any in the chunk.
        _core.progress(-1 if self.skips else index)
        samples = self.function(rows)
        if isinstance(samples, Mapping | str | bytes) or not isinstance(samples, Iterable):
            raise TypeError(f"fn must return a list of dicts, not {type(samples).__name__}")
        # A generator may yield one dict again and again.
        return [dict(it) if isinstance(it, Mapping) else it for it in samples]

    def make(self, ticket: Any, chunk: int) -> bytes:
        self.where = f"while reading chunk {chunk}"
        indices, rows = self.read(ticket)
        if not rows:
            return _mds.Block.encode([]).pack()
        if self.numbers_rows:
            rows = [{**row, "__index__": it} for it, row in zip(indices, rows, strict=True)]
        phrase = rows_phrase(indices[0], indices[-1])
        self.where = f"among {phrase}" if self.numbers_rows else f"in fn, on {phrase}"
        seed = seed_of(self.seed, chunk)
        with self._seeder as seeder:
            if self.goes_singly:
                for index, row in zip(indices, rows, strict=True):
                    seeder.call(functools.partial(self._call, index=index), [row], seed, "fn")
                return b""
            samples = seeder.call(functools.partial(self._call, index=indices[0]), rows, seed, "fn")
        self.where = f"in what fn returned for {phrase}"
        _core.progress(-1)
        return _mds.Block.encode(samples).pack()

    def make_here(self, ticket: Any, chunk: int) -> bytes:
        try:
            with self._seeder.in_trainer():
                return self.make(ticket, chunk)
        except Exception as error:
            _serialized.say_where(error, self.where)
            raise

    def __call__(self, worker_id: int, workers: int) -> Callable[..., Any]:
        """Starts a worker."""

        def produce(ticket: Any, step: int, blamed: dict[int, str], alone: bool) -> Any:
            if blamed and isinstance(ticket, bytes):
                index, cause = next(iter(blamed.items()))
                return 0, f"sample {index}: it crashes workers (twice its worker {cause})"
            try:
                assert self.schedule
                packed = self.make(ticket, self.schedule[step])
                return _serialized.SerializedBatch(np.frombuffer(packed, np.uint8)).made(1)
            except BaseException as error:
                failure = _serialized.Failure.catch(error, self.where)
                return _serialized.SerializedBatch(failure).made(1)

        return produce


class _Lost(Exception):
    """The server has given up on a chunk, for the reason that is its cause."""


@dataclasses.dataclass
class Run:
    source: NativeSource | ArrowSource
    job: Job
    rows: int
    chunk_size: int
    is_forked: bool

    @property
    def chunks(self) -> int:
        return -(-self.rows // self.chunk_size)

    @property
    def stall_timeout(self) -> float | None:
        with contextlib.suppress(KeyError, ValueError):
            return max(float(self.source.settings["stall_timeout"]), 0)
        return None

    def chunk(self, number: int) -> range:
        return range(number * self.chunk_size, min((number + 1) * self.chunk_size, self.rows))

    def phrase(self, number: int) -> str:
        return rows_phrase(*self.source.indices(self.chunk(number)))

    def _ahead(self, loader: _core.Loader) -> int:
        """Enough chunks to keep the workers busy, but not those that other ranks could be doing."""
        stats = loader.stats()
        share = min(stats["prefetch"], self.chunks // (8 * _world_size()))
        return int(max(share, 2 * stats["workers"], 1))

    def _blocks(self, job: Job, chunks: Iterator[int]) -> Generator[Made | None, None, None]:
        is_here = self.source.settings.get("workers") == b"0"
        if is_here and not self.source.sources:
            for number in chunks:
                yield number, job.make_here(self.source.ticket(self.chunk(number)), number)
            return
        settings = {**self.source.settings, "submit": b"true", "rank": b"0", "world_size": b"1"}
        with contextlib.ExitStack() as stack:
            schedule = stack.enter_context(contextlib.closing(_Schedule()))
            job = dataclasses.replace(job, schedule=schedule)
            zygote = connect = None
            if not is_here:
                zygote = stack.enter_context(contextlib.closing(Zygote(job, self.is_forked)))
                connect = zygote.connect
            loader = _core.Loader(self.source.sources, settings, _options.log, None, None, connect)
            stack.callback(loader.close)
            if isinstance(self.source, NativeSource):
                self.source.check_files()
            ahead = 1 if is_here else self._ahead(loader)
            submitted = collections.deque[int]()
            while True:
                for number in itertools.islice(chunks, ahead - len(submitted)):
                    ticket: Any = self.source.ticket(self.chunk(number))
                    schedule.append(number)
                    loader.submit(ticket)
                    submitted.append(number)
                if not submitted:
                    return
                number = submitted.popleft()
                try:
                    while not (delivery := loader.next(_POLL_INTERVAL)):
                        yield None
                except (DataError, WorkerError, TimeoutError) as error:
                    if zygote:
                        zygote.advise(error)
                    raise _Lost(number) from error
                if zygote:
                    made = _serialized.unpack(delivery[0], False)
                    if isinstance(made, _serialized.Failure):
                        made.throw()
                    block = made.tobytes()
                    del made
                else:
                    block = job.make_here(delivery[0], number)
                del delivery
                yield number, block

    def _find_culprit(self, number: int) -> BaseException | None:
        """The server's error if the chunk's rows, given to the function one by one, crash too."""
        try:
            for _ in self._blocks(dataclasses.replace(self.job, goes_singly=True), iter([number])):
                pass
        except _Lost as lost:
            return lost.__cause__
        except Exception:
            return None
        return None

    def _explain(self, number: int, error: BaseException) -> BaseException:
        if isinstance(error, TimeoutError):
            advice = "If it is only slow, raise stall_timeout or lower chunk_size"
            return TimeoutError(error.errno, f"{self.phrase(number)}: {error.strerror}. {advice}")
        if not re.search("crash(es|ing) workers", str(error)):
            return error
        culprit = None if self.job.skips else self._find_culprit(number)
        if culprit:
            return WorkerError(f"on {self.phrase(number)}, taken one by one: {culprit}")
        return WorkerError(f"on {self.phrase(number)}, any of which may be at fault: {error}")

    def blocks(self, chunks: Iterator[int]) -> Generator[Made | None, None, None]:
        """In the order of `chunks`, which is read only a little ahead, and None now and then."""
        try:
            if (first := next(chunks, None)) is not None:
                yield from self._blocks(self.job, itertools.chain([first], chunks))
        except _Lost as lost:
            raise self._explain(lost.args[0], lost.__cause__ or lost) from None
