from collections.abc import Callable
from typing import Any, Literal, TypeAlias, final

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

VERSION: str
SMALLEST_VIEW: int
UNNUMBERED: int  # for progress(), added to the position in its batch of a sample with no number

_Log: TypeAlias = Callable[[int, str], None]
# NumPy's types, the class for a ragged field, and what is given each array with its type.
_Recipe: TypeAlias = tuple[tuple[Any, ...], type, Callable[[Any, int], Any] | None]
_Made: TypeAlias = tuple[int, int, Callable[[memoryview], None]] | tuple[int, str]
# A batch or a ticket, its step, the samples that crash workers, and whether one may be to blame.
_Producer: TypeAlias = Callable[[Any, int, dict[int, str], bool], _Made]

@final
class Batch:
    epoch: int
    step: int
    samples: int
    opaque_at: int
    opaque_size: int
    def memory(self, uint8: np.dtype[np.uint8], /) -> NDArray[np.uint8]:
        """All of it, as a writable view that keeps the batch alive."""
    def unpack(self, recipe: _Recipe, must_copy: bool, /) -> dict[str, Any]: ...

@final
class Dataset:
    def __new__(
        cls, sources: tuple[bytes, ...], settings: dict[str, bytes], log: _Log, /
    ) -> Dataset: ...
    def read(self, index: int, /) -> Batch: ...
    def facts(self) -> dict[str, Any]: ...
    def byte_fields(self) -> list[str]:
        """The ragged uint8 fields that hold an encoding of something, and not small numbers."""
    def files(self) -> list[str]:
        """Every source, and each sample's own file where it has one."""
    def remote_version(self) -> int:
        """A hash of the versions of those that are URLs, or 0 if none is."""

@final
class Loader:
    def __new__(
        cls,
        sources: tuple[bytes, ...],
        settings: dict[str, bytes],
        log: _Log,
        indices: object,
        sample_weights: object,
        connect: Callable[[], int] | bytes | None,  # for a zygote, or a shared server's path
        /,
    ) -> Loader: ...
    def next(self, timeout: float, /) -> tuple[Batch, bool] | Literal[False] | None:
        """A batch and whether it must be copied; None at an end; False after `timeout`."""
    def replace_row(self, batch: Batch, row: int, cause: str, /) -> None:
        """With workers=0, refills the last batch with a substitute. No array may be over it."""
    def save_state(self, delivered: int, /) -> str:
        """The state after that many of the batches delivered since the loader last moved."""
    def load_state(self, state: str, /) -> None: ...
    def seek_epoch(self, epoch: int, /) -> None: ...
    def count_steps(self, epoch: int, from_start: bool, /) -> int:
        """As the loader runs the epoch that it is in or has just ended, and else from a start."""
    def accept_any_order(self) -> None:
        """From now on a submitted batch waits only for the earlier ones of its own worker."""
    def submit(self, ticket: bytes | NDArray[np.int64], worker: int = -1, /) -> None:
        """Queues int64 indices or, if there are no sources, any bytes."""
    def place(self) -> tuple[int, int, int, int, int]:
        """The next epoch and step, steps if known, samples, and batches given since it moved."""
    def stats(self) -> dict[str, Any]: ...
    def close(self) -> None: ...

class Progress:
    fetched: list[Any]
    recipe: _Recipe | None
    names: tuple[str, ...] | None
    yielded: int

class Epoch:
    """While `progress` has a recipe it yields fields itself. Otherwise it calls `_step()`."""

    def __new__(cls, owner: object, native: Loader, progress: Progress, /) -> Self: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Any: ...

def option_names() -> tuple[str, ...]: ...
def settle_ranks(settings: dict[str, bytes], /) -> tuple[int, int, str]: ...
def serve_as_zygote(socket: int, interrupt: int, start: Callable[[int, int], _Producer], /) -> None:
    """Forks workers for one server, until it goes or `interrupt` is readable."""

def pause_openmp() -> None: ...
def serialize_old_openmp() -> None:
    """After a fork, keeps each runtime that couldn't be paused from waiting for its threads."""

def make_memfd(name: str, /) -> int: ...
def freeze_memfd(fd: int, /) -> None: ...
def open_pidfd(pid: int, /) -> int: ...
def absorb_job_signals() -> None: ...
def progress(sample: int, /) -> None:
    """Tells the server that this worker is alive, and on which sample; -1 for none."""
