import contextlib
import copy
import functools
import json
import operator
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from . import _core, _huggingface, _image_folder, _options, _torch_keywords
from ._accelerate import Preparable, Preparation, Prepared
from ._batch import _ahead, _mover
from ._dataset import Dataset, inherit_form, spread_weights
from ._rank_check import RankCheck, default_store
from ._ranks import distributed_ranks
from ._tuples import AsTuple
from ._unpacker import Unpacker
from ._workers._zygote import forks

_FOREVER = -1.0
_DEFAULT_STALL_TIMEOUT = 300.0

# A Loader that is made from `loader.dataset` starts afresh.
_PLACING = ("state", "rank", "world_size")
_PLACE = ("state", "epoch")

_UNCOPIED = ("_mover", "_native", "_rank_check", "_progress", "_preparation", "dataset")


class Loader(Preparable):
    """Batches from native sources, as dicts of arrays. Each `for` loop over it is one epoch.

    Args:
        source: A path, pattern or URL; a list of them; a dict that joins them as fields; a
            `Dataset`; torchvision's `ImageFolder`; or a Hugging Face dataset.
        batch_size: Samples in each of this rank's batches. The default is 1.
        shuffle: Whether each epoch has a new random order.
        output: `"numpy"` or `"torch"`. The default is NumPy, or a `Dataset`'s own.
        as_tuple: Names of fields, to get each batch as a tuple of those, or `True` for all.
        transform: Maps a sample's dict to a sample. It runs in the workers.
        collate_fn: Maps a list of samples to a batch. It runs in the workers.
        pin_memory: Delivers tensors in pinned memory.
        device: Delivers tensors on this device, such as `"cuda"`.
        multiprocessing_context: `"spawn"` runs those two functions in fresh interpreters. By
            default their workers are forked from the trainer as it is now.
        **options: Any option of the library but `submit`, such as `image` or `seed`.
    """

    def __init__(
        self,
        source: _options.Source | Dataset,
        batch_size: int | None = None,
        shuffle: bool | None = None,
        *,
        output: _options.Output | None = None,
        as_tuple: AsTuple = None,
        transform: Callable[[dict[str, Any]], Any] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        device: Any = None,
        multiprocessing_context: Any = None,
        **options: Any,
    ) -> None:
        if _image_folder.is_one(source):
            describing = options.keys() & {"image", *_options.DESCRIBING}
            source = Dataset(source, **{it: options.pop(it) for it in describing})
        output, as_tuple = inherit_form(source, output, as_tuple)
        options |= {"batch_size": batch_size, "shuffle": shuffle}
        options = _torch_keywords.translate(options, bool(transform or collate_fn))
        self._placing = (pin_memory, device) if pin_memory or device is not None else None
        asked = self._take_source(source, _options.anchor_options(options))
        output = "torch" if self._placing else output
        self._reset("state" in asked)
        is_forked = forks(multiprocessing_context)
        self._unpacker = Unpacker(asked, output, as_tuple, transform, collate_fn, is_forked)
        self._settings = self._unpacker.settings
        self._pid = os.getpid()
        self.batch_size: int | None = None
        try:
            ranks = self._find_ranks()
        except ValueError:
            # torch.distributed may yet be initialised, and then the environment won't matter.
            self.dataset  # noqa: B018
        else:
            self._open(ranks)

    def _reset(self, is_resumed: bool) -> None:
        self._mover = _mover.choose_mover(*self._placing) if self._placing else None
        self._native: _core.Loader | None = None
        self._ranks: tuple[int, int] | None = None
        self._rank_check: RankCheck | None = None
        self._is_settled = self._is_closed = self._was_distributed = False
        self._progress = _Progress(None)
        self._is_resumed = is_resumed
        self._skips_an_epoch = False
        self._yielded_before_epoch = 0

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens at its first use, with the ranks that it finds then."""
        kept = {name: it for name, it in vars(self).items() if name not in _UNCOPIED}
        return object.__new__, (type(self),), kept | {"_settings": self._coming_settings()}

    def _coming_settings(self) -> dict[str, bytes]:
        """Those that open a loader where the next iter() of this one would begin."""
        if not self._is_settled:
            return dict(self._settings)
        settings = {name: it for name, it in self._settings.items() if name not in _PLACE}
        state = self.state_dict()
        if self._progress.has_begun and state["epoch"] == self._progress.epoch:
            return settings | {"epoch": b"%d" % (state["epoch"] + ("shuffle" in state["order"]))}
        return settings | {"state": json.dumps(state).encode()}

    def __setstate__(self, kept: dict[str, Any]) -> None:
        vars(self).update(kept, _pid=None, _unpacker=copy.copy(kept["_unpacker"]))
        self._reset("state" in self._settings)

    def _take_source(
        self, source: _options.Source | Dataset, options: dict[str, Any]
    ) -> dict[str, bytes]:
        self._indices = self._weights = None
        if _huggingface.is_dataset(source):
            describing = {
                it: options[it] for it in options.keys() & _options.DESCRIBING - {"seq_len"}
            }
            _huggingface.add_declared_rate(source, options)
            source = Dataset(source, fields=options.get("fields"), **describing)
            options.pop("split", None)
        if not _options.is_path(options.get("indices", "")):
            self._indices = _options.index_array(options.pop("indices"))
        if isinstance(source, Dataset):
            self._sources = source._sources
            options = {**source._options, **options}
            if source._indices is not None:
                chosen = options.pop("indices", self._indices)
                self._indices = (source if chosen is None else source.subset(chosen))._indices
        else:
            self._sources = _options.anchor_sources(source)
        if not _options.is_path(options.get("sample_weights", "")):
            self._weights = np.asarray(options.pop("sample_weights"), np.float64).flatten()
            if isinstance(source, Dataset):
                self._weights = spread_weights(source, self._weights)
        if isinstance(options.get("state"), Mapping):
            options["state"] = json.dumps(dict(options["state"]))
        if "submit" in options:
            raise TypeError("submit is for C; for your own order, give indices")
        return _options.encode_options(options)

    def _find_ranks(self) -> tuple[int, int]:
        given = {name: it for name, it in self._settings.items() if name in ("rank", "world_size")}
        found = _options.encode_options(distributed_ranks())
        if found and given.get("world_size", b"auto") in (b"auto", found["world_size"]):
            given = {**found, **{name: it for name, it in given.items() if it != b"auto"}}
        rank, world_size, explanation = _core.settle_ranks(given)
        if (rank, world_size) != self._ranks and (explanation or world_size > 1):
            _options.logger.info("%s", explanation or f"rank {rank} of {world_size}")
        return rank, world_size

    def _reopen(
        self, ranks: tuple[int, int], sources: tuple[bytes, ...], connect: Any
    ) -> _core.Loader:
        if self._native:
            self._native.close()
        self._native = None
        settings = {**self._settings, "rank": b"%d" % ranks[0], "world_size": b"%d" % ranks[1]}
        arguments = (sources, settings, _options.log, self._indices, self._weights, connect)
        self._native = _ahead.open_loader(arguments, self._mover, self._unpack)
        self._ranks = ranks
        return self._native

    def _open(self, ranks: tuple[int, int]) -> _core.Loader:
        zygote = self._unpacker.zygote
        native = self._reopen(ranks, self._sources, zygote.connect if zygote else None)
        self.batch_size = int(self._settings.get("batch_size", 1))
        self._rank_check = self._make_rank_check(native, *ranks)
        return native

    def _make_rank_check(
        self, native: _core.Loader, rank: int, world_size: int
    ) -> RankCheck | None:
        """Unless the user has chosen the rank, and so knows that this is one share."""
        is_found = distributed_ranks() == {"rank": rank, "world_size": world_size}
        if world_size == 1 or not is_found or self._settings.get("rank", b"auto") != b"auto":
            return None
        if (store := default_store()) is None:
            return None
        state = json.loads(native.save_state(0))
        name = f"{state['digest']}-{state['order'].get('shuffle')}-{state['order'].get('indices')}"
        return RankCheck(store, name, rank, world_size)

    def _check_ranks(self) -> None:
        if self._rank_check:
            timeout = _DEFAULT_STALL_TIMEOUT
            with contextlib.suppress(KeyError, ValueError):
                timeout = min(float(self._settings["stall_timeout"]), timeout)
            rank_check, self._rank_check = self._rank_check, None
            rank_check.check(timeout)

    def _current(self) -> _core.Loader:
        """Until the first iteration, the ranks or the process may change, and it opens again."""
        if self._is_closed:
            raise ValueError("the loader is closed")
        if self._native and self._is_settled:
            return self._native
        if self._pid != os.getpid():
            self._pid, self._native = os.getpid(), None
            self._unpacker.start_workers()
        ranks = self._find_ranks()
        return self._native if self._native and ranks == self._ranks else self._open(ranks)

    def _unpack(self, batch: _core.Batch | _ahead.Transfer, must_copy: bool) -> Any:
        if isinstance(batch, _ahead.Transfer):
            return batch.take()
        try:
            return self._unpacker.unpack(batch, must_copy, self._current())
        finally:
            del batch  # a traceback would hold its slot

    @property
    def _yielded(self) -> int:
        """Since the loader last moved."""
        return self._yielded_before_epoch + self._progress.yielded

    def _note_move(self, is_resumed: bool) -> None:
        self._progress.yielded = self._yielded_before_epoch = 0
        self._is_resumed = is_resumed

    def _seek(self, epoch: int) -> None:
        with self._moving() as native:
            native.seek_epoch(epoch)
            self._note_move(is_resumed=False)
            self._skips_an_epoch = False
            self._settings.pop("state", None)
            self._settings["epoch"] = b"%d" % epoch

    def _leave_epoch(self) -> None:
        """Goes to the start of the next, unless it is at the start of one."""
        with self._moving() as native:
            epoch, step, *_ = native.place()
        if step:
            self._seek(epoch + 1)

    @contextlib.contextmanager
    def _moving(self) -> Iterator[_core.Loader]:
        """An iterator that has yet to begin follows. Lightning makes one before set_epoch()."""
        progress = self._progress
        is_waiting = progress.epoch is not None and not (progress.has_begun or progress.fetched)
        is_waiting = is_waiting and progress.iterator() is not None
        native = self._end_iteration()
        try:
            yield native
        finally:
            if is_waiting:
                progress.epoch, progress.has_ended = native.place()[0], self._skips_an_epoch
                self._skips_an_epoch = False

    def _end_iteration(self) -> _core.Loader:
        """Puts back a batch that was fetched, and that an exception kept from being yielded."""
        self._progress.abandon()
        native = self._current()
        if native.place()[4] > self._yielded:
            native.load_state(native.save_state(self._yielded))
            self._note_move(self._is_resumed and not self._yielded)
        return native

    def _follow_launch(self) -> None:
        """Lightning starts the other ranks in fit(), perhaps after a look at a batch."""
        if not self._is_settled or self._is_closed or self._was_distributed:
            return
        if distributed_ranks() and (self._pid != os.getpid() or self._find_ranks() != self._ranks):
            self._settings = self._coming_settings()
            if self._native:
                self._native.close()
            self._progress.abandon()
            self._reset("state" in self._settings)

    def __iter__(self) -> Iterator[Any]:
        """After an unfinished epoch, it starts the next if shuffling, and else rewinds."""
        self._follow_launch()
        unfinished = self._progress.epoch if self._progress.has_begun else None
        native = self._end_iteration()
        if not self._is_settled and self._ranks:
            # torch.distributed may have been initialised since, to what the launcher had said.
            self._rank_check = self._rank_check or self._make_rank_check(native, *self._ranks)
            if self._rank_check:
                self._rank_check.note_start()
        elif self._rank_check and self._progress.yielded and not native.place()[1]:
            self._check_ranks()  # for a loop that stops at len()
        if not self._is_settled:
            self._was_distributed = bool(distributed_ranks())
            self._unpacker.begin(self.state_dict()["order"])
        self._is_settled = True
        if self._skips_an_epoch:
            self._skips_an_epoch = False
            return iter(())
        if (epoch := native.place()[0]) == unfinished:
            self._seek(epoch + ("shuffle" in self.state_dict()["order"]))
        self._yielded_before_epoch, self._progress = self._yielded, _Progress(native.place()[0])
        iterator = _Epoch(self, native, self._progress)
        progress = self._progress
        progress.iterator = weakref.ref(iterator)
        if self._preparation:
            return Prepared(
                self._preparation, iterator, lambda: native.place()[0] != progress.epoch
            )
        return iterator

    def __len__(self) -> int:
        """This rank's batches in the epoch that a loop is in, or else in the coming one."""
        native, progress = self._current(), self._progress
        epoch, self._was_measured = native.place()[0], True
        if progress.epoch is not None and progress.has_begun and not progress.has_ended:
            if progress.iterator() is not None:
                return native.count_steps(progress.epoch, False)
            if epoch == progress.epoch:
                return native.count_steps(epoch + ("shuffle" in self.state_dict()["order"]), True)
        return native.count_steps(epoch - self._skips_an_epoch, False)

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *exception: object) -> None:
        if exception[0]:
            self._rank_check = None
        self.close()

    def close(self) -> None:
        """Ends the workers. Batches that have been delivered stay valid."""
        self._progress.abandon()
        # A loop that stops at len() never reaches the end of its iterator.
        has_read_share = self._rank_check and self._progress.yielded and not self._is_closed
        has_read_share = has_read_share and not self._current().place()[1]
        self._is_closed = True
        if self._native:
            self._native.close()
        if self._unpacker.zygote:
            self._unpacker.zygote.close()
        if has_read_share:
            self._check_ranks()

    def set_epoch(self, epoch: int) -> None:
        """Makes that epoch the next. A place within it from load_state_dict() is kept."""
        if epoch < 0:
            raise ValueError(f"there is no epoch {epoch}")
        epoch = operator.index(epoch)
        with self._moving() as native:
            now, step, _, _, delivered = native.place()
            is_resumed = self._is_resumed and not delivered
            # A state from after an epoch's last batch is still that epoch's, to its own loop.
            self._skips_an_epoch = is_resumed and not step and epoch == now - 1
            is_there = epoch == now and (is_resumed or not step)
            if not (is_there or self._skips_an_epoch):
                self._seek(epoch)

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """The place after the batches that have been yielded, which is the same on every rank.

        A trainer that fetches ahead gives how many it has `consumed` since it called iter().
        """
        count = self._yielded if consumed is None else self._yielded_before_epoch + consumed
        if not self._yielded_before_epoch <= count <= self._yielded:
            fetched = self._yielded - self._yielded_before_epoch
            raise ValueError(f"consumed is {consumed}, but {fetched} batches have been fetched")
        state: dict[str, Any] = json.loads(self._current().save_state(operator.index(count)))
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resumes there, at any batch size, world size or worker count. Nothing skipped is read."""
        text = json.dumps(dict(state))
        self._current().load_state(text)
        self._note_move(is_resumed=True)
        with self._moving():
            self._settings["state"] = text.encode()
            self._skips_an_epoch = False

    def stats(self) -> dict[str, Any]:
        """The members of `struct rf_stats`, by name. `verdict` says what limits the speed."""
        return self._current().stats()

    @property
    def epoch(self) -> int:
        """The epoch of the next batch, counted from 0."""
        return int(self.state_dict()["epoch"])

    def _adopt(self, splits_model: bool) -> None:
        """For a framework, all of which take tensors."""
        if splits_model and self._settings.get("rank", b"auto") == b"auto":
            raise ValueError(
                "ranks that share a model need the same batches; give the Loader the data-parallel "
                "rank and world_size"
            )
        self._unpacker.output = "torch"

    def _prepare(self, accelerator: Any, is_placed: bool, with_scheduler: bool) -> None:
        layout = getattr(accelerator, "parallelism_config", None)
        self._adopt(bool(layout and layout.tp_size * layout.cp_size > 1))
        is_shared_out = accelerator.num_processes > 1 and self.stats()["world_size"] > 1
        if with_scheduler and is_shared_out and self._was_measured and not self._preparation:
            raise ValueError(
                "a Loader's len() is one rank's even before prepare(), so a schedule that is made "
                "from it would end early; prepare the loader first, and then make the scheduler "
                "for len(loader) * accelerator.num_processes steps an epoch"
            )
        has_filler = self._settings.get("last_batch") == b"pad"
        self._preparation = Preparation(accelerator, is_placed, is_shared_out, has_filler)

    @functools.cached_property
    def dataset(self) -> Dataset:
        """Random access to the same samples, as dicts and without `transform`."""
        asked: dict[str, Any] = {**self._unpacker.asked}
        if "epoch" in self._settings:
            asked["epoch"] = self._settings["epoch"]
        settings = {name: it for name, it in asked.items() if name not in _PLACING}
        whole = Dataset(
            _options.each_source(self._sources), output=self._unpacker.output, **settings
        )
        return whole if self._indices is None else whole.subset(self._indices)

    @property
    def classes(self) -> list[str] | None:
        """The name of each label, or None if the data doesn't say."""
        return self.dataset.classes


