"""Hugging Face's Trainer, taking Loaders as its datasets."""

from ..errors import _require

for _package in "torch", "transformers", "accelerate":
    _require(_package, "ringfeed.transformers")

from ._trainer import Seq2SeqTrainer, Trainer  # noqa: E402

__all__ = ["Seq2SeqTrainer", "Trainer"]
