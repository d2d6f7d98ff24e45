"""Makes a worker look as one of Gluon's own does."""

import dataclasses
import functools
import sys
from collections.abc import Callable
from typing import Any

from .._drop_in._indexed import Fetch
from .._drop_in._job import Job
from .._drop_in._ticket import Answer, Attempt, Ticket
from .._generators import Generators
from .._seeding import seed_of
from ._arrays import NDArraySerializedBatch, batchify, find_mxnet


def numpy_semantics() -> tuple[bool, bool] | None:
    """MXNet keeps these for each thread."""
    mxnet = find_mxnet()
    return mxnet and (mxnet.util.is_np_shape(), mxnet.util.is_np_array())


def _job_with(semantics: tuple[bool, bool] | None) -> "GluonJob":
    job = GluonJob.__new__(GluonJob)
    job.semantics = semantics
    job.adopt_semantics()
    return job


@dataclasses.dataclass(eq=False)
class GluonJob(Job):
    has_shards: bool = False
    semantics: tuple[bool, bool] | None = dataclasses.field(default_factory=numpy_semantics)

    serializer = NDArraySerializedBatch

    def __reduce__(self) -> tuple[Any, ...]:
        """An NDArray can be unpickled only under the semantics that it was pickled under."""
        return _job_with, (self.semantics,), vars(self)

    def parts(self) -> dict[str, object]:
        return {"dataset": self.dataset, "batchify_fn": self.collate}

    def adopt_semantics(self) -> None:
        if self.semantics:
            find_mxnet().util.set_np(*self.semantics)

    def copies(self, generators: Generators, workers: int) -> dict[str, Any]:
        """Gluon seeds nothing. Python reseeds `random` after a fork."""
        copied = generators.all() if self._is_forked else generators.own()
        return {name: it for name, it in copied.items() if workers > 1 and name != "random"}

    def set_up(self, worker_id: int, workers: int) -> None:
        if self.semantics:
            # Batchify functions ask for this context, which is a file in /dev/shm for each array.
            kinds = sys.modules["mxnet"].Context.devstr2type
            kinds["cpu_shared"] = kinds["cpu"]
        if self.collate is batchify:
            self.collate = functools.partial(batchify, defers=True)

    @functools.cached_property
    def _mxnet_seed(self) -> int:
        return int(sys.modules["mxnet"].ndarray.random.randint(0, 2**31 - 1).asscalar())

    def _seed_mxnet(self, worker_id: int, turn: int) -> None:
        """Its generator has no state that can be read, so a replacement couldn't go on from one.

        Gluon's draws can be matched only with one worker: several take tickets as they come free.
        """
        if self.semantics and (len(self._processes) > 1 or self.was_replaced):
            mxnet = sys.modules["mxnet"]
            mxnet.random.seed(seed_of(self._mxnet_seed, worker_id, turn) >> 33, mxnet.cpu())

    def _fetch(self, ticket: Ticket, attempt: Attempt) -> Answer:
        if self.worker_id is not None:
            self._seed_mxnet(self.worker_id, ticket.turn)
        keys: Any = ticket.keys
        is_sharded = self.has_shards and len(keys) > 0 and isinstance(keys[0], list | tuple)
        return Fetch(self, ticket, attempt).answer(is_sharded)

    def reader(self) -> Callable[[Ticket, Attempt], Answer]:
        return self._fetch
