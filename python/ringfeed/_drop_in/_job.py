"""What a drop-in loader gives its workers, and how they answer its tickets."""

import contextlib
import dataclasses
import marshal
import multiprocessing.process
import multiprocessing.util
from collections.abc import Callable
from typing import Any, ClassVar

from .. import _core
from .._batch._serialized import Failure, SerializedBatch
from .._generators import Generators, kept, unpack_states
from .._workers import _child
from .._workers._zygote import SPAWN_ADVICE
from ..errors import WorkerError
from ._journal import FIRST_TICKET, START, Journal
from ._notices import CopiedGenerators, Growth
from ._ticket import FIRST_ATTEMPT, Answer, Attempt, Raised, Report, Ticket, unpack_ticket

# Kept among the states, where it is a generator that no worker has.
_SEEDS_ITSELF = "(seeded at the first sample)"


def _set_current_process(process: Any) -> None:
    """Takes the place of a child that multiprocessing started, as libraries can ask about it."""
    module: Any = multiprocessing.process
    parent = _core.open_pidfd(process._parent_pid)
    module._current_process = process
    module._parent_process = module._ParentProcess(
        process._parent_name, process._parent_pid, parent
    )
    multiprocessing.util._close_stdin()  # type: ignore[attr-defined]


@dataclasses.dataclass(eq=False)
class Job:
    """A subclass for each library says how its workers start, read and collate."""

    dataset: Any
    collate: Callable[[Any], Any]
    skips: bool
    is_batched: bool = True  # otherwise a ticket has one key, and `collate` gets one sample
    is_streamed: bool = False
    worker_id: int | None = None  # None in the trainer, whose generators are left alone
    was_replaced: bool = False

    serializer: ClassVar[type[SerializedBatch]] = SerializedBatch

    def __post_init__(self) -> None:
        self._generators: Generators
        self._read: Callable[[Ticket, Attempt], Answer]
        self._next_turn, self._has_read = -1, False
        self._flags: tuple[str, ...] = ()
        self._given = b""

    def parts(self) -> dict[str, object]:
        """What the user gave, by the names that they know."""
        raise NotImplementedError

    def set_up(self, worker_id: int, workers: int) -> None:
        raise NotImplementedError

    def reader(self) -> Callable[[Ticket, Attempt], Answer]:
        raise NotImplementedError

    def copies(self, generators: Generators, workers: int) -> dict[str, Any]:
        """The generators that give several workers, or epochs, the same numbers."""
        raise NotImplementedError

    def attach(self, journal: Journal, workers: int, is_forked: bool) -> None:
        """In the trainer, before the workers are forked."""
        self._journal, self._is_forked = journal, is_forked
        self._processes = [multiprocessing.Process(daemon=True) for _ in range(workers)]

    def crash_error(self, name: str, cause: str) -> WorkerError:
        advice = f". {SPAWN_ADVICE}" if self._is_forked else ""
        return WorkerError(f"{name} crashes workers: twice its worker {cause}{advice}")

    def caught(self, error: BaseException, where: str) -> Failure | Raised:
        if self.worker_id is not None:
            return Failure.catch(error, f"{where}, in worker {self.worker_id}", may_stop=True)
        if not isinstance(error, Exception):
            raise error
        return Raised(error)

    def answer_here(self) -> Callable[[Ticket], Answer]:
        read = self.reader()
        return lambda ticket: read(ticket, FIRST_ATTEMPT)

    def generators_kept(self) -> contextlib.AbstractContextManager[None]:
        """Around reads that the library wouldn't have made."""
        return kept(() if self.worker_id is None else self._generators.all().values())

    def states(self) -> bytes:
        return b"" if self.worker_id is None else self._generators.states(*self._flags)

    def states_after_batch(self) -> bytes:
        if self.worker_id is not None and not self._has_read:
            self._has_read = True
            self._generators.search()
            if self._generators.have_been_reseeded(self._given or self._initial):
                self._flags = (_SEEDS_ITSELF,)
        return self.states()

    def needs_warming_up(self, states: bytes = b"") -> bool:
        """Whether those states are of generators that the dataset has yet to make, or to seed."""
        if self.worker_id is None or self._has_read:
            return False
        states = states or self._journal.read(self.worker_id, START)
        return bool(unpack_states(states).keys() - self._generators.all().keys())

    def give_states(self, states: bytes = b"") -> None:
        """By default, those from which this worker began."""
        if self.worker_id is not None:
            states = states or self._journal.read(self.worker_id, START) or self._initial
            self._generators.restore(states)
            self._given = states

    def _warm_up(self, worker_id: int, ticket: Ticket, attempt: Attempt, states: bytes) -> None:
        """A dataset may make or seed a generator at its first sample, so that has to come first."""
        if ticket.turn:
            self.was_replaced = True
            if not (first := self._journal.read(worker_id, FIRST_TICKET)):
                return
            pickled, blamed = marshal.loads(first)
            ticket, attempt = unpack_ticket(pickled), Attempt(blamed | attempt.blamed, False)
        elif not self.needs_warming_up(states):
            return
        self._read(ticket, attempt)
        self.states_after_batch()

    def _answer(self, worker_id: int, pickled: bytes, attempt: Attempt) -> Answer:
        ticket = unpack_ticket(pickled)
        if self.is_streamed:
            return self._read(ticket, attempt)
        if not ticket.turn:
            self._journal.write(worker_id, FIRST_TICKET, marshal.dumps((pickled, attempt.blamed)))
        # The server also takes finished batches back when memory is short, and asks for them again.
        if ticket.turn != self._next_turn:
            states = self._journal.read(worker_id, ticket.turn - 1)
            if not self._has_read:
                self._warm_up(worker_id, ticket, attempt, states)
            if states or self._has_read:
                self.give_states(states)
        batch, report = self._read(ticket, attempt)
        report.generators, self._next_turn = self.states_after_batch(), ticket.turn + 1
        self._journal.write(worker_id, ticket.turn, report.generators)
        return batch, report

    def __call__(self, worker_id: int, workers: int) -> Callable[..., Any]:
        """Starts a worker."""
        _set_current_process(self._processes[worker_id])
        self.worker_id = worker_id
        self._generators = Generators(self.parts())
        copies = CopiedGenerators(self.copies(self._generators, workers))
        self.set_up(worker_id, workers)
        copies.forget_changed()
        if self.parts().get("worker_init_fn"):
            self._generators.search()
        self._initial: bytes = self.states()
        self._read, growth = self.reader(), Growth()

        def produce(pickled: bytes, step: int, blamed: dict[int, str], alone: bool) -> Any:
            if not pickled:
                _child.finish_worker()
                return SerializedBatch(None).made(1)
            report = Report()
            try:
                batch, report = self._answer(worker_id, pickled, Attempt(blamed, alone))
                report.notices = [*copies.look(), *growth.look()]
                serialized = self.serializer((batch, report))
            except BaseException as error:
                serialized = SerializedBatch(
                    (self.caught(error, "while sending the batch"), report)
                )
            growth.note_batch(serialized.size)
            return serialized.made(report.samples)

        return produce
