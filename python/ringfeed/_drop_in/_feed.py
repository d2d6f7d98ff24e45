"""One epoch of a drop-in loader: keeps its pool supplied with tickets, and hands out batches."""

import collections
import dataclasses
import math
from typing import Any

from .._batch._serialized import Failure
from .._options import logger
from ..errors import DataError
from ._local_pool import InlinePool, ThreadPool
from ._notices import Notices
from ._plans import Loads, SampledPlan, StreamedPlan, Task
from ._pool import Pool, Promise
from ._stats import Stats
from ._ticket import Raised, Report

AnyPool = Pool | InlinePool | ThreadPool


class TimedOut(Exception):
    """Each library has its own way to say this."""


@dataclasses.dataclass(eq=False)
class Feed:
    """It outlasts an exception, so a loop can go on after Ctrl-C or a bad batch."""

    pool: AnyPool
    plan: SampledPlan | StreamedPlan
    notices: Notices
    stats: Stats
    depth: int
    max_errors: int
    in_order: bool = True

    def __post_init__(self) -> None:
        self._sent: dict[object, tuple[Task, Promise]] = {}
        self._unnoted: Task | None = None  # whose sending may have been interrupted
        self._failed: tuple[Task, Report] | None = None

    def _loads(self) -> Loads:
        if self.in_order:
            return None
        return collections.Counter(task.worker for task, _ in self._sent.values())

    def fill(self, depth: int) -> None:
        while self._unnoted or len(self._sent) < depth:
            if not (task := self._unnoted or self.plan.peek(self._loads())):
                return
            self._unnoted = task
            if task.name not in self._sent:
                self._sent[task.name] = task, self.pool.submit(task.ticket, task.worker)
            self.plan.note_sent(task)
            self._unnoted = None

    def wait(self, timeout: float = math.inf) -> tuple[Task, Promise] | None:
        """Until the next batch is in hand. It is None if there is none to come."""
        self.fill(self.depth + 1)
        if not (sent := list(self._sent.values())):
            return None
        promise = self.pool.wait([it for _, it in (sent[:1] if self.in_order else sent)], timeout)
        if promise is None:
            raise TimedOut
        return next(it for it in sent if it[1] is promise)

    def _handle_report(self, task: Task, report: Report) -> None:
        self.plan.check(task, report, self.pool.loss_of(task.worker) if report.after else "")
        for topic, message in report.notices:
            self.notices.warn(topic, message)
        while report.skipped:
            if self.plan.place.skipped >= self.max_errors:
                raise DataError(
                    f"more than {self.max_errors} samples have failed in this epoch (max_errors); "
                    f"the last meant {report.skipped[0]}"
                )
            logger.warning("%s", report.skipped.pop(0))
            self.plan.place.skipped += 1
            self.stats.skipped += 1

    def next(self, timeout: float = math.inf) -> Any:
        if self._failed:
            # Until the loop goes past it, a checkpoint still has this batch to come.
            self.plan.advance_past(*self._failed)
            self._failed = None
        while found := self.wait(timeout):
            task, answer = found[0], found[1].answer
            batch, report = (answer, Report()) if isinstance(answer, Failure) else answer
            self._handle_report(task, report)
            if isinstance(batch, Failure | Raised):
                if not report.is_final:
                    self._failed = task, report
                    del self._sent[task.name]
                batch.throw()
            self.plan.advance_past(task, report)
            del self._sent[task.name]
            if report.after is None or not report.after.has_ended:
                self.stats.batches += 1
                self.stats.samples += report.samples
                return batch
        self.plan.finish()
        raise StopIteration
