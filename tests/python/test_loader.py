import itertools
import json
import logging
import os
import resource
import sys
import types
import weakref

import numpy as np
import pytest
import ringfeed
from trainers import ending, indices, is_view, no_collector, run

both_feeds = pytest.mark.parametrize("workers", [0, 2])


def take(batches, count):
    return indices(itertools.islice(batches, count))


@pytest.fixture
def shuffled(numbers):
    return lambda **options: ringfeed.Loader(
        numbers, **{"batch_size": 10, "shuffle": True, **options}
    )


@pytest.fixture
def epochs(shuffled):
    with shuffled() as loader:
        return [indices(loader) for _ in range(4)]


def is_intact(batch):
    return (batch["image"] == batch["label"][:, None, None, None]).all()


@both_feeds
def test_one_loop_is_one_epoch(numbers, workers):
    with ringfeed.Loader(numbers, batch_size=32, workers=workers) as loader:
        assert len(loader) == 4
        for epoch in range(2):
            assert loader.epoch == epoch
            batches = list(loader)
            assert indices(batches) == list(range(100))
            assert np.concatenate([it["x"] for it in batches]).ravel().tolist() == list(range(400))
        stats = loader.stats()
        assert (stats["batches"], stats["samples"], stats["workers"]) == (8, 200, workers)
        assert len(loader.dataset) == 100


def test_text_ragged_and_padded_fields(tmp_path):
    rows = [{"text": "é" * i, "ids": list(range(i + 1))} for i in range(4)]
    path = tmp_path / "rows.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    (batch,) = ringfeed.Loader(path, batch_size=4)
    assert batch["text"] == [row["text"] for row in rows]
    assert [ids.tolist() for ids in batch["ids"]] == [row["ids"] for row in rows]
    assert (batch["ids"][-1].tolist(), len(batch["ids"][1:])) == ([0, 1, 2, 3], 3)
    (batch,) = ringfeed.Loader(path, batch_size=4, pad=-1)
    assert batch["ids"][1].tolist() == [0, 1, -1, -1]


def test_options_take_python_values(numbers):
    both = [numbers["label"]] * 2
    loader = ringfeed.Loader(both, weights=[3, 1.0], batch_size=np.int64(100), dtype=np.float32)
    batch = next(iter(loader))
    assert (batch["__source__"].sum(), batch["data"].dtype) == (25, np.float32)
    loader = ringfeed.Loader(numbers, sample_weights=np.arange(100) < 2, seed=None, memory="64M")
    assert (set(indices(loader)), loader.stats()["memory_budget"]) == ({0, 1}, 64 << 20)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"batchsize": 2}, TypeError, "did you mean 'batch_size'"),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"output": "jax"}, ValueError, "output"),
        ({"submit": True}, TypeError, "indices"),
        ({"indices": [0.5]}, TypeError, "integers"),
        ({"memory": 1}, MemoryError, "budget"),
    ],
)
def test_bad_options(numbers, options, error, words):
    with pytest.raises(error, match=words):
        ringfeed.Loader(numbers, **options)


