"""Batches of training data, read by supervised worker processes into sealed memory."""

from ._core import VERSION as __version__
from ._dataset import Dataset
from ._fields import Ragged
from ._loader import Loader
from ._prepare import prepare
from ._shared import connect
from ._tokenize import tokenize
from .errors import DataChangedError, DataError, WorkerError

__all__ = [
    "DataChangedError",
    "DataError",
    "Dataset",
    "Loader",
    "Ragged",
    "WorkerError",
    "__version__",
    "connect",
    "prepare",
    "tokenize",
]