class _Progress(_core.Progress):
    """How far an iterator has got. The loader keeps this and not the iterator, to make no cycle."""

    def __init__(self, epoch: int | None) -> None:
        self.epoch = epoch  # None once the loader has moved on
        self.has_begun = self.has_ended = False
        self.has_failed = False  # on a batch that isn't counted yet
        self.iterator: Callable[[], object] = lambda: None

    def abandon(self) -> None:
        self.epoch = self.recipe = None
        self.fetched.clear()


class _Epoch(_core.Epoch):
    """One epoch's batches. It outlasts an exception, so a loop can go on after Ctrl-C."""

    def __init__(self, loader: Loader, native: _core.Loader, progress: _Progress) -> None:
        self._loader = loader
        self._native = native
        self._progress = progress

    def __len__(self) -> int:
        return len(self._loader)

    def _step(self) -> Any:
        loader, progress = self._loader, self._progress
        if progress.has_ended:
            raise StopIteration
        if progress.epoch is None:
            raise RuntimeError("the loader has moved on, or closed, since this iterator began")
        fetched = progress.fetched
        if progress.has_failed:
            progress.has_failed = False
            progress.yielded += 1
        if not fetched:
            try:
                # No bytecode runs between the call and the store, so Ctrl-C can't lose a batch.
                fetched.extend(map(self._native.next, (_FOREVER,)))
            except Exception as error:
                if zygote := loader._unpacker.zygote:
                    zygote.advise(error)
                raise
        if fetched[0] is None:
            if progress.has_begun:
                loader._check_ranks()
            # Before any batch, it is the end of the last epoch, whose loop stopped short of it.
            progress.has_ended = progress.has_begun
            del fetched[:]
            return next(self)
        try:
            batch = loader._unpack(*fetched[0])
        except Exception:
            # Until the loop goes past it, a checkpoint still has this batch to come.
            progress.has_begun = progress.has_failed = True
            del fetched[:]
            raise
        recipe = loader._unpacker.recipe(batch)
        # From here on there is no call, within which Ctrl-C could lose the batch.
        progress.has_begun = True
        progress.yielded += 1
        del fetched[:]
        if progress.epoch is not None:
            progress.recipe, progress.names = recipe
        return batch
