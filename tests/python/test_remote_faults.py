"""Failing requests, outages, killed processes and replaced objects, and how they are reported."""

import contextlib
import itertools
import json
import os
import random
import signal
import threading
import time
from collections import Counter

import numpy as np
import pytest
import ringfeed
from object_store import (
    CUT,
    RESET,
    STALL,
    STALL_IN_BODY,
    Reply,
    error_reply,
    one_in_five,
)
from remote_runs import MIB, SHARDS_SIZE, checksums, command, read_rows, texts
from trainers import ending, processes_named


def test_with_failing_requests_and_random_kills_the_samples_are_the_same(s3, shards):
    chance, rows, kills = random.Random(0), [], []
    s3.rule = one_in_five(0)
    with ringfeed.Loader(shards[1], 32, shuffle=True, workers=2, cache_size="12M") as loader:
        for batch in loader:
            rows += checksums([batch])
            name = chance.choice(["ringfeed-fetch", "ringfeed-work"])
            if chance.random() < 0.15 and (pids := processes_named(name)):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(chance.choice(pids), signal.SIGKILL)
                    kills.append(name)
        stats = loader.stats()
    assert rows == read_rows(shards[0])
    assert len(set(kills)) == 2
    assert stats["retries"] > 100
    print(
        f"figures: equal after {kills.count('ringfeed-fetch')} fetchers and "
        f"{kills.count('ringfeed-work')} workers killed, and {len(s3.requests)} requests"
    )


def first_time(fault, when=lambda request: True):
    """A rule under which the first such request meets that."""
    count = itertools.count()
    return lambda request: fault if when(request) and not next(count) else None


def is_large(request):
    return "range" in request.headers and request.range[1] - request.range[0] > 500_000


def same_range(s3):
    """The requests for the end of the first large range."""
    first = next(filter(is_large, s3.requests))
    ranged = [it for it in s3.requests if it.path == first.path and not it.is_listing]
    return [it for it in ranged if it.range[1] == first.range[1]]


@pytest.fixture
def read_first(shards):
    """A few rows, which are one large range."""

    def check(**options):
        options |= {"indices": range(100, 164), "shuffle_window": "64M"}
        assert read_rows(shards[1], **options) == read_rows(shards[0], **options)

    return check


@pytest.mark.parametrize("fault", [CUT, STALL_IN_BODY])
def test_a_broken_body_is_resumed(s3, read_first, fault):
    """It breaks whenever it is asked for whole, since a slow answer brings a second request."""
    s3.rule = lambda it: fault if is_large(it) and it.range == same_range(s3)[0].range else None
    read_first()
    first, *others = same_range(s3)
    resumed_at = max(it.range[0] for it in others) - first.range[0]
    assert 0 < resumed_at <= max(it.sent for it in same_range(s3) if it.range == first.range)


def test_a_slow_request_is_sent_again(s3, read_first):
    s3.rule = first_time(STALL, is_large)
    read_first(stall_timeout=1000)
    s3.drain()
    (first,) = (it for it in same_range(s3) if not it.is_hedge)
    assert any(it.is_hedge and it.range == first.range for it in same_range(s3))


def test_slow_requests_are_waited_for_when_there_are_too_many_to_hedge(s3, shards):
    """Nothing is answered until one range has had four hedges, which takes some seconds."""
    asked, hedges, is_late = set(), Counter(), threading.Event()

    def hold(request):
        if not is_late.is_set():
            (hedges if request.is_hedge else asked).update([request.subject])
        if hedges[request.subject] >= 4:
            is_late.set()
        is_late.wait()

    options = {"shuffle_mode": "chunked", "shuffle_window": "16M", "stall_timeout": 20}
    with ringfeed.Loader(shards[1], 512, **options) as loader:
        s3.rule = hold
        assert checksums(loader) == read_rows(shards[0], 512, **options)
    assert len(asked & hedges.keys()) <= 32 < len(asked)


class Outage:
    """A rule under which requests meet a fault for so long, from the first that does."""

    def __init__(self, fault, seconds, when=lambda request: True):
        self.fault, self.seconds, self.when, self.met = fault, seconds, when, []

    def __call__(self, request):
        if not self.when(request) or (self.met and request.at >= self.met[0].at + self.seconds):
            return None
        self.met.append(request)
        return self.fault


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_honoured(s3, read_first, status):
    s3.rule = outage = Outage(Reply(status, headers={"Retry-After": 1}), 1, is_large)
    read_first()
    assert outage.met
    # The usual backoff would bring five or more.
    assert sum(not it.is_hedge for it in outage.met) <= 1


@pytest.mark.parametrize("fault", [RESET, STALL])
def test_an_outage_only_slows_the_run(s3, shards, fault):
    with ringfeed.Loader(shards[1], 32, shuffle=True, cache_size="6M", stall_timeout=20) as loader:
        batches = iter(loader)
        rows = checksums([next(batches)])
        s3.rule = outage = Outage(fault, 2)
        rows += checksums(batches)
        stats = loader.stats()
    assert rows == read_rows(shards[0])
    assert outage.met
    assert 0 < stats["requests"] < 2 * 4096
    assert stats["worker_restarts"] == stats["server_restarts"] == 0


