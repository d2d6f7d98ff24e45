"""`prepare` shared among ranks, some of which die or hang."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest
import ringfeed
from preparing import column, contents, output_of

# Each call of fn is noted. The first in each rank waits until `meet` ranks have made theirs.
RANK = """
import json, os, pathlib, random, signal, sys, time
import ringfeed

source, folder, how = sys.argv[1], pathlib.Path(sys.argv[2]), json.loads(sys.argv[3])
rank, pid = os.environ.get("RANK", "0"), os.getpid()
attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")


def fn(rows):
    (folder / f"met.{rank}").touch()
    while len(list(folder.glob("met.*"))) < how.get("meet", 0):
        time.sleep(0.01)
    first = int(rows[0]["id"])
    if first == how.get("dies_at") and attempt == "0":
        for part in folder.glob("out/.*/work/parts.1/*.done"):
            (folder / f"done.{part.stem}").touch()
        os.kill(pid, signal.SIGKILL)
        signal.pause()
    with open(folder / "calls", "a") as file:
        file.write(f"{attempt} {rank} {first}\\n")
    return [{"x": [random.random()] * (1 + int(row["id"]) // 90)} for row in rows]


def stop_before_the_second_shard(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("1.mds") and how.pop("stops", 0):
        os.kill(pid, signal.SIGSTOP)


if __name__ == "__main__":
    sys.addaudithook(stop_before_the_second_shard)
    options = dict(chunk_size=5, shard_size=200, version=1) | how.get("options", {})
    dataset = ringfeed.prepare(fn, source, folder / how.get("out", "out"), **options)
    os.write(1, f"got {len(dataset)}\\n".encode())
"""


class Job:
    def __init__(self, source, folder, stack):
        self.folder, self._source, self._stack = folder, source, stack
        (folder / "rank.py").write_text(RANK)

    def start(self, how, launcher=(), **environment):
        arguments = [self.folder / "rank.py", self._source, self.folder, json.dumps(how)]
        process = subprocess.Popen(
            [sys.executable, *launcher, *arguments],
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"OMP_NUM_THREADS": "1", "TMPDIR": str(self.folder)} | environment,
        )
        self._stack.enter_context(process)
        # torchrun ends its ranks if it is given the chance.
        self._stack.callback(process.terminate if launcher else process.kill)
        return process

    def calls(self):
        lines = (self.folder / "calls").read_text().splitlines()
        return [tuple(map(int, line.split())) for line in lines]

    def is_as_if_alone(self, out="out"):
        if not (self.folder / "alone").exists():
            output_of(self.start({"out": "alone", "options": {"workers": 0}}))
        left = os.listdir(self.folder / out / ".ringfeed-prepare")
        assert sorted(left) == ["lock", "manifest.json"]
        return contents(self.folder / out) == contents(self.folder / "alone")


@pytest.fixture
def job(tsv, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Job(tsv, tmp_path, stack)


def test_under_torchrun_every_rank_works_and_a_restart_loses_nothing_finished(job):
    pytest.importorskip("torch")
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    how = {"meet": 2, "dies_at": 60, "options": {"shard_size": "1M", "workers": 1}}
    assert output_of(job.start(how, [*launcher, "--monitor-interval=0.05"])).count("got 100") == 2
    calls, done = job.calls(), {int(it.suffix[1:]) for it in job.folder.glob("done.*")}
    assert {rank for attempt, rank, _ in calls if not attempt} == {0, 1}
    assert {first for _, _, first in calls} == set(range(0, 100, 5))
    assert len(done) > 2
    assert not {first // 5 for attempt, _, first in calls if attempt} & done


def test_the_bytes_do_not_depend_on_the_ranks_and_no_chunk_is_made_twice(job):
    ways = [{"workers": 0}, {"workers": 2}, {"workers": 1, "multiprocessing_context": "spawn"}]
    ranks = [
        job.start({"meet": 3, "options": it}, RANK=str(at), WORLD_SIZE="8")
        for at, it in enumerate(ways)
    ]
    assert [output_of(it) for it in ranks] == ["got 100\n"] * 3
    assert sorted(first for _, _, first in job.calls()) == list(range(0, 100, 5))
    assert job.is_as_if_alone()


def test_a_node_with_its_own_folder_makes_all_of_it(job):
    nodes = [
        job.start({"meet": 2, "out": f"node{it}"}, RANK=it, WORLD_SIZE="2", LOCAL_WORLD_SIZE="1")
        for it in "01"
    ]
    assert [output_of(it) for it in nodes] == ["got 100\n"] * 2
    assert job.is_as_if_alone("node0") and job.is_as_if_alone("node1")


def test_a_writer_that_hangs_is_replaced_and_does_no_harm_when_it_wakes(job):
    hung = job.start({"stops": True, "options": {"workers": 1}})
    assert os.WIFSTOPPED(os.waitpid(hung.pid, os.WUNTRACED)[1])
    assert output_of(job.start({"options": {"workers": 0, "stall_timeout": 1}})) == "got 100\n"
    written = {it: it.stat().st_mtime_ns for it in (job.folder / "out").iterdir()}
    hung.send_signal(signal.SIGCONT)
    assert output_of(hung) == "got 100\n"
    assert {it: it.stat().st_mtime_ns for it in (job.folder / "out").iterdir()} == written
    assert job.is_as_if_alone()


def test_the_ranks_on_a_node_share_its_cores(tsv, out, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(os.cpu_count()))
    dataset = ringfeed.prepare(lambda rows: [{"pid": os.getpid()}], tsv, out, chunk_size=1)
    assert len(set(column(dataset, "pid"))) == 1
