"""For tests that need a trainer in a process of its own, or look at a loader's processes."""

import contextlib
import gc
import json
import os
import select
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import ringfeed

COMMAND = Path(ringfeed.__file__).with_name("ringfeed")
PATIENCE = 120
GONE = (FileNotFoundError, ProcessLookupError)

# OpenBLAS joins its threads before a fork, but Python 3.12 may still count one that is exiting.
QUIET_FORKS = "-Wignore:This process:DeprecationWarning"

PRELUDE = """\
import json, os, signal, sys
import numpy as np
import ringfeed
source = json.loads(sys.argv[1])
"""


def indices(batches):
    return [index for batch in batches for index in batch["__index__"].tolist()]


def with_small_shm():
    """What to put before a command, to give it a /dev/shm of its own of 64 MiB."""
    return _with_mounts("mount -t tmpfs -o size=64m tmpfs /dev/shm")


def with_own_dev():
    """Likewise, for a /dev with an empty shm, and a device that is named as a GPU is."""
    return _with_mounts(
        "(mount -t tmpfs tmpfs /dev/shm && cd /dev/shm && mkdir shm && touch null urandom nvidia0"
        " && mount --bind /dev/null null && mount --bind /dev/urandom urandom"
        " && mount --bind /dev/zero nvidia0 && mount --rbind . /dev)"
    )


def _with_mounts(commands):
    mount = f'{commands} && exec "$@"'
    for unshare in (["unshare", "--mount"], ["unshare", "--map-root-user", "--mount"]):
        prefix = [*unshare, "--propagation", "private", "sh", "-c", mount, "sh"]
        if shutil.which("unshare"):
            if not subprocess.run([*prefix, "true"], capture_output=True).returncode:
                return prefix
    pytest.skip("needs the privilege to mount")


@contextlib.contextmanager
def started(folder, source, script, prefix=()):
    """A script with no main guard, in its own process group. It must say nothing on stderr."""
    path = folder / "train.py"
    path.write_text(PRELUDE + textwrap.dedent(script))
    importable = Path(ringfeed.__file__).resolve().parents[1], Path(__file__).resolve().parent
    with subprocess.Popen(
        [*prefix, sys.executable, "-u", QUIET_FORKS, path, json.dumps(source, default=str)],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, importable))},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as trainer:
        try:
            yield trainer
            assert not (said := trainer.stderr.read()), said
        finally:
            trainer.kill()


def run(folder, source, script, prefix=()):
    with started(folder, source, script, prefix) as trainer:
        output = trainer.stdout.read()
        trainer.wait()
    assert trainer.returncode == 0
    return output


def children(pid):
    """A thread, or the whole process, may end while it is being looked at."""
    found = []
    with contextlib.suppress(*GONE):
        for task in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(*GONE):
                found += map(int, (task / "children").read_text().split())
    return found


def descendants(pid):
    return [each for child in children(pid) for each in (child, *descendants(child))]


def processes_named(start):
    """Among this process's descendants."""
    found = []
    for pid in descendants(os.getpid()):
        with contextlib.suppress(*GONE):
            found += [pid] * Path(f"/proc/{pid}/comm").read_text().startswith(start)
    return found


def parent(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


@contextlib.contextmanager
def ending(*pids):
    """On leaving, waits for all of them to have ended."""
    pidfds = [ringfeed._core.open_pidfd(pid) for pid in pids]
    try:
        yield
        for pid, pidfd in zip(pids, pidfds, strict=True):
            assert select.select([pidfd], [], [], PATIENCE)[0], f"{pid} lives on"
    finally:
        for pidfd in pidfds:
            os.close(pidfd)


@contextlib.contextmanager
def family_ending(pid):
    """As ending(), with all its descendants. Those of an earlier loader may end at any moment."""
    with contextlib.ExitStack() as stack:
        for descendant in descendants(pid):
            with contextlib.suppress(ProcessLookupError):
                stack.enter_context(ending(descendant))
        with ending(pid):
            yield


def file_behind(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(it, 16) for it in line.split()[0].split("-"))
        if start <= address < end:
            return "".join(line.split()[5:6])
    return ""


def is_view(array):
    """Whether it lies in a slot."""
    address = array.data_ptr() if hasattr(array, "data_ptr") else array.ctypes.data
    return "ringfeed-slot" in file_behind(address)


@contextlib.contextmanager
def no_collector():
    """So that a cycle shows as a leak."""
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
