"""Hugging Face's Trainer, taking Loaders as its datasets."""

from ._trainer import Trainer

__all__ = ["Trainer"]
