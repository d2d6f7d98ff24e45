"""A loader's place, and its form in a checkpoint."""

import contextlib
import copy
import dataclasses
import pickle
import traceback
from collections.abc import Mapping
from typing import Any

from torch.utils.data import IterableDataset

from .._drop_in._digest import Trail
from .._drop_in._notices import Notices
from .._drop_in._plans import Place
from .._drop_in._stats import Stats
from .._drop_in._ticket import Mark
from .._generators import Generators, pack_states, unpack_states
from .._ranks import distributed_ranks, find_rank
from ._migration import from_version_1
from ._origin import Holdings, Origin, holders

_FORMAT = "ringfeed.torch"
_VERSION = 2


@dataclasses.dataclass
class Lineage:
    """What persistent workers' seeds follow from."""

    base_seed: int
    pool_epoch: int


@dataclasses.dataclass
class Epoch:
    origin: Origin
    place: Place
    lineage: Lineage
    pipe_seed: int | None
    rank: int
    seed_offset: int = 0  # for the global generators, in an epoch that version 1 began


@dataclasses.dataclass
class History:
    """What a loader remembers from one iterator to the next."""

    notices: Notices = dataclasses.field(default_factory=Notices)
    stats: Stats = dataclasses.field(default_factory=Stats)
    epoch: Epoch | None = None
    is_loaded: bool = False  # and the next iterator goes on with it
    lineage: Lineage | None = None  # from a state that was saved between epochs
    generators: list[bytes] = dataclasses.field(default_factory=list)  # of that one's workers
    # With no workers, of the dataset's own generators: when the epoch began, and in a loaded state.
    datasets_then: bytes = b""
    datasets_now: bytes = b""

    def warn_of_other_rank(self, rank: int) -> None:
        self.notices.warn(
            "rank",
            f"the state is rank {rank}'s, and this rank's order may depend on generators of its "
            "own, so it may repeat or skip samples. Save a state on each rank",
        )

    def check_for_repeat(self, loader: Any, now: Holdings) -> None:
        """One batch is only a look at the data."""
        last = self.epoch
        if not (now.epochs and last and (last.place.is_finished or last.place.batches > 1)):
            return
        for path, holder in holders(loader).items():
            was, is_shuffled = last.origin.holdings.epochs.get(path), getattr(holder, "shuffle", 0)
            if is_shuffled is True and was is not None and was == now.epochs.get(path):
                self.notices.warn(
                    "set_epoch",
                    f"this {type(holder).__name__} is still at epoch {was}, so it repeats the last "
                    "epoch's order. Call its set_epoch() before each epoch",
                )


def history_of(loader: Any) -> History:
    """It is kept on the loader, which may be torch's own."""
    history: History = vars(loader).setdefault("_ringfeed_history", History())
    return history


def datasets_generators(loader: Any) -> Generators:
    return Generators({"dataset": loader.dataset, "collate_fn": loader.collate_fn})


def _datasets_states(loader: Any, history: History) -> dict[str, Any]:
    now = unpack_states(history.datasets_now)
    if not (now or loader.num_workers):
        now = datasets_generators(loader).own_states()
    return {"then": unpack_states(history.datasets_then), "now": now}


def _shape(loader: Any) -> dict[str, Any]:
    """What a count of batches depends on."""
    shape = {"batch_size": loader.batch_size, "drop_last": loader.drop_last}
    shape["world_size"] = distributed_ranks().get("world_size", 1)
    if isinstance(loader.dataset, IterableDataset):
        return {**shape, "kind": "iterable", "num_workers": loader.num_workers}
    length = len(loader.dataset) if hasattr(loader.dataset, "__len__") else None
    return {**shape, "kind": "map", "length": length}


def _is_lightning_asking() -> bool:
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(it.endswith("utilities.combined_loader") for it in callers)


def _is_over(loader: Any, place: Place) -> bool:
    """Lightning stops at len() and counts the epoch as done, so it mustn't get its empty rest."""
    if not place.is_finished and _is_lightning_asking():
        with contextlib.suppress(TypeError):
            return not place.owed and place.batches >= len(loader)
    return place.is_finished


def _plain_mark(mark: Mark) -> dict[str, Any]:
    state, generators = mark.state and pickle.loads(mark.state), unpack_states(mark.generators)
    return {**vars(mark), "trail": list(mark.trail), "state": state, "generators": generators}


