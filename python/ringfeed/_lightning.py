"""Keeps a Loader in step with Lightning's fit. Lightning finds it by the package's entry points."""

import contextlib
import functools
import importlib
from typing import Any

from ._loader import Loader

_STAGES = ("ready", "started", "processed", "completed")


def _training_loaders(trainer: Any) -> list[Any]:
    combined = trainer.fit_loop._combined_loader
    return [] if combined is None else list(combined.flattened)


def _with_states(trainer: Any, states: list[Any]) -> list[tuple[Loader, int]]:
    """Each Loader, and where Lightning's list has its state."""
    stateful = [
        it
        for it in _training_loaders(trainer)
        if hasattr(it, "state_dict") and hasattr(it, "load_state_dict")
    ]
    if len(stateful) != len(states):
        return []
    return [(it, place) for place, it in enumerate(stateful) if isinstance(it, Loader)]


def _measure_epoch(trainer: Any) -> None:
    """Lightning asks for the length once, but packing and rollover change it with the epoch."""
    loop, limit = trainer.fit_loop, trainer.limit_train_batches
    combined = loop._combined_loader
    limits = list(combined.limits)
    for place, loader in enumerate(combined.flattened):
        if isinstance(loader, Loader):
            steps = len(loader)
            limits[place] = min(steps, limit) if isinstance(limit, int) else int(steps * limit) or 1
    if limits == combined.limits and loop._data_fetcher.length in (None, len(combined)):
        return
    combined.limits = combined._iterator.limits = limits
    if loop._data_fetcher.length is not None:
        loop.max_batches = loop._data_fetcher.length = len(combined)
        if isinstance(trainer.val_check_interval, float):
            trainer.val_check_batch = max(1, int(loop.max_batches * trainer.val_check_interval))


def _mend_progress(loop: dict[str, Any], is_within_epoch: bool) -> None:
    """Leaves the counts either within an epoch or between two, from which Lightning resumes right.

    Left alone, it counts an epoch that was stopped as finished. It also repeats or drops batches
    after a checkpoint from an epoch's last batch, or from its end under max_steps.
    """
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    begun = epochs["current"]["started"]
    for counts in (epochs["total"], epochs["current"]):
        counts.update(ready=counts["started"], processed=counts["started"] - is_within_epoch)
        counts["completed"] = counts["processed"]
    for counts in (batches["total"], batches["current"]):
        counts["ready"] = counts["started"] = counts["processed"]
    batches["is_last_batch"] = False
    if begun and not is_within_epoch:
        total = batches["total"]
        loop["epoch_loop.state_dict"]["_batches_that_stepped"] += (
            total["processed"] > total["completed"]
        )
        total["completed"] = total["processed"]
        batches["current"] = dict.fromkeys(_STAGES, 0)


class _Hooks:
    _resumed: dict[str, Any] | None = None
    _has_loaders = False

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        loop = checkpoint.get("loops", {}).get("fit_loop")
        states = loop["state_dict"].get("combined_loader", []) if loop else []
        if not (ours := _with_states(trainer, states)):
            return
        epochs, batches = loop["epoch_progress"]["current"], loop["epoch_loop.batch_progress"]
        is_interrupted = batches["current"]["ready"] > batches["current"]["processed"]
        if is_interrupted:
            for loader, place in ours:
                states[place] = loader.state_dict(loader._progress.yielded - 1)
        is_open = epochs["started"] > epochs["processed"] or (
            batches["current"]["processed"] and any(states[place]["step"] for _, place in ours)
        )
        _mend_progress(loop, is_interrupted or bool(is_open and not batches["is_last_batch"]))

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit":
            self._resumed = checkpoint.get("loops", {}).get("fit_loop")

    def on_train_start(self, trainer: Any, module: Any) -> None:
        """Lightning itself loads the states only when it resumes within an epoch."""
        loop, self._resumed = self._resumed, None
        states = loop["state_dict"].get("combined_loader", []) if loop else []
        for loader, place in _with_states(trainer, states):
            if loop and any(loop["epoch_loop.batch_progress"]["current"].values()):
                if trainer.fit_loop.restarting:
                    loader.load_state_dict(states[place])
                    continue
            # Between epochs, a run may move on to other data.
            with contextlib.suppress(ValueError):
                loader.load_state_dict(states[place])
                loader._leave_epoch()
        self._adopt(trainer)

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        for loader in _training_loaders(trainer):
            if not isinstance(loader, Loader):
                continue
            if trainer.overfit_batches:
                loader._seek(0)
            elif loader._yielded:
                loader._leave_epoch()
            elif trainer.current_epoch and not loader.epoch:
                loader.set_epoch(trainer.current_epoch)
        self._adopt(trainer)

    def _adopt(self, trainer: Any) -> None:
        if ours := [it for it in _training_loaders(trainer) if isinstance(it, Loader)]:
            self._check(trainer, ours)
            _measure_epoch(trainer)

    def _check(self, trainer: Any, loaders: list[Loader]) -> None:
        sharing = trainer.distributed_sampler_kwargs or {}
        for loader in loaders:
            self._has_loaders = True
            loader._adopt(sharing.get("num_replicas", trainer.world_size) != trainer.world_size)

    def _evaluating(self, trainer: Any) -> list[Loader]:
        loaders = trainer._active_loop._combined_loader.flattened
        training = _training_loaders(trainer) if trainer.state.fn == "fit" else []
        return [it for it in loaders if isinstance(it, Loader) and it not in training]

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        self._check(trainer, self._evaluating(trainer))

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        """Each evaluation is the same epoch, whose length Lightning has noted."""
        for loader in self._evaluating(trainer):
            loader._seek(0)

    def on_train_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        """Ranks' row counts may differ by one, and Lightning averages them as integers."""
        if self._has_loaders and trainer.world_size > 1:
            for logged in trainer._results.values():
                if (rows := getattr(logged, "cumulated_batch_size", None)) is not None:
                    logged.cumulated_batch_size = rows.to(logged.value.dtype)

    on_validation_batch_end = on_test_batch_end = on_train_batch_end
    on_test_start = on_predict_start = on_validation_start
    on_test_end = on_predict_end = on_validation_end


@functools.cache
def _callback_type(package: str) -> type:
    """Lightning comes as two packages, and each takes only its own callbacks."""
    base = importlib.import_module(package).Callback
    return type("Ringfeed", (_Hooks, base), {"__reduce__": lambda _: (callback, (package,))})


def callback(package: str = "lightning.pytorch") -> Any:
    return _callback_type(package)()


def standalone_callback() -> Any:
    return callback("pytorch_lightning")