def test_errors_have_fitting_types(numbers, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        ringfeed.Loader(tmp_path / "absent.npy")
    loader = ringfeed.Loader(numbers, workers=0, engine="pread")
    os.truncate(numbers["x"], 200)
    with pytest.raises(ringfeed.DataChangedError, match="x.npy"):
        list(loader)
    with pytest.raises(ringfeed.DataError, match="x.npy"):
        ringfeed.Loader(numbers)


def test_logs_go_to_logging(numbers, caplog):
    with caplog.at_level(logging.INFO, "ringfeed"):
        ringfeed.Loader(numbers, workers=1).close()
    assert "100 samples, 1 workers" in caplog.text


def test_closing_ends_the_server_and_spares_batches(pictures):
    loader = ringfeed.Loader(pictures, batch_size=4)
    with ending(loader.stats()["server_pid"]), loader:
        batches = iter(loader)
        batch = next(batches)
    loader.close()
    assert is_intact(batch)
    with pytest.raises(ValueError, match="closed"):
        iter(loader)
    with pytest.raises(RuntimeError, match="closed"):
        next(batches)


def test_dropping_it_mid_epoch_needs_no_collector(numbers):
    with no_collector():
        loader = ringfeed.Loader(numbers)
        with ending(loader.stats()["server_pid"]):
            next(iter(loader))
            del loader


@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_large_fields_are_views_and_small_ones_copies(pictures, output):
    pytest.importorskip(output)
    batch = next(iter(ringfeed.Loader(pictures, batch_size=4, output=output)))
    assert type(batch["image"]).__module__ == type(batch["label"]).__module__ == output
    assert (is_view(batch["image"]), is_view(batch["label"])) == (True, False)
    assert is_view(np.from_dlpack(batch["image"]))


@both_feeds
def test_the_last_view_releases_the_slot(pictures, workers):
    """With two held, the second has to be a copy."""
    batches = iter(ringfeed.Loader(pictures, batch_size=4, max_held=2, workers=workers))
    with no_collector():
        labels = [next(batches)["label"] for _ in range(3)]
        corner = np.from_dlpack(next(batches)["image"][1, :2])
        assert is_view(corner)
        assert not any(is_view(next(batches)["image"]) for _ in range(8))
        assert (corner == 13).all()
        del corner
        assert is_view(next(batches)["image"])
    assert np.concatenate(labels).tolist() == list(range(12))


@both_feeds
@pytest.mark.parametrize(
    "limit", [{"max_held": 1}, {"max_held": 5}, {"memory": "200K"}, {"memory": "1M"}]
)
def test_keeping_everything_gives_copies(pictures, workers, limit):
    loader = ringfeed.Loader(pictures, batch_size=4, shuffle=True, workers=workers, **limit)
    kept = [batch for _ in range(3) for batch in loader]
    assert len(kept) == 48
    assert all(map(is_intact, kept))


def test_keeping_large_ragged_fields(tmp_path):
    path = tmp_path / "long.jsonl"
    path.write_text("".join(json.dumps({"ids": [i] * (5000 + i)}) + "\n" for i in range(24)))
    kept = [batch["ids"] for batch in ringfeed.Loader(path, batch_size=2, max_held=3)]
    assert [is_view(ids.data) for ids in kept] == [True] * 2 + [False] * 10
    for i, ids in enumerate(itertools.chain(*kept)):
        assert ids.tolist() == [i] * (5000 + i)


def test_keeping_every_batch_with_256_descriptors(pictures, tmp_path):
    script = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        for options in {"max_held": 1000}, {"transform": lambda sample: sample}:
            loader = ringfeed.Loader(source, batch_size=2, shuffle=True, workers=2, **options)
            kept = [batch for _ in range(12) for batch in loader]
            print(sum((it["image"].T == it["label"]).all() for it in kept))
    """
    assert run(tmp_path, pictures, script) == "384\n384\n"


def test_keeping_70000_small_batches(write_arrays):
    loader = ringfeed.Loader(write_arrays(label=np.arange(70_000)), workers=0)
    assert np.array_equal(np.concatenate([it["label"] for it in list(loader)]), np.arange(70_000))


@both_feeds
@pytest.mark.parametrize("options", [{}, {"seal": "strict"}, {"output": "torch"}])
def test_writes_in_place_stay_private(pictures, workers, options):
    pytest.importorskip(options.get("output", "numpy"))
    loader = ringfeed.Loader(pictures, batch_size=4, workers=workers, prefetch=2, **options)
    first = next(iter(loader))["image"]
    first[...] = 200
    for batch in itertools.chain(loader, loader):
        assert is_view(batch["image"])
        assert is_intact(batch)
        batch["image"] += 100
        assert (batch["image"] >= 100).all()
    assert (first == 200).all()


@pytest.mark.parametrize("at", [0, 2 << 20, -1])
def test_one_written_byte_is_gone_from_the_slots_next_batch(tmp_path, at):
    np.save(tmp_path / "zeros.npy", np.zeros((4, 5 << 20), np.uint8))
    with ringfeed.Loader(tmp_path / "zeros.npy", workers=1, prefetch=1) as loader:
        for step, batch in enumerate(itertools.chain(*[loader] * 6)):
            assert not batch["data"].any()
            if step % 5 == 0:
                batch["data"][0, at] = 1


def test_a_slot_that_was_only_read_stays_mapped(tmp_path):
    if not os.access("/proc/self/pagemap", os.R_OK):
        pytest.skip("there is no page map")
    np.save(tmp_path / "ones.npy", np.ones((200, 512 << 10), np.uint8))
    faulted = []
    with ringfeed.Loader(tmp_path / "ones.npy", workers=1, prefetch=1) as loader:
        for batch in loader:
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            assert batch["data"].all()
            faulted.append(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt > before)
    assert faulted[0] and sum(faulted) < len(faulted) / 2


def test_writes_in_place_under_mlockall(pictures, tmp_path):
    script = """
        import ctypes
        loader = ringfeed.Loader(source, batch_size=2, workers=1, prefetch=2)
        right = 0
        for epoch in range(3):
            # Before any slot is mapped, and again once they all are.
            if epoch != 1 and ctypes.CDLL(None).mlockall(3) != 0:
                sys.exit()
            for batch in loader:
                right += (batch["image"].T == batch["label"]).all()
                batch["image"] += 100
        print(right)
    """
    if not (output := run(tmp_path, pictures, script)):
        pytest.skip("mlockall isn't permitted")
    assert output == "96\n"


@pytest.mark.parametrize("steps", [3, 10])
def test_iter_starts_the_next_epoch_when_shuffling(shuffled, epochs, steps):
    loader = shuffled()
    assert take(loader, steps) == epochs[0][: 10 * steps]
    iter(loader)  # one that is never used doesn't count
    assert indices(loader) == epochs[1] != epochs[0]
    assert indices(loader) == epochs[2]


def test_iter_rewinds_when_not_shuffling(numbers):
    loader = ringfeed.Loader(numbers, batch_size=10)
    old = iter(loader)
    assert take(old, 3) == take(loader, 3) == list(range(30))
    assert loader.epoch == 0
    with pytest.raises(RuntimeError, match="moved on"):
        next(old)


def test_an_ended_iterator_stays_ended(numbers):
    batches = iter(ringfeed.Loader(numbers, batch_size=100))
    assert [len(list(batches)) for _ in range(3)] == [1, 0, 0]


@both_feeds
def test_set_epoch(shuffled, epochs, workers):
    loader = shuffled(workers=workers)
    for epoch, steps in (2, 11), (2, 3), (2, 10), (3, 1), (0, 11):
        loader.set_epoch(np.int64(epoch))
        assert take(loader, steps) == epochs[epoch][: 10 * steps]
    with pytest.raises(ValueError, match="no epoch -1"):
        loader.set_epoch(-1)


@pytest.mark.parametrize("at_opening", [False, True])
def test_a_loaded_place_survives_iter_and_set_epoch(shuffled, epochs, at_opening):
    first = shuffled(epoch=1)
    take(first, 3)
    state = json.loads(json.dumps(first.state_dict()))
    loader = shuffled(batch_size=7, state=state if at_opening else None)
    if not at_opening:
        take(loader, 2)
        loader.load_state_dict(state)
    iter(loader)
    loader.set_epoch(1)
    assert indices(loader) == epochs[1][30:]
    loader.set_epoch(1)
    assert indices(loader) == epochs[1]
    loader.load_state_dict(state)
    loader.set_epoch(0)
    assert indices(loader) == epochs[0]


@pytest.mark.parametrize("first_epoch", [None, 0, 1])
def test_a_state_from_after_the_last_batch(shuffled, epochs, first_epoch):
    """The loop that saved it may count itself in either epoch."""
    first, loader, seen = shuffled(), shuffled(), []
    take(first, 10)
    loader.load_state_dict(first.state_dict())
    for epoch in range(loader.epoch if first_epoch is None else first_epoch, 3):
        if first_epoch is not None:
            loader.set_epoch(epoch)
        seen += indices(loader)
    assert seen == epochs[1] + epochs[2]


def test_an_earlier_epoch_is_skipped_only_on_resuming(shuffled, epochs):
    loader = shuffled()
    loader.load_state_dict(loader.state_dict())
    take(loader, 1)
    iter(loader)
    loader.set_epoch(0)
    assert indices(loader) == epochs[0]


def test_state_dict_for_a_trainer_that_fetches_ahead(shuffled, epochs):
    loader, resumed = shuffled(), shuffled()
    list(loader)
    assert len(list(loader)) == 10
    for consumed in 0, 8:
        resumed.load_state_dict(loader.state_dict(consumed=consumed))
        assert indices(resumed) == epochs[1][10 * consumed :]
    assert loader.state_dict(consumed=10) == loader.state_dict()
    for consumed in -1, 11:
        with pytest.raises(ValueError, match="10 batches have been fetched"):
            loader.state_dict(consumed=consumed)


def test_a_refused_state_changes_nothing(shuffled, epochs):
    loader = shuffled()
    batches = iter(loader)
    seen = take(batches, 2)
    with pytest.raises(ValueError, match="seed"):
        loader.load_state_dict(shuffled(seed=1).state_dict())
    assert seen + indices(batches) == epochs[0]


def test_ranks_come_from_the_launcher(numbers, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert take(ringfeed.Loader(numbers, batch_size=2), 2) == [2, 3, 6, 7]
    assert indices(ringfeed.Loader(numbers, world_size=1)) == list(range(100))
    monkeypatch.delenv("RANK")
    loader = ringfeed.Loader(numbers)
    with pytest.raises(ValueError, match="WORLD_SIZE"):
        iter(loader)


def test_ranks_are_settled_at_the_first_iteration(shuffled, epochs, monkeypatch):
    first, loader = shuffled(epoch=1), shuffled()
    take(first, 2)
    loader.load_state_dict(first.state_dict())
    assert len(loader) == 10
    group = types.SimpleNamespace(is_available=lambda: True, is_initialized=lambda: True)
    group.get_rank, group.get_world_size = lambda: 1, lambda: 2
    monkeypatch.setitem(sys.modules, "torch.distributed", group)
    assert take(loader, 1) == epochs[1][30:40]
    assert indices(shuffled(world_size=1)) == epochs[0]
    group.get_world_size = lambda: 5
    assert (take(loader, 1), len(loader)) == (epochs[2][10:20], 5)


def test_torch_distributed_outranks_the_launcher(numbers, monkeypatch):
    distributed = pytest.importorskip("torch.distributed")
    fake_group = pytest.importorskip("torch.testing._internal.distributed.fake_pg")
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader = ringfeed.Loader(numbers, batch_size=5)
    distributed.init_process_group("fake", store=fake_group.FakeStore(), rank=3, world_size=4)
    try:
        assert take(loader, 1) == list(range(15, 20))
    finally:
        distributed.destroy_process_group()


def test_a_cycle_through_the_transform_is_collected(numbers):
    class Identity:
        def __call__(self, sample):
            return sample

    with no_collector():
        Identity.loader = ringfeed.Loader(numbers, transform=Identity(), workers=1)
        alive = weakref.ref(Identity.loader._unpacker.zygote)
        del Identity
    with no_collector():
        assert alive() is None