def _plain(value: Any) -> Any:
    """dataclasses.asdict() would also rebuild what the user's objects have saved, and wrongly."""
    if isinstance(value, Place):
        return copy.deepcopy(vars(value)) | {
            "streams": [_plain_mark(it) for it in value.streams],
            "generators": [unpack_states(it) for it in value.generators],
        }
    if isinstance(value, Epoch | Lineage | Origin | Holdings):
        return {name: _plain(it) for name, it in vars(value).items()}
    return copy.deepcopy(value)


def save(loader: Any) -> dict[str, Any]:
    state = {"format": _FORMAT, "version": _VERSION, "shape": _shape(loader)}
    history = history_of(loader)
    state["datasets"] = _datasets_states(loader, history)
    if (epoch := history.epoch) and not _is_over(loader, epoch.place):
        saved = _plain(epoch)
        return {**state, "epoch": saved if history.is_loaded else {**saved, "rank": find_rank()}}
    generators = epoch.place.latest_generators() if epoch else history.generators
    between = {
        "holdings": _plain(Holdings.take(loader)),
        "lineage": _plain(epoch.lineage if epoch else history.lineage),
        "generators": [unpack_states(it) for it in generators if loader.persistent_workers],
        "rank": find_rank(),
    }
    return {**state, "epoch": None, "between": between}


def _read_mark(saved: Mapping[str, Any]) -> Mark:
    state = None if saved["state"] is None else pickle.dumps(saved["state"])
    generators, trail = pack_states(saved["generators"]), Trail(*saved["trail"])
    return Mark(**{**saved, "trail": trail, "state": state, "generators": generators})


def _read_epoch(saved: Mapping[str, Any]) -> Epoch:
    origin, place = saved["origin"], saved["place"]
    marks = [_read_mark(it) for it in place["streams"]]
    generators = [pack_states(it) for it in place["generators"]]
    return Epoch(
        Origin(**{**origin, "holdings": Holdings(**origin["holdings"])}),
        Place(**{**place, "streams": marks, "generators": generators}),
        Lineage(**saved["lineage"]),
        saved["pipe_seed"],
        saved["rank"],
        saved["seed_offset"],
    )


def _load_within_epoch(loader: Any, epoch: Epoch, shape: Mapping[str, Any]) -> None:
    for name, value in _shape(loader).items():
        if name in shape and shape[name] != value:
            raise ValueError(
                f"the state is from within an epoch whose {name} was {shape[name]}, but this "
                f"loader's is {value}, so going on would repeat or skip samples"
            )
    epoch.origin.holdings.give_epochs(loader)
    history = history_of(loader)
    history.epoch, history.is_loaded, history.lineage = epoch, True, None


def _load_between_epochs(loader: Any, saved: Mapping[str, Any]) -> None:
    history, holdings = history_of(loader), Holdings(**{**saved["holdings"], "epochs": {}})
    lineage = saved["lineage"] and Lineage(**saved["lineage"])
    history.generators = []
    if saved["rank"] == find_rank():
        holdings.give(loader)
        history.generators = [pack_states(it) for it in saved["generators"]]
    elif holdings.has_samplers_own():
        history.warn_of_other_rank(saved["rank"])
    history.epoch, history.is_loaded, history.lineage = None, False, lineage


def load(loader: Any, state: Mapping[str, Any]) -> None:
    if state.get("format") != _FORMAT:
        raise ValueError("that isn't the state of a ringfeed.torch.DataLoader")
    if state.get("version") not in (1, _VERSION):
        raise ValueError(
            f"the state has version {state.get('version')}, but the latest known is {_VERSION}"
        )
    try:
        if state["version"] == 1:
            state = from_version_1(state)
        if state["epoch"]:
            _load_within_epoch(loader, _read_epoch(copy.deepcopy(state["epoch"])), state["shape"])
        else:
            _load_between_epochs(loader, state["between"])
        history = history_of(loader)
        is_own = (state["epoch"] or state["between"])["rank"] == find_rank()
        history.datasets_then, history.datasets_now = (
            pack_states(is_own and state["datasets"][it]) for it in ("then", "now")
        )
    except (KeyError, TypeError) as error:
        raise ValueError(f"the state is damaged: {error!r}") from error
