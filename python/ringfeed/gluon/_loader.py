import itertools
import math
import multiprocessing
from collections.abc import Callable, Iterator
from typing import Any

from .._drop_in._feed import AnyPool, Feed, TimedOut
from .._drop_in._local_pool import InlinePool, ThreadPool
from .._drop_in._notices import Notices
from .._drop_in._plans import Place, SampledPlan, with_spares_if
from .._drop_in._pool import Pool, PoolSettings, Supervision
from .._drop_in._stats import Stats
from .._workers._zygote import forks
from ._arrays import batchify, pinned
from ._sampler import choose_batches
from ._worker import GluonJob


class _Iterator:
    def __init__(self, loader: "DataLoader") -> None:
        self._loader = loader
        self._feed: Feed | None = None
        self._has_ended = False

    def __iter__(self) -> "_Iterator":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def begin(self) -> Feed:
        self._feed = self._feed or self._loader._take_feed()
        return self._feed

    def __next__(self) -> Any:
        loader = self._loader
        if self._has_ended:
            raise StopIteration
        feed = self.begin()
        try:
            batch = feed.next(loader._timeout if loader._thread_pool else math.inf)
        except StopIteration:
            self._has_ended = True
            if loader.auto_reload and not loader._ready:
                loader.refresh()
            raise
        except TimedOut:
            raise multiprocessing.TimeoutError(
                f"a thread of the pool took over {loader._timeout} s (timeout) for a batch"
            ) from None
        except TimeoutError as error:
            if not feed.pool.is_broken:
                raise  # the dataset's own
            raise multiprocessing.TimeoutError(error.strerror) from error
        return pinned(batch, loader._pin_device_id) if loader._pin_memory else batch

    next = __next__


class DataLoader:
    """Gluon's DataLoader, whose workers are replaced when they die or stall.

    `timeout` is for one sample, so a slow batch that is making progress is left alone. The
    arguments after it are as for `ringfeed.torch.DataLoader`.
    """

    _has_shards = False

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float = 120,
        auto_reload: bool = False,
        *,
        multiprocessing_context: Any = None,
        stall_timeout: float | None = None,
        memory: int | str | None = None,
        on_error: str = "raise",
        max_errors: int = 100,
        bpf: str | None = None,
    ) -> None:
        if not timeout > 0:
            raise AssertionError(f"timeout is {timeout}, but must be positive")
        self._dataset = dataset
        self._batch_sampler = choose_batches(
            dataset, batch_size, shuffle, sampler, last_batch, batch_sampler
        )
        self._pin_memory, self._pin_device_id = pin_memory, pin_device_id
        self._thread_pool, self._timeout = thread_pool, timeout
        self._num_workers = workers = max(num_workers, 0)
        self.auto_reload = auto_reload
        patience = min(timeout, 1e6) if stall_timeout is None else stall_timeout
        supervision = Supervision(patience, memory, on_error, max_errors, bpf)
        self._job = job = GluonJob(dataset, batchify_fn or batchify, supervision.skips)
        job.has_shards = self._has_shards
        depth = 2 * workers if prefetch is None else max(int(prefetch), 0)
        is_forked = forks(multiprocessing_context or multiprocessing.get_start_method(True))
        libraries = ["ringfeed.gluon", *["mxnet"] * bool(job.semantics)]
        self._settings = PoolSettings(job, workers, depth, supervision, is_forked, libraries)
        self._notices, self._stats = Notices(), Stats()
        self._epochs = itertools.count()
        self._pool = self._open_pool()
        self._ready: Feed | None = None
        if auto_reload:
            self.refresh()

    def _open_pool(self) -> AnyPool:
        job, workers = self._job, self._settings.workers
        if not workers:
            return InlinePool(job.answer_here())
        if self._thread_pool:
            return ThreadPool(job.answer_here(), workers, job.adopt_semantics)
        return Pool(self._settings, self._stats)

    def _start_feed(self) -> Feed:
        settings, supervision = self._settings, self._settings.supervision
        if self._pool.is_broken:
            self._pool = self._open_pool()
        batches = with_spares_if(supervision.skips, self._batch_sampler, True)
        plan = SampledPlan(batches, next(self._epochs), settings.workers, Place())
        depth = settings.depth if settings.workers else 0
        feed = Feed(self._pool, plan, self._notices, self._stats, depth, supervision.max_errors)
        feed.fill(depth)
        return feed

    def _take_feed(self) -> Feed:
        feed, self._ready = self._ready, None
        return feed or self._start_feed()

    def __iter__(self) -> Iterator[Any]:
        return _Iterator(self)

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def stats(self) -> dict[str, Any]:
        """The figures and the verdict that `ringfeed.Loader.stats` gives."""
        return self._stats.report()

    def refresh(self) -> None:
        """Starts fetching the next epoch."""
        self._ready = None
        self._ready = self._take_feed()

    def clean(self) -> None:
        """Drops what refresh() has fetched."""
        self._ready = None


class ShardedDataLoader(DataLoader):
    """gluon-nlp's loader: where the sampler gives a list of batches, so does this."""

    _has_shards = True

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        prefetch: int | None = None,
        thread_pool: bool = False,
        **supervision: Any,
    ) -> None:
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            last_batch,
            batch_sampler,
            batchify_fn,
            num_workers,
            pin_memory,
            prefetch=prefetch,
            thread_pool=thread_pool,
            **{"timeout": 300, **supervision},
        )

    def __iter__(self) -> Iterator[Any]:
        iterator = _Iterator(self)
        iterator.begin()
        return iterator
