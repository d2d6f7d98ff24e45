"""Reads one worker's copy of an iterable dataset, and replays it to wherever a ticket is."""

import collections
import contextlib
import dataclasses
import inspect
import pickle
from collections.abc import Callable, Iterator
from typing import Any

from .. import _core
from .._batch._serialized import Failure
from ._digest import Trail, digest
from ._job import Job
from ._ticket import Answer, Attempt, Mark, Raised, Report, Ticket


def is_stateful(thing: Any) -> bool:
    """Some datasets' `state_dict` takes arguments that only their own loader can give."""
    if not all(
        callable(getattr(type(thing), it, None)) for it in ("state_dict", "load_state_dict")
    ):
        return False
    try:
        inspect.signature(thing.state_dict).bind()
    except TypeError:
        return False
    except ValueError:
        pass  # it is written in C
    return True


@dataclasses.dataclass
class Streaming:
    """How an iterable dataset is batched, and where each worker resumes one epoch."""

    batch_size: int
    drops_last: bool
    remembered_batches: int
    resumed_epoch: int
    resumed: list[Mark]


class Stream:
    """`begin` prepares the dataset for a ticket's epoch."""

    def __init__(self, job: Job, how: Streaming, begin: Callable[[Ticket], None]) -> None:
        self._job = job
        self._how = how
        self._begin = begin
        self._is_stateful = is_stateful(job.dataset)
        # The server takes finished batches back when memory is short, and asks for them again.
        self._recent = collections.deque[tuple[int, int, Answer]]([], how.remembered_batches)
        self._epoch = -1
        self._mark = Mark()
        self._samples: Iterator[Any] | None = None
        self._fatal_error: tuple[Exception, str] | None = None

    def _warm_up(self) -> None:
        """A dataset may make a generator at its first sample, and only then can that be set."""
        state = self._take_state()
        with contextlib.suppress(Exception):
            next(iter(self._job.dataset))
        self._job.states_after_batch()
        if state is not None:
            self._job.dataset.load_state_dict(pickle.loads(state))

    def _rewind(self, ticket: Ticket) -> None:
        self._epoch, self._mark, self._samples, self._fatal_error = ticket.epoch, Mark(), None, None
        self._recent.clear()
        resumed = self._how.resumed[self._job.worker_id or 0]
        try:
            is_resumed = ticket.epoch == self._how.resumed_epoch and resumed.state is not None
            if self._job.needs_warming_up(resumed.generators if is_resumed else b""):
                self._warm_up()
            self._job.give_states()
            self._begin(ticket)
            if is_resumed and resumed.state:
                self._job.dataset.load_state_dict(pickle.loads(resumed.state))
                self._job.give_states(resumed.generators)
                self._mark = dataclasses.replace(resumed, state=None)
        except Exception as error:
            self._fatal_error = error, "while its stream was being put in its place"

    def _take_samples(self, attempt: Attempt) -> list[Any]:
        mark = self._mark
        samples: list[Any] = []
        while len(samples) < self._how.batch_size and not mark.has_ended:
            if cause := attempt.blamed.get(mark.samples):
                name = f"sample {mark.samples} of this worker's stream"
                error = self._job.crash_error(name, cause)
                self._fatal_error = error, "which cannot go on"
                return []
            _core.progress(mark.samples)
            try:
                if self._samples is None:
                    self._samples = iter(())  # in case iter() raises
                    self._samples = iter(self._job.dataset)
                samples.append(next(self._samples))
                mark.samples += 1
            except StopIteration:
                mark.has_ended = True
        _core.progress(-1)
        return samples

    def _take_state(self) -> bytes | None:
        """torch never asks for it, so one that cannot be had means a replay, and no error."""
        try:
            if self._is_stateful:
                return pickle.dumps(self._job.dataset.state_dict())
        except Exception:
            self._is_stateful = False
        return None

    def _advance(self, attempt: Attempt) -> Answer:
        job, mark = self._job, self._mark
        report, where = Report(before=mark.trail), ""
        try:
            samples = self._take_samples(attempt)
            if not samples or (self._how.drops_last and len(samples) < self._how.batch_size):
                report.generators = job.states_after_batch()
                report.after = dataclasses.replace(mark, has_ended=True)
                return None, report
            report.samples, where = len(samples), f"while collating its batch {mark.batches}"
            batch = job.collate(samples if job.is_batched else samples[0])
        except BaseException as error:
            batch = job.caught(error, where or f"on sample {mark.samples} of its stream")
        has_failed = isinstance(batch, Failure | Raised)
        own = Trail.of(None if has_failed else batch)
        self._recent.append((mark.batches, own.plain, (batch, report)))
        mark.batches, mark.trail = mark.batches + 1, mark.trail.then(own)
        report.generators = job.states_after_batch()
        state = None if has_failed else self._take_state()
        report.after = dataclasses.replace(mark, has_ended=False, state=state)
        return batch, report

    def _recall(self, number: int) -> Answer | None:
        """Unless the dataset has reused its arrays since."""
        for kept, before, answer in self._recent:
            if kept == number and (isinstance(answer[0], Failure) or before == digest(answer[0])):
                return answer
        return None

    def __call__(self, ticket: Ticket, attempt: Attempt) -> Answer:
        is_past = ticket.epoch == self._epoch and ticket.number < self._mark.batches
        if is_past and (recalled := self._recall(ticket.number)):
            return recalled
        if is_past or ticket.epoch != self._epoch:
            self._rewind(ticket)
        while not self._fatal_error:
            number = self._mark.batches
            if ticket.only_seeks and number >= ticket.number:
                return None, Report()
            answer = self._advance(attempt)
            if not self._fatal_error and number in (ticket.number, self._mark.batches):
                return answer
        return self._job.caught(*self._fatal_error), Report(is_final=True)
