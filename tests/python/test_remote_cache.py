"""What is fetched, what is kept, and by whom."""

import contextlib
import ctypes
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ringfeed
from object_store import Proxy
from remote_runs import MIB, SHARDS_SIZE, checksums, command, read_rows
from trainers import COMMAND, GONE, children, ending, processes_named

TENTH = SHARDS_SIZE // 10
PREFETCH = 6


def room_taken(folder):
    total = 0
    for path in folder.iterdir():
        with contextlib.suppress(*GONE):
            total += path.stat().st_blocks * 512
    return total


@contextlib.contextmanager
def sampling(function):
    """Calls it again and again, and gives the list of what it returned."""
    results, done = [], threading.Event()

    def sample():
        while not done.wait(0.005):
            results.append(function())

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(sample)
        try:
            yield results
        finally:
            done.set()
        future.result()


def assert_fetched_once(s3, folder, cache_size, batch_size=32, **options):
    """But for evicted ranges that the next epoch begins with, since its batches are made ahead."""
    with ringfeed.Loader(folder, batch_size, **{"shuffle_mode": "chunked", **options}) as loader:
        loader.set_epoch(1)
        batches = itertools.islice(loader, PREFETCH)
        ahead = {index for index, _ in checksums(batches)} if cache_size < SHARDS_SIZE else set()
    s3.drain()
    for_next_epoch = 0
    for (path, start, end), times in s3.fetches().items():
        first = 512 * int(Path(path).stem) + start // 16384
        if times > 1 and ahead.intersection(range(first, first + (end - start) // 16384)):
            for_next_epoch += end - start
    assert SHARDS_SIZE <= s3.bytes_fetched() - for_next_epoch < 1.01 * SHARDS_SIZE


def test_a_cache_of_a_tenth_is_never_passed_and_nothing_is_fetched_twice(s3, shards, tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir()
    with sampling(lambda: room_taken(cache)) as sizes:
        rows = read_rows(shards[1], cache_size=TENTH, cache_dir=cache, prefetch=PREFETCH)
    assert rows == read_rows(shards[0])
    assert TENTH / 2 < max(sizes) <= TENTH
    assert_fetched_once(s3, shards[0], TENTH)


def test_what_fits_is_fetched_once_for_all_epochs_and_runs(s3, shards):
    with ringfeed.Loader(shards[1], 32, shuffle=True) as loader:
        assert checksums(loader) != checksums(loader)
        assert SHARDS_SIZE <= loader.stats()["fetched_bytes"] < s3.bytes_sent() + MIB
    assert s3.bytes_fetched() < 1.05 * SHARDS_SIZE
    s3.forget()
    assert read_rows(shards[1], seed=5) == read_rows(shards[0], seed=5)
    assert s3.bytes_fetched() < MIB
    assert "fetched" in command("cache")
    command("cache", "clear")
    assert not list(Path(os.environ["XDG_CACHE_HOME"]).glob("*/*.range"))


@pytest.mark.parametrize(
    "options", [{}, {"shuffle_window": "8M"}, {"shuffle_mode": "global"}, {"shuffle_mode": "auto"}]
)
def test_a_small_cache_is_refused_with_a_size_that_works(s3, shards, options):
    with pytest.raises(ValueError, match="the cache is too small") as caught:
        read_rows(shards[1], 128, cache_size="1M", **options)
    size = int(re.search(r"cache_size=(\d+)M", str(caught.value))[1]) * MIB
    s3.forget()
    rows = read_rows(shards[1], 128, cache_size=size, prefetch=PREFETCH, **options)
    assert rows == read_rows(shards[0], 128, **options)
    assert_fetched_once(s3, shards[0], size, 128, **options)


@pytest.mark.parametrize("writer", ["pyarrow", "duckdb"])
def test_what_a_dictionary_hides_counts_towards_the_cache(s3, store, tmp_path, writer):
    table = pa.table({"text": [str(it % 3) * 2000 for it in range(32768)]})
    if writer == "pyarrow":
        pq.write_table(table, tmp_path / "a.parquet", row_group_size=2048)
    else:
        duckdb.from_arrow(table).write_parquet(str(tmp_path / "a.parquet"), row_group_size=2048)
    with pytest.raises(ValueError, match="the cache is too small"):
        ringfeed.Loader(store.upload(tmp_path, writer, "*.parquet"), shuffle=True, cache_size="16M")


def test_few_descriptors_only_slow_it(s3, store, tmp_path):
    table = pa.table({name: [f"{name}{it}" * 9 for it in range(20_000)] for name in "abcd"})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=100)
    dump = ["dump", "--shuffle-mode=chunked", "--batch-size=500"]
    limited = [
        "prlimit",
        "--nofile=256",
        COMMAND,
        *dump,
        store.upload(tmp_path, "few", "*.parquet"),
    ]
    assert subprocess.check_output(limited, text=True) == command(*dump, tmp_path / "a.parquet")


def test_a_dataset_lets_go_of_what_it_has_read(s3, shards, own_cache):
    dataset = ringfeed.Dataset(shards[1], shuffle_window="64M")
    assert sum(len(dataset[it]["data"]) for it in range(512)) == 8 * MIB
    dataset[3000]
    dataset[2000]  # answered after the releases
    command("cache", "clear")
    assert room_taken(own_cache / "ringfeed") < 4 * MIB


def test_a_nodes_ranks_fetch_each_range_once(s3, shards, monkeypatch):
    """Under a global shuffle, each of them needs every range."""
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    s3.delay = 0.01

    def read(source, rank):
        return read_rows(source, shuffle_mode="global", rank=rank, world_size=3)

    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(read, [shards[1]] * 3, range(3)))
    assert found == [read(shards[0], rank) for rank in range(3)]
    assert s3.bytes_fetched() < 1.1 * SHARDS_SIZE


def test_resuming_fetches_nothing_that_it_skips(s3, shards, tmp_path):
    with ringfeed.Loader(shards[1], 32, shuffle=True, cache_size=TENTH) as loader:
        before = checksums(itertools.islice(loader, 96))
        state = loader.state_dict()
    s3.forget()
    with ringfeed.Loader(
        shards[1], 32, shuffle=True, cache_size="5M", cache_dir=tmp_path / "other", prefetch=2
    ) as loader:
        loader.load_state_dict(state)
        batches = iter(loader)
        after = checksums(itertools.islice(batches, 16))
        # Those batches, the two that are made ahead, and what the cache holds.
        assert s3.bytes_fetched() < (8 + 1 + 5) * MIB
        after += checksums(batches)
    assert before + after == read_rows(shards[0])


def test_a_state_moves_between_a_bucket_and_a_disk(s3, shards):
    with ringfeed.Loader(shards[1], 32, shuffle=True) as loader:
        before = checksums(itertools.islice(loader, 5))
        state = loader.state_dict()
    with pytest.raises(ValueError, match="shuffle_mode"):
        ringfeed.Loader(shards[0], 32, shuffle=True).load_state_dict(state)
    with ringfeed.Loader(shards[0], 32, shuffle_mode="chunked") as loader:
        loader.load_state_dict(state)
        assert before + checksums(loader) == read_rows(shards[0])


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 16, "buckets": 8, "pad": 0, "window": 512},
        {"max_tokens": 65536, "pad": 0, "window": 512},
        {"batch_size": 8, "packing": True, "seq_len": 8192, "window": 512},
        {"batch_size": 16, "weights": [1, 1], "pad": 0},
    ],
    ids=["buckets", "max_tokens", "packing", "mixture"],
)
def test_other_orders_stream_through_a_small_cache(s3, documents, options):
    def read(root, **more):
        sources = [f"{root}/{it}.bin" for it in "ab"]
        with ringfeed.Loader(sources, shuffle_mode="chunked", **options, **more) as loader:
            return [zlib.crc32(it["tokens"]) for it in loader]

    size = sum(it.stat().st_size for it in documents[0].iterdir())
    assert read(documents[1], cache_size=size // 4) == read(documents[0])
    assert size < s3.bytes_fetched() < 1.25 * size


@pytest.fixture(scope="module")
def documents(store, tmp_path_factory):
    """Two Megatron corpora."""
    folder, rng = tmp_path_factory.mktemp("documents"), np.random.default_rng(0)
    for name in "ab":
        lengths = rng.integers(1, 4096, 8000, dtype="<i4")
        offsets = 2 * (np.cumsum(lengths, dtype="<i8") - lengths)
        head = b"MMIDIDX\0\0\1\0\0\0\0\0\0\0\x08" + np.array([8000, 8001], "<u8").tobytes()
        tables = lengths, offsets, np.arange(8001, dtype="<i8")
        (folder / f"{name}.idx").write_bytes(head + b"".join(it.tobytes() for it in tables))
        rng.integers(50_000, size=lengths.sum(), dtype="<u2").tofile(folder / f"{name}.bin")
    return folder, store.upload(folder, "documents")


def test_a_damaged_range_is_fetched_again(s3, shards, own_cache):
    expected = read_rows(shards[1])
    for number, path in enumerate(sorted(own_cache.glob("*/*.range"))[::20]):
        with path.open("r+b") as file:
            file.truncate(100) if number % 2 else file.write(b"damage")
    assert read_rows(shards[1]) == expected


def test_a_killed_job_leaves_nothing_in_the_way(s3, shards, own_cache):
    arrived = threading.Semaphore(0)
    s3.rule = lambda request: arrived.release()
    dump = [COMMAND, "dump", shards[1], "--shuffle"]
    for requests in (5, 40, 200):
        with subprocess.Popen(dump, stdout=subprocess.DEVNULL) as job:
            for _ in range(requests):
                arrived.acquire()
            family = processes_named("ringfeed")
            with ending(*family):
                for pid in family:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
        assert job.returncode == -signal.SIGKILL
        while arrived.acquire(blocking=False):
            pass
    assert read_rows(shards[1]) == read_rows(shards[0])
    assert {it.suffix for it in own_cache.glob("*/*")} <= {".range", ".index"}


class Host:
    """A network namespace, with a cache and a proxy of its own."""

    def __init__(self, stack, store, cache):
        holder = ["unshare", "--net", "sh", "-c", "ip link set lo up && echo && exec cat"]
        self.process = stack.enter_context(
            subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        if not self.process.stdout.readline():
            pytest.skip("needs the privilege to make a network namespace")
        self.namespace = f"/proc/{self.process.pid}/ns/net"
        with ThreadPoolExecutor(1) as thread:
            listener = thread.submit(self._listen).result()
        self.proxy = stack.enter_context(Proxy(store.port, listener=listener))
        self.variables = {"AWS_ENDPOINT_URL": self.proxy.url, "XDG_CACHE_HOME": str(cache)}
        self.variables |= {"GLOO_SOCKET_IFNAME": "eth0", "OMP_NUM_THREADS": "1"}

    def _listen(self):
        with open(self.namespace) as file:
            assert ctypes.CDLL(None).setns(file.fileno(), 0) == 0
        return socket.create_server(("127.0.0.1", 0), backlog=1024)

    def start(self, *words, **options):
        words = ["nsenter", f"--net={self.namespace}", *map(str, words)]
        return subprocess.Popen(words, env=os.environ | self.variables, **options)

    def ip(self, words):
        assert self.start("ip", *words.split()).wait() == 0


TRAINER = """
import json, os, sys, zlib
import ringfeed, torch.distributed as dist
url, path, cache_size = sys.argv[1:]
dist.init_process_group("gloo")
loader = ringfeed.Loader(url, 64 // dist.get_world_size(), shuffle=True, cache_size=cache_size)
steps = []
if resumes := os.path.exists(path):
    state, steps = json.load(open(path))
    loader.load_state_dict(state)
for epoch in range(loader.epoch, 2):
    for batch in loader:
        own = [(int(i), zlib.crc32(row)) for i, row in zip(batch["__index__"], batch["data"])]
        dist.all_gather_object(shares := [None] * dist.get_world_size(), own)
        steps.append(sorted(sum(shares, [])))
        if dist.get_rank() == 0 and len(steps) == (128 if resumes else 85):
            with open(path, "w") as file:
                json.dump([loader.state_dict(), steps], file)
            print("saved", flush=True)
        while len(steps) == 88 and not resumes:
            dist.barrier()
dist.destroy_process_group()
"""


@contextlib.contextmanager
def torchrun(hosts, *arguments):
    """Two ranks on each. Leaving kills what is left of them."""
    launch = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={len(hosts)}"]
    launch += [
        "--nproc-per-node=2",
        "--master-addr=10.0.0.1",
        f"--master-port={29400 + len(hosts)}",
    ]
    with contextlib.ExitStack() as stack:
        launchers = [
            stack.enter_context(
                host.start(*launch, f"--node-rank={at}", *arguments, stdout=subprocess.PIPE)
            )
            for at, host in enumerate(hosts)
        ]
        try:
            yield launchers[0]
        finally:
            for launcher in (it for it in launchers if it.poll() is None):
                for pid in [*children(launcher.pid), launcher.pid]:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)


def test_two_hosts_share_the_fetching_and_resume_on_one(s3, store, shards, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "train.py").write_text(TRAINER)
    job = tmp_path / "train.py", shards[1], tmp_path / "saved.json"
    with contextlib.ExitStack() as stack:
        hosts = [Host(stack, store, tmp_path / it) for it in "ab"]
        hosts[0].ip(f"link add eth0 type veth peer name eth0 netns {hosts[1].process.pid}")
        for number, host in enumerate(hosts, 1):
            host.ip(f"address add 10.0.0.{number}/24 dev eth0")
            host.ip("link set eth0 up")
        with torchrun(hosts, *job, "1G") as launcher:
            assert b"saved\n" in launcher.stdout
        shares = [it.proxy.bytes_fetched() / SHARDS_SIZE for it in hosts]
        print(f"figures: two hosts fetched {shares[0]:.3f} and {shares[1]:.3f} of the data")
        assert all(0.5 <= it <= 0.6 for it in shares)
        with torchrun(hosts[:1], *job, "12M") as launcher:
            assert launcher.wait() == 0
    with ringfeed.Loader(shards[0], 64, shuffle_mode="chunked") as loader:
        expected = [sorted(map(list, checksums([it]))) for _ in range(2) for it in loader]
    assert json.loads(job[2].read_text())[1] == expected
