"""What a zygote runs, and how its workers start. A zygote never runs the user's code itself."""

import contextlib
import functools
import gc
import importlib
import multiprocessing.util
import os
import select
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from .. import _core
from .._batch._serialized import Failure, SerializedBatch
from . import _descriptors

# It is called in each worker with that one's id and how many there are, and returns the producer.
Job = Callable[[int, int], Callable[..., Any]]

# Each worker is one of many, so a pool of its own would only fight the others for the cores.
_THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
    *("RAYON_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"),
)

_util: Any = multiprocessing.util


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _use_one_thread() -> None:
    """Before the workers are forked, since OpenBLAS starts its whole pool to be told this."""
    import threadpoolctl

    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"), TOKENIZERS_PARALLELISM="false")
    threadpoolctl.threadpool_limits(1)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def finish_worker() -> None:
    """What a child of multiprocessing does as it exits, such as emptying its queues."""
    _util._run_finalizers()
    flush_streams()


def _start_worker(
    prepare: Callable[[], None], load: Callable[[], Job], worker_id: int, workers: int
) -> Callable[..., Any]:
    """A worker that cannot start answers every ticket with the reason."""
    try:
        prepare()
        return load()(worker_id, workers)
    except BaseException as error:
        failure = Failure.catch(error, f"while worker {worker_id} was starting")
        return lambda *ticket: SerializedBatch(failure).made(1)


def _serve(control: socket.socket, trainer: int, load: Callable[[], Job]) -> None:
    ignored = [it for it in range(1, signal.SIGRTMIN) if signal.getsignal(it) is signal.SIG_IGN]
    files = _descriptors.scan()

    def prepare() -> None:
        control.close()
        os.close(trainer)
        _descriptors.reopen(files)
        # As under nohup, which the worker's own children need. It has to be able to wait for them.
        for number in set(ignored) - {signal.SIGCHLD}:
            signal.signal(number, signal.SIG_IGN)
        # multiprocessing's queues and proxies have to be told of a fork.
        _util._finalizer_registry.clear()
        _util._run_after_forkers()

    _core.absorb_job_signals()
    start = functools.partial(_start_worker, prepare, load)
    events = select.poll()
    events.register(control, select.POLLIN)
    events.register(trainer, select.POLLIN)
    while trainer not in dict(events.poll()) and (fds := socket.recv_fds(control, 1, 1)[1]):
        _core.serve_as_zygote(fds[0], control.fileno(), start)


def run(control: socket.socket, trainer: int, load: Callable[[], Job], caps: bool) -> NoReturn:
    """Serves each server whose socket comes on `control`, while the pidfd's `trainer` lives."""
    try:
        signal.set_wakeup_fd(-1)
        # Collecting would copy every page, and run the trainer's finalizers a second time.
        gc.freeze()
        _core.serialize_old_openmp()
        if caps:
            _use_one_thread()
        # A worker is killed when it is done, with no chance to flush.
        streams: list[Any] = [sys.stdout, sys.stderr]
        for stream in streams:
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.reconfigure(line_buffering=True)
        _serve(control, trainer, load)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def run_spawned(
    control: int, trainer: int, payload: int, libraries: list[str], caps: bool
) -> NoReturn:
    from . import _payload

    for name in libraries:
        # A worker that needs it will fail too, and there the error has somewhere to go.
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    run(socket.socket(fileno=control), trainer, functools.partial(_payload.load, payload), caps)
