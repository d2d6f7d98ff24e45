"""For libraries that build their own loaders, and would drop a subclass."""

from typing import Any

import torch.utils.data

from .._drop_in._pool import Supervision
from ._iterator import Iterator

_STOCK = torch.utils.data.DataLoader._get_iterator


def install(
    *,
    stall_timeout: float | None = None,
    memory: int | str | None = None,
    on_error: str = "raise",
    max_errors: int = 100,
    bpf: str | None = None,
) -> None:
    """Gives ringfeed's workers to every torch loader that has any, from its next iteration on."""
    supervision = Supervision(stall_timeout, memory, on_error, max_errors, bpf)

    def get_iterator(loader: Any) -> Any:
        if not (loader.num_workers or supervision.skips):
            return _STOCK(loader)
        return Iterator(loader, supervision)

    torch.utils.data.DataLoader._get_iterator = get_iterator


def uninstall() -> None:
    """Undoes `install`: torch's loaders start their own workers again."""
    torch.utils.data.DataLoader._get_iterator = _STOCK
