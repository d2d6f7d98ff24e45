"""What each release stored opens whole, and gives what it gave then."""

import gzip
import json
import shlex
import shutil

import pytest
import ringfeed
import scripts
from built import HERE, command
from index_layout import transplant
from store import PLACE

RELEASES = sorted(it.parent for it in HERE.glob("stored/*/expected.jsonl"))


def for_each(kind, when=lambda release, name: True):
    cases = [
        pytest.param(release, case, id=f"{release.name}-{case['name']}")
        for release in RELEASES
        for case in map(json.loads, (release / "expected.jsonl").read_text().splitlines())
        if case["kind"] == kind and when(release, case["name"])
    ]
    assert cases
    return pytest.mark.parametrize("release, case", cases)


def has_only_indexes(release, name):
    """Decoded columns are named for their file's inode too, and are made again."""
    return {it.suffix for it in release.glob(f"caches/{name}/*")} == {".index"}


@pytest.fixture
def data(release, tmp_path):
    return shutil.copytree(release / "data", tmp_path.resolve() / "data")


def is_scanned(case, data, *flags):
    """Also checks the samples, to which a later version may add members."""
    result = command("dump", *shlex.split(case["arguments"]), "-v", *flags, cwd=data)
    for line, then in zip(result.stdout.splitlines(), case["samples"], strict=True):
        assert {name: it for name, it in json.loads(line).items() if name in then} == then
    return "ringfeed: scanned " in result.stderr


def identities(folder):
    return {
        it: (it.stat().st_ino, it.stat().st_mtime_ns) for it in folder.rglob("*") if it.is_file()
    }


def test_this_version_has_stored_its_own():
    assert ringfeed.__version__ in [it.name for it in RELEASES], "run `make record-stored`"


@for_each("index")
def test_an_index_file_spares_the_scan(release, case, data):
    index = release / "indexes" / f"{case['name']}.index"
    # A local Parquet file's columns have to be decoded in any case.
    assert is_scanned(case, data, "--index", index) == (case["name"] == "parquet")
    assert is_scanned(case, data, "--cache-dir", data.with_name("empty"))


@for_each("index", when=has_only_indexes)
def test_a_cached_index_is_used_and_not_rebuilt(release, case, data, tmp_path):
    cache = tmp_path / "cache"
    for stored in (release / "caches" / case["name"]).iterdir():
        transplant(stored, str(PLACE / "data"), data, cache)
    before = identities(cache)
    assert not is_scanned(case, data, "--cache-dir", cache)
    # A folder's is stored again in today's version, which needs no walk to check it.
    after = identities(cache)
    assert before.items() <= after.items()
    assert len(after) <= len(before) + (case["name"] == "folder")
    assert not is_scanned(case, data, "--cache-dir", cache)
    assert identities(cache) == after


@for_each("state")
def test_a_state_resumes_at_the_next_sample(release, case, data):
    flags = ["--epochs", "2", "--load-state", release / "states" / f"{case['name']}.json"]
    lines = command("dump", *shlex.split(case["arguments"]), *flags, cwd=data).stdout.splitlines()
    assert [json.loads(it)["__index__"] for it in lines] == case["rest"]


@for_each("state", when=lambda release, name: name == "shuffle")
def test_a_state_resumes_in_python_at_another_batch_size(release, case, data):
    with ringfeed.Loader(data / "rows.jsonl", batch_size=4, shuffle=True, seed=2**64 - 1) as loader:
        loader.load_state_dict(json.loads((release / "states/shuffle.json").read_text()))
        rest = [it for _ in range(2) for batch in loader for it in batch["__index__"].tolist()]
    assert rest == case["rest"]


@for_each("drop-in")
def test_a_drop_in_state_resumes_at_the_next_batch(release, case):
    pytest.importorskip("torch")
    state = gzip.decompress((release / "states" / f"torch-{case['name']}.json.gz").read_bytes())
    loader = scripts.drop_in(case["name"], seed=2)
    loader.load_state_dict(json.loads(state))
    assert [it.tolist() for it in loader] == case["rest"]


@for_each("prepared")
def test_prepared_data_is_reused(release, case, data):
    before = identities(data / "prepared")
    dataset = scripts.prepare(lambda rows: pytest.fail("it was prepared again"), data)
    assert scripts.plain_rows(dataset) == case["rows"]
    assert identities(data / "prepared") == before
