"""Without MXNet, whose last release needs an old NumPy. tests/peers has the real one."""

import concurrent.futures
import gc
import multiprocessing
import os
import subprocess
import threading
import time

import numpy as np
import pytest
from datasets_in_python import Calls, column, crash, die_once, has_imported, noisy
from ringfeed.gluon import DataLoader, ShardedDataLoader
from trainers import (
    COMMAND,
    ending,
    family_ending,
    is_view,
    no_collector,
    run,
    started,
    with_small_shm,
)

pytestmark = pytest.mark.filterwarnings("error:ringfeed")

WAYS = [
    dict(),
    dict(num_workers=2),
    dict(num_workers=2, thread_pool=True),
    dict(num_workers=1, prefetch=0),
]


def lists(loader):
    return [batch.tolist() for batch in loader]


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_the_tails(way):
    assert lists(DataLoader(range(5), 2, **way)) == [[0, 1], [2, 3], [4]]
    assert lists(DataLoader(range(5), 2, last_batch="discard", **way)) == [[0, 1], [2, 3]]
    loader = DataLoader(range(5), 2, last_batch="rollover", **way)
    assert (len(loader), lists(loader)) == (2, [[0, 1], [2, 3]])
    assert (len(loader), lists(loader)) == (3, [[4, 0], [1, 2], [3, 4]])


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_shuffling_uses_numpys_generator_and_nothing_else_does(way):
    np.random.seed(3)
    loader = DataLoader(range(20), 3, shuffle=True, **way)
    epochs = [column(loader), column(loader)]
    np.random.seed(3)
    for epoch in epochs:
        np.random.shuffle(expected := np.arange(20))
        assert epoch == expected.tolist()


@pytest.mark.parametrize("way", WAYS[:3], ids=str)
def test_tuples_become_lists_and_types_are_kept(way):
    dataset = Calls(2, lambda key: (np.full(1 << 16, key, np.uint8), (np.float32(key), [key, 1])))
    (batch,) = DataLoader(dataset, 2, **way)
    image, (label, pair) = batch
    assert (type(batch), type(batch[1]), pair.tolist()) == (list, list, [[0, 1], [1, 1]])
    assert (image.dtype, image[:, -1].tolist(), label.dtype) == (np.uint8, [0, 1], np.float32)
    assert is_view(image) == (way == WAYS[1])


@pytest.mark.parametrize("way", WAYS[:3], ids=str)
def test_shards_are_batchified_one_by_one(way):
    sampler = [[[0, 1], [2]], [3, 4], ([5], [6])]
    loader = ShardedDataLoader(range(7), batch_sampler=sampler, batchify_fn=sum, **way)
    assert (len(loader), list(loader)) == (3, [[1, 2], 7, [5, 6]])


@pytest.mark.parametrize(
    "options",
    [
        dict(),
        dict(batch_size=1, shuffle=True, sampler=[0]),
        dict(batch_size=1, batch_sampler=[[0]]),
        dict(last_batch="keep", batch_sampler=[[0]]),
        dict(batch_size=1, last_batch="pad"),
    ],
    ids=str,
)
def test_bad_arguments(options):
    with pytest.raises(ValueError, match="batch|sampler"):
        DataLoader([0], **options)


def test_it_needs_no_torch(tmp_path):
    script = """
        from ringfeed.gluon import DataLoader
        look = lambda samples: "torch" in sys.modules
        print(*DataLoader([1], 1, batchify_fn=look, num_workers=1), look([]))
    """
    assert run(tmp_path, None, script) == "False False\n"


def test_iterators_share_workers_that_persist():
    loader = DataLoader(Calls(30, lambda key: (key, os.getpid())), 2, num_workers=2)
    first, dropped = iter(loader), iter(loader)
    seen = [next(first), next(dropped)]
    del dropped
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        epochs = [[seen[0], *first], *pool.map(list, [loader] * 4)]
    assert all(column(it, 0) == list(range(30)) for it in epochs)
    assert len({pid for it in epochs for pid in column(it, 1)}) <= 2


def test_auto_reload_fetches_before_it_is_asked(gate):
    dataset = Calls(2, lambda key: key or len(gate.read_bytes()))
    loader = DataLoader(dataset, 1, num_workers=1, auto_reload=True)
    for content in ("ab", "abc"):
        gate.write_text(content)
        assert column(loader) == [len(content), 1]


def test_a_worker_goes_on_from_numpys_generator_and_survives_a_kill(tmp_path):
    np.random.seed(1)
    dataset = Calls(12, lambda key: key == 7 and die_once(tmp_path) or np.random.rand())
    loader = DataLoader(dataset, 2, num_workers=1)
    assert column(loader) + column(loader) == np.random.rand(24).tolist()
    assert [loader.stats()[it] for it in ("batches", "samples", "worker_restarts")] == [12, 24, 1]


def test_workers_that_repeat_each_others_draws_are_warned_of():
    with pytest.warns(UserWarning, match="numpy.random is a random generator that is copied"):
        list(DataLoader(Calls(12, noisy), 2, num_workers=2, batchify_fn=list))


def test_a_spawned_worker_is_a_clean_interpreter():
    options = dict(num_workers=1, multiprocessing_context="spawn", batchify_fn=list)
    assert list(DataLoader(Calls(1, has_imported), 1, **options)) == [[False]]


def test_a_crash_is_no_timeout_and_the_loader_goes_on():
    loader = DataLoader(Calls(6, lambda key: crash() if key == 3 else key), 2, num_workers=2)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="sample 3 crashes workers.*SIGSEGV"):
            list(loader)
    assert column(DataLoader(loader._dataset, 2, num_workers=2, on_error="skip")) == [
        0,
        1,
        2,
        2,
        4,
        5,
    ]


