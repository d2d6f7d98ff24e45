"""Hugging Face's Trainer, taking Loaders as its datasets."""

from ._trainer import Seq2SeqTrainer, Trainer

__all__ = ["Seq2SeqTrainer", "Trainer"]
