"""What a drop-in loader and its workers say to each other."""

import dataclasses
import io
import pickle
from typing import Any, NamedTuple, NoReturn

from .._batch._serialized import reduce_local_class
from .._batch._tensors import array_as_tensor, is_plain_tensor, tensor_as_array
from ._digest import Trail


class Ticket(NamedTuple):
    epoch: int  # of this pool
    number: int  # of the batch in the epoch or, for an iterable dataset, in its worker's stream
    keys: Any = None  # from the sampler
    spares: Any = ()  # keys that may stand in for one that fails
    pipe_seed: int | None = None  # for one of torch's datapipes
    turn: int = 0  # how many tickets its worker has been given before
    only_seeks: bool = False  # a stream is replayed up to the batch, and there is no answer


class Attempt(NamedTuple):
    """What the server has learnt from workers that died on this ticket."""

    blamed: dict[int, str]  # for each sample that crashes workers, how
    is_careful: bool  # some sample may be to blame, so each should be read alone


FIRST_ATTEMPT = Attempt({}, False)


@dataclasses.dataclass
class Mark:
    """A place in one worker's stream."""

    batches: int = 0
    samples: int = 0
    trail: Trail = dataclasses.field(default_factory=Trail)
    has_ended: bool = False
    state: bytes | None = None  # the dataset's own, pickled, if it keeps one
    generators: bytes = b""  # the states of the worker's, packed


@dataclasses.dataclass
class Report:
    """Whatever the trainer has to know besides the batch."""

    samples: int = 1
    skipped: list[str] = dataclasses.field(default_factory=list)
    notices: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    generators: bytes = b""  # the states of the worker's afterwards, packed
    before: Trail | None = None  # of a stream
    after: Mark | None = None  # if it has ended, there is no batch
    is_final: bool = False  # the failure cannot be gone past


@dataclasses.dataclass
class Raised:
    """Stands in for a batch whose exception has never left the trainer."""

    error: Exception

    def throw(self) -> NoReturn:
        raise self.error


# A batch, a Failure or a Raised, and its report.
Answer = tuple[Any, Report]


class _Packer(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        # A slice of a sampler's permutation would take the whole of it along.
        if is_plain_tensor(obj):
            return array_as_tensor, tensor_as_array(obj)
        return reduce_local_class(obj)


def pack_ticket(ticket: Ticket) -> bytes:
    _Packer(stream := io.BytesIO(), 5).dump(tuple(ticket))
    return stream.getvalue()


def unpack_ticket(packed: bytes) -> Ticket:
    return Ticket(*pickle.loads(packed))
