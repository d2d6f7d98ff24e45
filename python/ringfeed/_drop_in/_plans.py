"""Which tickets make up an epoch, and how far the trainer has got through them.

Ctrl-C may land anywhere, so peek() changes nothing, and the other steps may be repeated.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .._options import logger
from ..errors import WorkerError
from ._digest import Trail, digest
from ._notices import Notices
from ._ticket import Mark, Report, Ticket

_NEIGHBOURS = 4

# Fewer could be the same by chance.
_MIN_COMPARED_SAMPLES = 8

Loads = collections.Counter[int] | None  # for each worker; None if the order matters


class Task(NamedTuple):
    name: object  # the same only for the same batch
    ticket: Ticket
    worker: int
    digest: int = 0  # of the sampler's keys up to this ticket's


@dataclasses.dataclass
class Place:
    """It outlives its iterator, and holds nothing that keeps a worker alive."""

    batches: int = 0  # one more than the latest that has been delivered
    owed: list[int] = dataclasses.field(default_factory=list)  # earlier ones that haven't
    digest: int = 0
    streams: list[Mark] = dataclasses.field(default_factory=list)
    next_stream: int = 0
    skipped: int = 0
    is_finished: bool = False
    # For each worker, its generators' states after its latest batch, or else before its stream.
    generators: list[bytes] = dataclasses.field(default_factory=list)

    def latest_generators(self) -> list[bytes]:
        if not self.streams:
            return self.generators
        return [it.generators or start for it, start in zip(self.streams, self.generators)]  # noqa: B905


def _copied(keys: Any) -> Any:
    """A sampler may refill the list that it has yielded."""
    if type(keys) is not list:
        return keys
    return [_copied(it) for it in keys] if keys and type(keys[0]) is list else keys.copy()


def _first_key(keys: Any, is_batched: bool) -> list[Any]:
    while is_batched and len(keys) and isinstance(keys[0], list):
        keys = keys[0]
    return list(keys[:1]) if is_batched else [keys]


def _with_spares(batches: Iterator[Any], is_batched: bool) -> Iterator[tuple[Any, Any]]:
    """Each with a key from each of its neighbours, since all of its own may fail."""
    behind = collections.deque[Any]([], _NEIGHBOURS)
    ahead = collections.deque(itertools.islice(map(_copied, batches), _NEIGHBOURS))
    while ahead:
        keys = ahead.popleft()
        ahead.extend(itertools.islice(map(_copied, batches), 1))
        yield keys, [key for it in (*behind, *ahead) for key in _first_key(it, is_batched)]
        behind.append(keys)


def with_spares_if(skips: bool, batches: Iterable[Any], is_batched: bool) -> Iterator[Any]:
    return _with_spares(iter(batches), is_batched) if skips else zip(batches, itertools.repeat(()))


def _in_turn(first: int, count: int) -> list[int]:
    return [(first + it) % count for it in range(count)]


class SampledPlan:
    """A sampler's batches. With `workers`, they take turns, as torch's do."""

    def __init__(
        self, batches: Iterator[tuple[Any, Any]], epoch: int, workers: int, place: Place
    ) -> None:
        self.place = place
        self._batches = batches
        self._epoch = epoch
        self._workers = workers
        self._drawn = self._digest = 0
        self._taken: list[tuple[Any, Any]] = []
        self._ahead = collections.deque[Task]()
        self._was_cut_short = False

    def _take(self) -> None:
        one = itertools.islice(self._batches, 1)
        try:
            self._taken += one  # not a call, after which Ctrl-C could land
        except BaseException:
            # That ends a generator, which afterwards would seem only to have run out.
            self._was_cut_short = True
            raise

    def _draw(self) -> bool:
        if not (self._taken or self._was_cut_short):
            self._take()
        if not self._taken:
            return False
        (keys, spares), number = self._taken[0], self._drawn
        ticket = Ticket(self._epoch, number, _copied(keys), spares)
        worker = number % self._workers if self._workers else 0
        task = Task(number, ticket, worker, digest(keys, self._digest))
        # These make no call, so Ctrl-C can't land among them.
        self._drawn, self._digest, self._taken = number + 1, task.digest, []
        self._ahead += [task]
        return True

    def catch_up(self) -> bool:
        """Passes over what has been delivered. It is false if the sampler gave other keys then."""
        while self._drawn < self.place.batches and self._draw():
            if self._ahead[-1].ticket.number not in self.place.owed:
                self._ahead.pop()
        return (self._drawn, self._digest) == (self.place.batches, self.place.digest)

    def peek(self, loads: Loads = None) -> Task | None:
        if not (self._ahead or self._draw()):
            return None
        task = self._ahead[0]
        if loads is None or not self._workers:
            return task
        turns = _in_turn(task.worker, self._workers)
        return task._replace(worker=min(turns, key=loads.__getitem__))

    def note_sent(self, task: Task) -> None:
        if self._ahead and self._ahead[0].name == task.name:
            del self._ahead[0]

    def check(self, task: Task, report: Report, loss: str) -> None:
        """Any batch is as good as the one that it redoes."""

    def advance_past(self, task: Task, report: Report) -> None:
        place, number = self.place, task.ticket.number
        if report.generators and place.generators:
            place.generators[task.worker] = report.generators
        if number in place.owed:
            place.owed.remove(number)
        elif number >= place.batches:
            owed = [*place.owed, *range(place.batches, number)]
            place.owed, place.batches, place.digest = owed, number + 1, task.digest

    def finish(self) -> None:
        if self._was_cut_short:
            raise RuntimeError("the sampler was interrupted, so this epoch cannot be finished")
        self.place.is_finished = True


class StreamedPlan:
    """Batches from each worker's stream in turn, until all have ended."""

    def __init__(self, pipe_seed: int | None, epoch: int, place: Place, notices: Notices) -> None:
        self.place = place
        self._pipe_seed = pipe_seed
        self._epoch = epoch
        self._notices = notices
        self._sent = [it.batches for it in place.streams]
        self._turn = place.next_stream
        self._is_trusted = [False] * len(place.streams)
        self._beginnings: dict[int, Trail] = {}

    def trust(self) -> None:
        """For a place from another rank, whose streams were others."""
        self._is_trusted = [True] * len(self._sent)

    def peek(self, loads: Loads = None) -> Task | None:
        streams = self.place.streams
        if not (
            live := [it for it in _in_turn(self._turn, len(streams)) if not streams[it].has_ended]
        ):
            return None
        worker = live[0] if loads is None else min(live, key=loads.__getitem__)
        ticket = Ticket(self._epoch, self._sent[worker], pipe_seed=self._pipe_seed)
        return Task((worker, ticket.number), ticket, worker)

    def note_sent(self, task: Task) -> None:
        self._sent[task.worker], self._turn = task.ticket.number + 1, task.worker + 1

    def _compare_beginning(self, worker: int, trail: Trail) -> None:
        if worker in self._beginnings:
            return
        twins = [other for other, it in self._beginnings.items() if it.matches(trail)]
        self._beginnings[worker] = trail
        if twins:
            self._notices.warn(
                "duplicates",
                f"workers {twins[0]} and {worker} yield the same data, so samples come more than "
                "once. Each worker iterates its own copy of an iterable dataset; use "
                "get_worker_info() to give each its share",
            )

    def check(self, task: Task, report: Report, loss: str) -> None:
        """`loss` is what happened to the worker in this epoch, if it has been replaced."""
        worker, mark, after = task.worker, self.place.streams[task.worker], report.after
        if not (report.before and after) or mark.has_ended or mark.batches > task.ticket.number:
            return
        if not (self._is_trusted[worker] or mark.trail.matches(report.before)):
            raise WorkerError(
                f"worker {worker}'s copy of the iterable dataset cannot be replayed to its place: "
                f"its first {mark.batches} batches came out differently when read again, so going "
                "on would repeat or skip samples. It may read a source that doesn't rewind, use "
                "an unseeded generator, or carry state over from an earlier epoch"
                + (f". It had to be replayed because {loss}" if loss else "")
            )
        if loss and not mark.batches:
            logger.warning(
                "worker %d may have been replaced before its first batch of this epoch, which "
                "leaves nothing to check a replay against. If the iterable dataset doesn't rewind, "
                "or carries state from epoch to epoch, samples may be missed or repeated",
                worker,
            )
        if after.samples >= _MIN_COMPARED_SAMPLES or (after.has_ended and after.batches):
            self._compare_beginning(worker, after.trail)

    def advance_past(self, task: Task, report: Report) -> None:
        place, worker = self.place, task.worker
        if report.after and report.after.has_ended:
            place.streams[worker].generators = report.generators
            place.streams[worker].has_ended = True
        elif report.after:
            place.streams[worker] = dataclasses.replace(report.after, generators=report.generators)
            place.batches = sum(it.batches for it in place.streams)
            place.next_stream = (worker + 1) % len(place.streams)
            self._is_trusted[worker] = False

    def finish(self) -> None:
        self.place.is_finished = True