@pytest.mark.parametrize(
    ("fault", "cause"), [(error_reply(503, "SlowDown"), "HTTP 503 SlowDown"), (STALL, "no answer")]
)
def test_a_longer_one_is_an_error_that_loses_no_place(s3, shards, fault, cause):
    options = {"shuffle": True, "cache_size": "6M", "stall_timeout": 6, "on_error": "skip"}
    rows = []
    with ringfeed.Loader(shards[1], 32, **options) as loader:
        batches = iter(loader)
        rows += checksums([next(batches)])
        s3.rule = lambda request: fault
        with pytest.raises(TimeoutError, match=rf"s3://data/shards/\d.npy: {cause}.*stall_timeout"):
            while True:
                rows += checksums([next(batches)])
        state = loader.state_dict()
    s3.rule = None
    with ringfeed.Loader(shards[1], 32, shuffle=True) as loader:
        loader.load_state_dict(state)
        assert rows + checksums(loader) == read_rows(shards[0])


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("change", ["replaced", "removed"])
def test_an_object_that_changes_is_never_mixed_in(s3, store, tmp_path, change, on_error):
    def upload(value):
        np.save(tmp_path / "a.npy", np.full((1024, 16384), value, np.uint8))
        store.upload(tmp_path, "changing", "a.npy")

    upload(1)
    with ringfeed.Loader("s3://data/changing", 8, cache_size="4M", on_error=on_error) as loader:
        batches = iter(loader)
        next(batches)
        if change == "replaced":
            upload(2)
        else:
            store.client.delete_object(Bucket="data", Key="changing/a.npy")
        with pytest.raises(ringfeed.DataChangedError, match=r"s3://data/changing/a\.npy"):
            for batch in batches:
                assert (batch["data"] == 1).all()


def test_the_next_run_reads_the_new_object(s3, store):
    for word in ("old", "new"):
        store.put("rewritten.txt", f"{word}\n".encode())
        assert texts("s3://data/rewritten.txt") == [word]


def test_a_wrong_secret_is_named(s3, shards, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(PermissionError, match="shards: HTTP 403 Signature.*secret key is wrong"):
        ringfeed.Loader(shards[1])


def test_a_stopped_fetcher_is_replaced(s3, shards):
    with ringfeed.Loader(shards[1], 32, shuffle=True, cache_size="6M", stall_timeout=5) as loader:
        batches = iter(loader)
        rows = checksums([next(batches)])
        (fetcher,) = processes_named("ringfeed-fetch")
        with ending(fetcher):
            os.kill(fetcher, signal.SIGSTOP)
            assert rows + checksums(batches) == read_rows(shards[0])


def test_closing_in_an_outage_leaves_no_process(s3, shards):
    loader = ringfeed.Loader(shards[1], 32, cache_size="6M", stall_timeout=1000)
    next(iter(loader))
    s3.rule = lambda request: STALL
    with ending(*processes_named("ringfeed")):
        loader.close()


def test_ctrl_c_ends_an_opening(s3, shards):
    main = threading.main_thread().ident
    interrupt = first_time(True)
    s3.rule = lambda it: (interrupt(it) and signal.pthread_kill(main, signal.SIGINT)) or STALL
    with pytest.raises(KeyboardInterrupt):
        ringfeed.Loader(shards[1], stall_timeout=1000)


def test_waiting_on_the_network_is_reported(s3, shards, tmp_path):
    s3.delay = 0.2
    count, chosen = itertools.count(), []

    def refuse_one(request):
        """And its hedges, or it might need no retry."""
        if request.is_hedge:
            is_refused = request.subject in chosen
        elif is_refused := next(count) == 60:
            chosen.append(request.subject)
        return Reply(503) if is_refused else None

    s3.rule = refuse_one
    metrics = tmp_path / "a.prom"
    with ringfeed.Loader(shards[1], 32, shuffle=True, cache_size="6M", metrics=metrics) as loader:
        checksums(itertools.islice(loader, 24))
        # The server posts the fetcher's figures only now and then, and nothing announces it.
        while (stats := loader.stats())["fetched_bytes"] < 12 * MIB or not stats["retries"]:
            time.sleep(0.01)
        (seen,) = json.loads(command("top", os.getpid(), "--json", "--once"))["loaders"]
    assert stats["bound"] == "network"
    assert stats["retries"] == seen["network"]["retries"] == 1
    assert stats["fetched_bytes"] <= seen["network"]["bytes"] < SHARDS_SIZE
    assert stats["cache_misses"] > 0
    assert "ringfeed_retries_total" in metrics.read_text()


def test_doctor_tries_the_network(s3, shards):
    ringfeed.Loader(shards[1]).close()
    found = json.loads(command("doctor", shards[1], "--json"))["checks"]["network"]
    assert found["bytes_per_s"] > 0


def test_slips_with_urls_are_explained(s3, shards, tmp_path):
    assert "two slashes" in command("info", shards[1].replace("//", "/"), status=1)
    assert "not a URL" in command("info", shards[1], "--cache-dir", "s3://a/b", status=1)
    assert "then upload it" in command("index", shards[1], "-o", "s3://a/b", status=1)


def test_only_an_index_is_passed_over_for_being_named_so(s3, store, tmp_path):
    (folder := tmp_path / "rows").mkdir()
    (folder / "a.jsonl").write_text('{"a": 1000}\n')
    (folder / "b.index").write_text('{"a": 2000}\n')
    command("index", folder, "-o", folder / "own.index")
    for source in (folder, store.upload(folder, "named-so")):
        rows = map(json.loads, command("dump", source).splitlines())
        assert [it["a"] for it in rows] == [1000, 2000]


def test_an_index_may_lie_among_its_shards(shards):
    index = shards[0] / "train.index"
    expected = command("dump", shards[0])
    command("index", shards[0], "-o", index)
    assert command("dump", shards[0], "--index", index) == expected
    index.unlink()
