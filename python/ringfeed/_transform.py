"""A Loader's `transform` and `collate_fn`, run on each native batch."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sized
from typing import Any

from . import _core, _options
from ._batch._collate import collate
from ._batch._padding import Padding, pad_sounds
from ._batch._serialized import Failure, SerializedBatch, say_where
from ._fields import Ragged, shape_ragged, unpack_fields
from ._seeding import Seeder
from ._torchvision import InputCheck, SkippedInput
from ._tuples import Tuples

_KEPT_FIELDS = ("__index__", "__substitute__", "__source__", "__path__")


def _numbers(field: Any) -> list[int]:
    """A packed row has a list of each, and goes by its first document."""
    if isinstance(field, Ragged):
        return [row[0].item() for row in field]
    numbers: list[int] = field.tolist()
    return numbers


def _split(fields: dict[str, Any], has_shapes: bool) -> list[Any]:
    """Into samples, without any field that is about the batch as a whole."""
    count = len(fields["__index__"])
    columns = {
        name: it
        for name, it in fields.items()
        if getattr(it, "ndim", isinstance(it, Sized)) and len(it) == count
    }
    for name, field in shape_ragged(fields).items() if has_shapes else ():
        if isinstance(field, Ragged) and field.dims:
            del columns[f"{name}.dims"]
    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, row)) for row in rows]  # noqa: B905


def _made_ragged(named_ops: bytes) -> bytes:
    name, colon, ops = named_ops.rpartition(b":")
    return named_ops if b"ragged" in ops or not ops.strip() else name + colon + b"ragged, " + ops


@dataclasses.dataclass
class _ErrorContext:
    """What was going on when an exception was raised."""

    stage: str = "while unpacking the batch"
    row: int | None = None
    index: int = -1

    def __str__(self) -> str:
        return self.stage if self.row is None else f"in transform, on sample {self.index}"


class Transform:
    """It takes on part of the library's work, and `settings` are those that the library needs."""

    def __init__(
        self,
        transform: Callable[[dict[str, Any]], Any] | None,
        collate_fn: Callable[[list[Any]], Any] | None,
        output: str,
        tuples: Tuples | None,
        asked: Mapping[str, bytes],
    ) -> None:
        self.transform, self.collate_fn, self.output = transform, collate_fn, output
        self._tuples = tuples
        is_packed = _options.is_on(asked, "packing")
        # A packed row is several samples, and nothing says which of them to replace.
        self._skips = asked.get("on_error") == b"skip" and not is_packed
        self._keeps_seeds = _options.is_on(asked, "sample_seeds")
        self._padding = None
        self.settings = settings = {**asked, "sample_seeds": b"true"}
        # For image ops the library prefers threads to workers, but Python needs the workers.
        if asked.get("workers", b"auto") == asked.get("threads", b"auto") == b"auto":
            settings["threads"] = b"1"
        # A plugin may rely on the images' shape.
        if asked.get("image") and "plugin" not in asked:
            settings["image"] = b";".join(map(_made_ragged, asked["image"].split(b";")))
        if asked.get("audio") and "plugin" not in asked:
            settings["audio"] = _made_ragged(asked["audio"])
        # Their results have lengths of their own, which pad mustn't replace.
        results = {"audio", "video.times"} if asked.keys() & {"audio", "video"} else set()
        if transform and "pad" in asked and not is_packed:
            pad, multiple = settings.pop("pad"), asked.get("pad_multiple", b"1")
            self._padding = Padding.parse(os.fsdecode(pad), multiple.decode(), output == "torch")
            self._padding.left_alone = results
            if asked.get("max_tokens", b"none") == b"none":
                settings.pop("pad_multiple", None)

    @functools.cached_property
    def _seeder(self) -> Seeder:
        return Seeder({"transform": self.transform, "collate_fn": self.collate_fn})

    def _run(self, fields: dict[str, Any], context: _ErrorContext, in_worker: bool) -> Any:
        seeds = _numbers(fields["__seed__"] if self._keeps_seeds else fields.pop("__seed__"))
        samples = _split(fields, has_shapes=bool(self.settings.keys() & {"image", "audio"}))
        kept = {name: fields[name] for name in _KEPT_FIELDS if name in fields}
        indices = _numbers(fields["__index__"])
        with self._seeder as seeder, InputCheck() as input_check:
            if self.transform:
                for context.row, context.index in enumerate(indices):
                    _core.progress(context.index)
                    sample = seeder.call(
                        self.transform, samples[context.row], seeds[context.row], "transform"
                    )
                    samples[context.row] = sample
                    if sample is None:
                        raise TypeError("transform returned None, but must return the sample")
                    input_check.renew()
                _core.progress(-1)
            context.row, context.stage = None, "while padding"
            if "audio" in self.settings and not self.collate_fn:
                samples = pad_sounds(samples)
            if self._padding:
                samples = self._padding.apply(samples, [it < 0 for it in indices])
            context.stage = "in collate_fn" if self.collate_fn else "while collating"
            if self.collate_fn:
                if self._tuples and isinstance(samples[0], Mapping):
                    for row, sample in enumerate(samples):
                        own = {name: it[row] for name, it in kept.items()}
                        samples[row] = self._tuples.pick({**sample, **own})
                return seeder.call(self.collate_fn, samples, ~seeds[-1] % 2**64, "collate_fn")
        batch = collate(samples, self.output == "torch", defers=in_worker)
        return batch | kept if isinstance(batch, dict) else batch

    def _refusal(self, error: BaseException, context: _ErrorContext) -> tuple[int, str] | None:
        """The row to replace, and why. Running out of memory is no fault of a sample's."""
        is_damage = isinstance(error, Exception) and not isinstance(
            error, MemoryError | SkippedInput
        )
        if self._skips and is_damage and context.row is not None:
            return context.row, f"transform raised {error!a}"
        return None

    def run_here(self, batch: _core.Batch, loader: _core.Loader) -> Any:
        """It works on a copy, so that it can start again after an interrupt or a substitution."""
        while True:
            context = _ErrorContext()
            try:
                with self._seeder.in_trainer():
                    return self._run(unpack_fields(batch, self.output, copy=True), context, False)
            except Exception as error:
                refusal = self._refusal(error, context)
                if not refusal and isinstance(error, StopIteration):
                    Failure.catch(error, str(context)).throw()
                if not refusal:
                    say_where(error, str(context))
                    raise
            loader.replace_row(batch, *refusal)

    def __call__(self, worker_id: int, workers: int) -> Callable[..., Any]:
        """Starts a worker."""

        def produce(batch: _core.Batch, step: int, blamed: dict[int, str], alone: bool) -> Any:
            context = _ErrorContext()
            try:
                result = self._run(unpack_fields(batch, self.output), context, True)
                context.stage = "while sending the batch"
                return SerializedBatch(result).made(batch.samples)
            except BaseException as error:
                if refusal := self._refusal(error, context):
                    return refusal
                failure = Failure.catch(error, f"{context}, step {step}, worker {worker_id}")
                return SerializedBatch(failure).made(batch.samples)

        return produce
