"""Traces and metrics, read by a JSON parser and by Prometheus's own."""

import json
import os
import signal
import time

import pytest
import ringfeed
from prometheus_client.parser import text_string_to_metric_families
from trainers import started

AWKWARD = 'a "b"\\c\nd\x1b[31m'


def metrics(path):
    families = text_string_to_metric_families(path.read_text())
    return [sample for family in families for sample in family.samples]


def value(path, name, **labels):
    wanted = (it for it in metrics(path) if it.name == f"ringfeed_{name}")
    (sample,) = (it for it in wanted if labels.items() <= it.labels.items())
    return sample.value


def await_value(path, name, expected):
    """Nothing announces that the file has been rewritten."""
    while value(path, name) != expected:
        time.sleep(0.01)


@pytest.fixture
def awkward(sentences):
    return sentences.rename(os.fsdecode(os.fsencode(sentences.parent / AWKWARD) + b"\xff.jsonl"))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_trace_has_a_track_for_each_worker_and_spans_that_nest(awkward, tmp_path, workers):
    path = tmp_path / "trace.json"
    with ringfeed.Loader(awkward, batch_size=2, workers=workers, trace=path) as loader:
        assert sum(len(list(loader)) for _ in range(20)) == 1000
    events = json.loads(path.read_text())
    names = {it.get("tid"): it["args"]["name"] for it in events if it["ph"] == "M"}
    assert AWKWARD in names.pop(None)
    assert sorted(names.values()) == ["trainer", *(f"worker {it}" for it in range(workers or 1))]
    batches = [it for it in events if it["name"] == "batch"]
    assert [it["args"]["step"] for it in batches] == list(range(50)) * 20
    for track in names:
        end = outer_end = 0
        for span in (it for it in events if it["ph"] == "X" and it["tid"] == track):
            begins, length = round(1000 * span["ts"]), round(1000 * span["dur"])
            if span["name"] in ("batch", "wait"):
                assert begins >= outer_end
                end, outer_end = begins, begins + length
            else:
                assert end == begins <= begins + length <= outer_end
                end += length


def test_a_trace_marks_warnings(numbers, tmp_path):
    def transform(sample):
        return {"x": 1 / int(sample["label"])}

    path = tmp_path / "trace.json"
    with ringfeed.Loader(numbers, transform=transform, on_error="skip", trace=path) as loader:
        list(loader)
    (mark,) = (it for it in json.loads(path.read_text()) if it["ph"] == "i")
    assert "skipping sample 0" in mark["name"]


@pytest.mark.parametrize("workers", [0, 2])
def test_metrics_stay_current_while_the_trainer_is_busy(awkward, tmp_path, workers):
    path = tmp_path / "metrics.prom"
    with ringfeed.Loader(awkward, batch_size=10, workers=workers, metrics=path) as loader:
        assert (value(path, "up"), value(path, "batches_total")) == (1, 0)
        list(loader)
        await_value(path, "batches_total", 10)
        stats = loader.stats()
        assert value(path, "samples_total") == 100 and value(path, "workers") == workers
        assert value(path, "wait_seconds", quantile="0.99") == stats["wait_p99_ns"] / 1e9
        assert value(path, "stage_seconds_total", stage="read") == stats["read_ns"] / 1e9
        assert value(path, "bound", by=stats["bound"]) == 1
        assert AWKWARD.replace("\x1b", "\ufffd") in metrics(path)[0].labels["source"]
        next(iter(loader))
    await_value(path, "up", 0)
    assert value(path, "batches_total") == 11
    assert sorted(it.name for it in tmp_path.glob("metrics*")) == ["metrics.prom"]


def test_metrics_say_when_the_trainer_has_been_killed(numbers, tmp_path):
    script = """
        loader = ringfeed.Loader(source, metrics="m.prom")
        print(len(list(loader)))
        sys.stdin.read()
    """
    with started(tmp_path, numbers, script) as trainer:
        assert trainer.stdout.readline() == "100\n"
        trainer.send_signal(signal.SIGKILL)
        await_value(tmp_path / "m.prom", "up", 0)
    assert value(tmp_path / "m.prom", "batches_total") == 100


def test_each_rank_gets_its_own_files(numbers, tmp_path):
    (folder := tmp_path / "out.d").mkdir()
    for rank in (0, 1, 1):
        files = dict(trace=folder / "trace", metrics=folder / "m.x.prom")
        ringfeed.Loader(numbers, rank=rank, world_size=2, **files).close()
    names = ["m.x.rank0.prom", "m.x.rank1.prom", "trace.rank0", "trace.rank1"]
    await_value(folder / names[1], "up", 0)
    assert sorted(it.name for it in folder.iterdir() if it.suffix != ".tmp") == names
    assert metrics(folder / names[1])[0].labels["rank"] == "1"


@pytest.mark.parametrize("option", ["trace", "metrics"])
def test_nothing_of_the_users_is_overwritten(sentences, tmp_path, option):
    before = sentences.read_bytes()
    (tmp_path / "link").symlink_to(sentences)
    for path in (sentences, tmp_path / "link", tmp_path):
        with pytest.raises(FileExistsError, match=option):
            ringfeed.Loader(sentences, **{option: path})
    with pytest.raises(FileNotFoundError, match=f"{option}.*missing"):
        ringfeed.Loader(sentences, **{option: tmp_path / "missing" / "out"})
    assert sentences.read_bytes() == before


def spin(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass


@pytest.mark.parametrize("spend, bounds", [(spin, "decoding cpu_quota"), (time.sleep, "storage")])
def test_stats_end_in_the_verdict(numbers, spend, bounds):
    """A sample takes a thousand times what the loader spends on it."""
    options = dict(indices=range(8), workers=1, prefetch=1)
    loader = ringfeed.Loader(numbers, transform=lambda it: spend(0.1) or it, **options)
    list(loader)
    *_, (name, sentence) = (stats := loader.stats()).items()
    assert name == "verdict" and stats["bound"] in bounds.split()
    assert ("not computing" in sentence) == (stats["read_ns"] > stats["decode_ns"])
    assert ("not computing" in sentence) == (spend is time.sleep)
    assert sentence.startswith("Bound by") and sentence.endswith(".")
    assert 0 < stats["wait_median_ns"] <= stats["wait_p99_ns"]