def test_the_timeout_is_for_one_sample(gate):
    slow = Calls(15, lambda key: time.sleep(0.2) or key)
    assert column(DataLoader(slow, 15, num_workers=1, timeout=2)) == list(range(15))
    stuck = Calls(4, lambda key: len(gate.read_bytes()) if key == 3 else key)
    with pytest.raises(multiprocessing.TimeoutError, match="sample 3 stalled"):
        list(DataLoader(stuck, 2, num_workers=1, timeout=1))
    threaded = DataLoader(stuck, 2, num_workers=1, timeout=0.2, thread_pool=True, auto_reload=True)
    with gate.open("w"), pytest.raises(multiprocessing.TimeoutError, match="thread"):
        list(threaded)


def test_a_threads_exception_arrives_and_threads_end_with_the_loader():
    others = set(threading.enumerate())
    loader = DataLoader(Calls(4, lambda key: 1 / (key - 2)), 2, num_workers=2, thread_pool=True)
    threads = set(threading.enumerate()) - others
    with pytest.raises(ZeroDivisionError):
        list(loader)
    del loader
    gc.collect()
    assert len(threads) == 2
    for thread in threads:
        thread.join()


def test_one_batch_and_a_dropped_iterator_many_times(tmp_path):
    script = """
        import ringfeed.gluon
        from datasets_in_python import await_servers, own_children

        def resources():
            status = dict(line.split(":") for line in open("/proc/self/status"))
            counts = [len(os.listdir("/proc/self/fd")), len(own_children()), int(status["Threads"])]
            return np.array([*counts, int(status["RssAnon"].split()[0]) >> 10])

        rows = [(np.arange(4) + i, np.arange(7) + i, i, 4, 7) for i in range(2)]
        for repeat in range(200):
            if repeat in (50, 199):
                await_servers()
            batch = next(iter(ringfeed.gluon.DataLoader(rows, batch_size=1, num_workers=1)))
            assert [it.tolist() for it in batch] == [[[0, 1, 2, 3]], [[*range(7)]], [0], [4], [7]]
            if repeat == 50:
                early = resources()
        print(all(resources() <= early + [2, 2, 0, 2]) or (early, resources()))
    """
    assert run(tmp_path, None, script) == "True\n"


def test_recordio_images_in_several_jobs_beside_a_small_shm(tmp_path):
    """One batch, of 77 MB, is more than /dev/shm holds."""
    script = """
        import subprocess, ringfeed.gluon
        records = ringfeed.Dataset(source, image="resize(224), normalize(imagenet)")

        class Images:
            def __len__(self): return len(records)
            def __getitem__(self, key):
                return records[key]["image"], records[key]["label"]

        others = "" if sys.argv[2:] else "12"
        jobs = [subprocess.Popen([sys.executable, *sys.argv, it]) for it in others]
        loader = ringfeed.gluon.DataLoader(Images(), 128, num_workers=2)
        labels = [label for images, labels in loader for label in labels.tolist()]
        assert not any(job.wait() for job in jobs) and not os.listdir("/dev/shm")
        os.write(1, b"%r\\n" % (labels == [key // 160 for key in range(320)]))
    """
    for key in range(320):
        (folder := tmp_path / "images" / str(key // 160)).mkdir(parents=True, exist_ok=True)
        (folder / f"{key}.ppm").write_bytes(b"P6 8 8 255 " + bytes([key % 256]) * 192)
    subprocess.run([COMMAND, "pack", tmp_path / "images", tmp_path / "a.rec"], check=True)
    assert run(tmp_path, tmp_path / "a.rec", script, with_small_shm()) == "True\n" * 3


def test_sharded_loaders_over_buckets_come_and_go(tmp_path, gate):
    """The last is left with a worker that is stuck, and nothing outlives the trainer."""
    script = """
        from datasets_in_python import await_servers, own_children
        from ringfeed.gluon import ShardedDataLoader
        rows = [np.arange(1 + key % 5) for key in range(80)]
        buckets = [list(range(start, 80, 5))[half::2] for start in range(5) for half in (0, 1)]
        sampler = [buckets[:4], buckets[4:8], buckets[6:]]
        for workers in [1, 2, 3, 4] * 5:
            loader = ShardedDataLoader(rows, batch_sampler=sampler, num_workers=workers)
            assert [it.shape for it in next(iter(loader))] == [(8, 1), (8, 1), (8, 2), (8, 2)]
        del loader
        await_servers()
        stuck = lambda samples: open("gate").read()
        batches = iter(ShardedDataLoader(rows, 80, batchify_fn=stuck, num_workers=2))
        print(len(own_children()) == 2)  # this loader's zygote and server
        sys.stdin.read()
    """
    with started(tmp_path, None, script) as trainer, gate.open("w"):
        assert trainer.stdout.readline() == "True\n"
        with family_ending(trainer.pid):
            trainer.stdin.close()
        assert trainer.wait() == 0


def test_a_dropped_loader_ends_its_workers():
    with no_collector():
        loader = DataLoader(Calls(4, lambda key: os.getpid()), 1, num_workers=1)
        with ending(next(iter(loader)).item()):
            del loader


def test_a_forked_child_gets_workers_of_its_own(tmp_path):
    script = """
        import ringfeed.gluon
        loader = ringfeed.gluon.DataLoader(range(4), 4, num_workers=1)
        if child := os.fork():
            os.waitpid(child, 0)
        print(*loader)
    """
    assert run(tmp_path, None, script) == "[0 1 2 3]\n" * 2
