"""torch's DataLoader, with supervised workers and no shared-memory files."""

from ..errors import _require

_require("torch", "ringfeed.torch")

from ._install import install, uninstall  # noqa: E402
from ._loader import DataLoader  # noqa: E402

__all__ = ["DataLoader", "install", "uninstall"]
