"""What every test gets: a cache of its own, no launcher, and a bound on how long it may hang."""

import contextlib
import faulthandler
import fnmatch
import json
import os
import random
import signal
from pathlib import Path

import numpy as np
import object_store
import pytest
from preparing import write_rows

# Far longer than anything takes; it only turns a hang into a failure.
PATIENCE = int(os.environ.get("TEST_TIMEOUT", 240))

LAUNCHER_PREFIXES = ("SLURM_", "OMPI_", "PMI_", "PMIX_", "MPI_LOCAL", "TORCHELASTIC_", "MASTER_")
LAUNCHER_NAMES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "NODE_RANK")

real_stderr = pytest.StashKey[int]()


def pytest_configure(config):
    config.stash[real_stderr] = os.dup(2)
    # A shell starts background jobs with Ctrl-C ignored, and their children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """ONLY is a wildcard pattern for names, as it is for the C tests."""
    if pattern := os.environ.get("ONLY"):
        items[:] = [
            item
            for item in items
            if fnmatch.filter([item.name, item.name.removeprefix("test_")], pattern)
        ]


@pytest.fixture(scope="session", autouse=True)
def plain_environment(tmp_path_factory):
    """For the whole session, so that it covers fixtures of any scope."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(LAUNCHER_PREFIXES) or name in (*LAUNCHER_NAMES, "RINGFEED_SERVER"):
                patch.delenv(name)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder


@pytest.fixture(autouse=True)
def hang_guard(request):
    """Fails the test; or, if it is stuck where no signal reaches, prints every stack and exits."""

    def give_up(number, frame):
        pytest.fail(f"still running after {PATIENCE} s")

    previous = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(PATIENCE)
    faulthandler.dump_traceback_later(
        PATIENCE + 10, exit=True, file=request.config.stash[real_stderr]
    )
    yield
    faulthandler.cancel_dump_traceback_later()
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous)


@pytest.fixture
def gate(tmp_path):
    """A FIFO. Opening it to write waits for a worker to be reading, and closing lets it go."""
    os.mkfifo(tmp_path / "gate")
    return tmp_path / "gate"


@pytest.fixture
def write_arrays(tmp_path):
    """Saves each array as a .npy file, and returns the source that joins them as fields."""

    def write(**arrays):
        for name, array in arrays.items():
            np.save(tmp_path / f"{name}.npy", array)
        return {name: str(tmp_path / f"{name}.npy") for name in arrays}

    return write


@pytest.fixture
def numbers(write_arrays):
    """100 samples. Sample i has `label` i, and `x` the four floats from 4 * i."""
    return write_arrays(x=np.arange(400, dtype=np.float32).reshape(100, 4), label=np.arange(100))


@pytest.fixture
def pictures(write_arrays):
    """64 samples, big enough to be zero-copy. Sample i has `label` i, and `image` full of i."""
    label = np.arange(64)
    image = np.broadcast_to(label.astype(np.uint8)[:, None, None, None], (64, 128, 128, 3))
    return write_arrays(image=image, label=label)


@pytest.fixture
def sentences(tmp_path) -> Path:
    """100 rows of JSON Lines. Row i has `id` i, and `text` of 1 + i % 7 words."""
    path = tmp_path / "sentences.jsonl"
    rows = ({"id": i, "text": " ".join([f"word{i}"] * (1 + i % 7))} for i in range(100))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def quiet(capfd):
    """Nothing may be said on stderr, by any process."""
    yield
    assert capfd.readouterr().err == ""


@pytest.fixture
def tsv(tmp_path):
    """100 rows. Row i has `id` i, and `text` of 1 + i % 5 words."""
    return write_rows(tmp_path / "rows.tsv", 100)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def calls(tmp_path):
    """A function that notes each chunk's first id in a file, and one that takes those notes."""
    path = tmp_path / "calls"
    path.touch()

    def noting(rows):
        with path.open("a") as file:
            print(rows[0]["id"], file=file)
        return [{"id": int(row["id"]), "noise": random.random()} for row in rows]

    def take():
        firsts = sorted(map(int, path.read_text().split()))
        path.write_text("")
        return firsts

    return noting, take


@pytest.fixture
def no_credentials(monkeypatch, tmp_path):
    """Nothing of the user's is found, and no vendor's tool is run."""
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "S3_", "GOOGLE_", "CLOUDSDK_", "HF_", "HUGGING_")):
            monkeypatch.delenv(name)
    tools = tmp_path / "tools"
    tools.mkdir()
    for name in ("aws", "gcloud", "python3"):
        (tools / name).symlink_to("/bin/false")
    monkeypatch.setenv("PATH", str(tools), prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name, value in object_store.ENVIRONMENT.items():
        if "ACCESS_KEY" not in name:
            monkeypatch.setenv(name, value)
    return tools


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    if not object_store.find_weed():
        pytest.skip("needs SeaweedFS's weed, or micromamba to install it")
    with contextlib.closing(object_store.SeaweedFS(tmp_path_factory.mktemp("weed"))) as made:
        yield made


@pytest.fixture
def s3(store, no_credentials, monkeypatch):
    """The proxy through which s3:// URLs go."""
    with object_store.Proxy(store.port) as proxy:
        for name, value in {**object_store.ENVIRONMENT, "AWS_ENDPOINT_URL": proxy.url}.items():
            monkeypatch.setenv(name, value)
        yield proxy


@pytest.fixture(scope="session")
def shards(store, tmp_path_factory):
    """A folder, and its URL: 4,096 rows of 16 KiB in 8 .npy files."""
    folder = tmp_path_factory.mktemp("shards")
    for number in range(8):
        rows = np.random.default_rng(number).integers(256, size=(512, 16384), dtype=np.uint8)
        np.save(folder / f"{number}.npy", rows)
    return folder, store.upload(folder, "shards")
