"""Keeps a Loader in step with Lightning's fit. Lightning finds it by the package's entry points."""

import contextlib
import functools
import importlib
import weakref
from collections.abc import Mapping
from typing import Any

from ._loader import Loader

_STAGES = ("ready", "started", "processed", "completed")


def _loaders_in(given: Any) -> list[Loader]:
    if isinstance(given, Mapping | list | tuple):
        parts = given.values() if isinstance(given, Mapping) else given
        return [loader for part in parts for loader in _loaders_in(part)]
    return [given] if isinstance(given, Loader) else []


def _stateful_loaders(trainer: Any) -> list[Any]:
    """Those whose states Lightning lists, in its order, if any is ours."""
    if not _loaders_in(trainer.train_dataloader):
        return []
    loaders = trainer.fit_loop._combined_loader.flattened
    return [it for it in loaders if hasattr(it, "state_dict") and hasattr(it, "load_state_dict")]


def _is_ours(state: Any) -> bool:
    return isinstance(state, dict) and {"version", "cursor", "order"} <= state.keys()


def _measure_epoch(trainer: Any, done: int) -> None:
    """Lightning asks for the length once, but packing and rollover change it with the epoch."""
    loop, limit = trainer.fit_loop, trainer.limit_train_batches
    combined = loop._combined_loader
    limits = list(combined.limits)
    for place, loader in enumerate(combined.flattened):
        if isinstance(loader, Loader):
            # The user may have loaded a state from within this epoch.
            steps = len(loader) - max(loader.state_dict()["step"] - done, 0)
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
    def __init__(self) -> None:
        self._has_loaders = False
        self._resumed: list[Any] = []
        self._done = 0  # batches of the epoch that is being resumed
        self._last_states: list[Any] = []
        self._begun: weakref.WeakKeyDictionary[Loader, int] = weakref.WeakKeyDictionary()

    def _take_states(self, trainer: Any) -> list[Any]:
        """Lightning's own would count a batch that was fetched, and never trained on."""
        loaders, loop = _stateful_loaders(trainer), trainer.fit_loop
        if not loaders:
            return self._last_states if trainer.train_dataloader is None else []
        counts = loop.epoch_loop.batch_progress.current
        fetched = max(counts.ready, loop._data_fetcher.fetched if loop._data_fetcher else 0)
        return [
            it.state_dict(max(it._progress.yielded - (fetched - counts.processed), 0))
            if isinstance(it, Loader) and not it._progress.has_ended
            else it.state_dict()
            for it in loaders
        ]

    def on_train_end(self, trainer: Any, *_: Any) -> None:
        """A later validate() or test() makes Lightning forget the loaders."""
        self._last_states = self._take_states(trainer)

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        loop = checkpoint.get("loops", {}).get("fit_loop")
        if not (loop and (states := self._take_states(trainer))):
            return
        loop["state_dict"]["combined_loader"] = states
        epochs, batches = loop["epoch_progress"]["current"], loop["epoch_loop.batch_progress"]
        is_interrupted = batches["current"]["ready"] > batches["current"]["processed"]
        is_open = epochs["started"] > epochs["processed"] or (
            batches["current"]["processed"] and any(it["step"] for it in filter(_is_ours, states))
        )
        _mend_progress(loop, is_interrupted or bool(is_open and not batches["is_last_batch"]))

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        loop = checkpoint.get("loops", {}).get("fit_loop", {})
        states = loop.get("state_dict", {}).get("combined_loader", [])
        if trainer.state.fn != "fit" or not any(map(_is_ours, states)):
            return
        epochs = loop["epoch_progress"]["current"]
        is_within = epochs["started"] > epochs["processed"]
        self._resumed = states
        self._done = loop["epoch_loop.batch_progress"]["current"]["processed"] if is_within else 0
        if not self._done and all(map(_is_ours, states)):
            del loop["state_dict"]["combined_loader"]  # under max_steps, Lightning would insist

    def on_train_start(self, trainer: Any, module: Any) -> None:
        """Lightning itself doesn't always load the states."""
        loaders, states, done = _stateful_loaders(trainer), self._resumed, self._done
        self._resumed, self._done, self._last_states = [], 0, []
        for loader, state in zip(loaders, states, strict=False):
            if isinstance(loader, Loader) and done:
                self._resume_within_epoch(trainer, loader, state)
            elif isinstance(loader, Loader):
                with contextlib.suppress(ValueError):  # a run may move on to other data
                    loader.load_state_dict(state)
                    loader._leave_epoch()
                    self._begun[loader] = loader.epoch - (not trainer.fit_loop.restarted_mid_epoch)
        if self._adopt(trainer, trainer.train_dataloader):
            _measure_epoch(trainer, done)

    def _resume_within_epoch(self, trainer: Any, loader: Loader, state: Any) -> None:
        loader.load_state_dict(state)
        self._begun[loader] = state["epoch"] - (not state["step"])
        if not state["step"] and trainer.fit_loop._combined_loader._mode == "max_size":
            loader.set_epoch(state["epoch"] - 1)  # it has run out, and isn't to start again

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        loaders = self._adopt(trainer, trainer.train_dataloader)
        for loader in loaders:
            if trainer.overfit_batches:
                loader._seek(0)
            elif loader.epoch <= self._begun.get(loader, -1):
                loader._seek(self._begun[loader] + 1)
            elif loader._yielded:
                loader._leave_epoch()
            elif trainer.current_epoch and not loader.epoch:
                loader.set_epoch(trainer.current_epoch)
            self._begun[loader] = loader.epoch
        if loaders:
            _measure_epoch(trainer, 0)

    def _adopt(self, trainer: Any, given: Any) -> list[Loader]:
        loaders = _loaders_in(given)
        for loader in loaders:
            self._has_loaders = True
            sharing = trainer.distributed_sampler_kwargs or {}
            loader._adopt(sharing.get("num_replicas", trainer.world_size) != trainer.world_size)
        return loaders

    def _evaluating(self, trainer: Any) -> list[Loader]:
        stage = "test" if trainer.testing else "predict" if trainer.predicting else "val"
        if stage == "val" and trainer.state.fn == "fit":
            both = set(_loaders_in(trainer.train_dataloader))
            if both.intersection(_loaders_in(trainer.val_dataloaders)):
                raise ValueError("a Loader has one place, so validate on a second one of its data")
        return self._adopt(trainer, getattr(trainer, f"{stage}_dataloaders"))

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        """Each evaluation is the same epoch, and Lightning notes its length only once."""
        for loader in self._evaluating(trainer):
            loader.set_epoch(0)

    on_validation_end = on_validation_start

    def on_train_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        """Ranks' row counts may differ by one, and Lightning averages them as integers."""
        if self._has_loaders and trainer.world_size > 1:
            for logged in trainer._results.values():
                if (rows := getattr(logged, "cumulated_batch_size", None)) is not None:
                    logged.cumulated_batch_size = rows.to(logged.value.dtype)

    on_validation_batch_end = on_test_batch_end = on_train_batch_end
    on_test_start = on_predict_start = on_test_end = on_predict_end = on_validation_start


@functools.cache
def _callback_type(package: str) -> type:
    """Lightning comes as two packages, and each takes only its own callbacks."""
    base = importlib.import_module(package).Callback
    return type("Ringfeed", (_Hooks, base), {"__reduce__": lambda _: (callback, (package,))})


def callback(package: str = "lightning.pytorch") -> Any:
    return _callback_type(package)()


def standalone_callback() -> Any:
    return callback("pytorch_lightning")
