"""Mends the descriptors that a fork inherits."""

import contextlib
import fcntl
import os
import stat
from typing import NamedTuple

_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/accel", "/dev/dxg")


class OpenFile(NamedTuple):
    fd: int
    flags: int
    offset: int


def _replace(fd: int, path: str, flags: int) -> None:
    fresh = os.open(path, flags)
    os.dup2(fresh, fd, os.get_inheritable(fd))
    os.close(fresh)


def _needs_own_offset(flags: int) -> bool:
    """Writers rely on a shared offset not to overwrite each other, unless they append."""
    access = flags & (os.O_ACCMODE | os.O_PATH)
    return access == os.O_RDONLY or (access == os.O_RDWR and bool(flags & os.O_APPEND))


def scan() -> list[OpenFile]:
    """Lets go of GPUs, whose memory a stray child would pin. Returns the files being read."""
    files = []
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if not stat.S_ISREG(mode := os.fstat(fd).st_mode):
                if stat.S_ISCHR(mode) and os.readlink(f"/proc/self/fd/{fd}").startswith(
                    _GPU_DEVICES
                ):
                    _replace(fd, os.devnull, os.O_RDWR)
            elif _needs_own_offset(flags := fcntl.fcntl(fd, fcntl.F_GETFL)):
                files.append(OpenFile(fd, flags, os.lseek(fd, 0, os.SEEK_CUR)))
    return files


def reopen(files: list[OpenFile]) -> None:
    """Gives this process its own offsets. A file that it may no longer open stays shared."""
    for fd, flags, offset in files:
        with contextlib.suppress(OSError):
            _replace(fd, f"/proc/self/fd/{fd}", flags & ~(os.O_NOFOLLOW | os.O_TMPFILE))
            os.lseek(fd, offset, os.SEEK_SET)
