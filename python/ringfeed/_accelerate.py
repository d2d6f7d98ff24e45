"""What `accelerator.prepare` makes of a Loader.

Accelerate has no hook for a loader of another kind. It passes over all but torch's, and rebuilds
those unless they are marked as prepared. So, to Accelerate alone, a Loader is such a one.
"""

import dataclasses
import functools
import itertools
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from ._fields import Ragged


def is_accelerate_asking() -> bool:
    """Others, such as Lightning, would go on to replace a DataLoader's sampler."""
    return str(sys._getframe(2).f_globals.get("__name__")).startswith("accelerate.")


def _has_scheduler(accelerator: Any) -> bool:
    """Whether the prepare() that is under way has one, which will step once for each rank."""
    kind = sys.modules["torch"].optim.lr_scheduler.LRScheduler
    calls = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    call = next((it for it in calls if it.f_code.co_name == "prepare"), None)
    objects = call.f_locals.get("args", ()) if call else ()
    return accelerator.step_scheduler_with_optimizer and any(isinstance(it, kind) for it in objects)


class Preparable:
    use_stateful_dataloader = True  # for save_state() and load_state()
    _preparation: "Preparation | None" = None

    _was_measured = False

    def _prepare(self, accelerator: Any, is_placed: bool, with_scheduler: bool) -> None:
        raise NotImplementedError

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return sys.modules["torch"].utils.data.DataLoader if is_accelerate_asking() else type(self)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Accelerator.prepare_data_loader() reads this, and gives no other sign of itself."""
        call = sys._getframe(1)
        if call.f_code.co_name == "prepare_data_loader":
            accelerator, is_placed = call.f_locals["self"], call.f_locals["device_placement"]
            is_placed = accelerator.device_placement if is_placed is None else is_placed
            self._prepare(accelerator, is_placed, _has_scheduler(accelerator))
        return self._preparation is not None

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        pass

    @functools.cached_property
    def sampler(self) -> NoReturn:
        raise AttributeError(
            "a ringfeed Loader has no sampler, and needs no skip_first_batches(): loading its "
            "state puts it in place. To choose an epoch, call its own set_epoch()"
        )


def real_rows(batch: Any) -> list[bool] | None:
    """Which rows aren't the filler of last_batch=pad, if the batch says."""
    indices = batch.get("__index__") if isinstance(batch, Mapping) else None
    if indices is None:
        return None
    if isinstance(indices, Ragged):
        return [bool((row >= 0).any()) for row in indices]
    return [index >= 0 for index in indices.tolist()]


def _gather(accelerator: Any, tensors: Any) -> Any:
    """Ranks' batches may differ in length, which Accelerate's own cannot take."""
    import torch
    from accelerate.utils import gather, recursively_apply

    def gather_one(tensor: Any) -> Any:
        if not tensor.ndim:
            return gather(tensor)
        counts = gather(torch.tensor([len(tensor)], device=tensor.device)).tolist()
        filler = tensor.new_zeros((max(counts) - len(tensor), *tensor.shape[1:]))
        shares = gather(torch.cat([tensor, filler])).tensor_split(len(counts))
        return torch.cat([share[:count] for share, count in zip(shares, counts, strict=True)])

    return recursively_apply(gather_one, tensors, error_on_other_type=True)


def keep_rows(value: Any, is_real: list[bool]) -> Any:
    """Of whatever in it has a row for each sample."""
    if isinstance(value, Mapping):
        return {name: keep_rows(it, is_real) for name, it in value.items()}
    if isinstance(value, list) and len(value) == len(is_real):
        return list(itertools.compress(value, is_real))
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(keep_rows(it, is_real) for it in value)
    return value[is_real] if tuple(getattr(value, "shape", ()))[:1] == (len(is_real),) else value


def _gather_for_metrics(accelerator: Any, input_data: Any, use_gather_object: bool = False) -> Any:
    """Accelerate's own looks for filler only after the last rank's rows."""
    from accelerate.utils import recursively_apply

    active = accelerator.gradient_state.active_dataloader
    is_real = real_rows(active.indexed) if isinstance(active, _Loop) else None
    if is_real is None and isinstance(active, _Loop) and active.has_filler:
        raise ValueError(
            "without __index__ in the batch, the filler of last_batch=pad cannot be told from "
            "samples; for evaluation, leave last_batch unset"
        )
    if is_real and not all(is_real):
        # Decided before any row goes, so that a rank left with none does as the others do.
        try:
            tensors = recursively_apply(keep_rows, input_data, is_real, error_on_other_type=True)
        except TypeError:
            use_gather_object = True
        input_data = keep_rows(input_data, is_real) if use_gather_object else tensors
    return type(accelerator).gather_for_metrics(accelerator, input_data, use_gather_object)


class Preparation:
    def __init__(self, accelerator: Any, is_placed: bool, is_shared_out: bool, has_filler: bool):
        if accelerator.split_batches and is_shared_out:
            raise ValueError("a Loader's batch_size is each rank's own, so turn split_batches off")
        self.gradients = accelerator.gradient_state
        self.device = accelerator.device if is_placed and accelerator.device.type != "cpu" else None
        self.non_blocking = accelerator.non_blocking
        self.has_filler = has_filler
        # A loader that only one rank has mustn't change that rank's collectives.
        if is_shared_out:
            accelerator.gather = functools.partial(_gather, accelerator)
        accelerator.gather_for_metrics = functools.partial(_gather_for_metrics, accelerator)


@dataclasses.dataclass(eq=False)
class _Loop:
    """What the accelerator's GradientState asks of the loader that a loop is over."""

    has_filler: bool
    indexed: Any = None
    end_of_dataloader: bool = False
    remainder: int = 0


class Prepared(Iterator[Any]):
    """An epoch of a prepared loader. Unlike a generator, it outlasts an exception."""

    def __init__(self, preparation: Preparation, batches: Any, is_last: Callable[[], bool]) -> None:
        self._preparation, self._batches, self._is_last = preparation, batches, is_last
        self._loop: _Loop | None = None

    def __len__(self) -> int:
        return len(self._batches)

    def __next__(self) -> Any:
        preparation = self._preparation
        try:
            batch = next(self._batches)
        except StopIteration:
            self.__del__()
            raise
        if not self._loop:
            self._loop = _Loop(preparation.has_filler)
            preparation.gradients._add_dataloader(self._loop)
        self._loop.end_of_dataloader = self._is_last()
        if isinstance(batch, Mapping):
            self._loop.indexed = {"__index__": batch.get("__index__")}
        if preparation.device is None:
            return batch
        from accelerate.utils import send_to_device

        return send_to_device(batch, preparation.device, preparation.non_blocking)

    def __del__(self) -> None:
        if self._loop:
            self._preparation.gradients._remove_dataloader(self._loop)
            self._loop = None
