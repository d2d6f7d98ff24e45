"""The exceptions that have no fitting built-in type."""

import errno
import importlib.util
import sys


class DataError(ValueError):
    """A file or a record is damaged, or in a form that ringfeed doesn't read."""


class DataChangedError(OSError):
    """A file changed while it was being read, or doesn't match its index."""


class WorkerError(RuntimeError):
    """Workers keep failing, or something that they need couldn't be sent to them."""


class WorkerTraceback(Exception):
    """The cause of an exception that was raised in a worker: its traceback there."""


_TYPES: dict[int, type[Exception]] = {
    errno.EINVAL: ValueError,
    errno.E2BIG: ValueError,
    errno.ERANGE: IndexError,
    errno.EBADMSG: DataError,
    errno.EILSEQ: DataError,
    errno.ENODATA: DataError,
    errno.ENOTSUP: DataError,
    errno.EFBIG: DataError,
    errno.ESTALE: DataChangedError,
    errno.ENOMEM: MemoryError,
    errno.ENOBUFS: MemoryError,
    errno.ECHILD: WorkerError,
    errno.EPROTO: WorkerError,
}


def _require(package: str, purpose: str) -> None:
    """Checks for an optional package, without taking the time to import it."""
    if not (sys.modules.get(package) or importlib.util.find_spec(package)):
        message = f"{purpose} needs {package}, which is missing: pip install {package}"
        raise ModuleNotFoundError(message, name=package)


def _from_errno(code: int, message: str) -> Exception:
    return _TYPES[code](message) if code in _TYPES else OSError(code, message)
