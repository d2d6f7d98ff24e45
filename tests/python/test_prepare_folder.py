"""The folder that `prepare` writes, under kills, other ranks and other people's files."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import ringfeed
from preparing import column, contents, ids, output_of, start, write_rows
from ringfeed import prepare

pytestmark = pytest.mark.usefixtures("quiet")


def test_a_kill_before_any_change_to_a_file_is_survived(tmp_path):
    script = """
        import itertools, os, pathlib, random, shutil, signal, sys, ringfeed
        source, folder = sys.argv[1:]

        def fn(rows):
            with open(f"{folder}/calls", "a") as file:
                file.write(".")
            return [{"x": [random.random()] * (1 + int(row["id"]) // 7)} for row in rows]

        def run(name, seed=0):
            ringfeed.prepare(fn, source, name, chunk_size=2, shard_size=40, workers=0, seed=seed)
            return {it.name: it.read_bytes() for it in pathlib.Path(name).glob("[!.]*")}

        def die_at(count):
            def hook(event, arguments):
                changes = event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir")
                if changes and next(counter) == count:
                    os.kill(os.getpid(), signal.SIGKILL)
            counter = itertools.count()
            sys.addaudithook(hook)

        os.chdir(folder)
        os.fsync = lambda fd: None
        expected = run("whole")
        run("old", seed=1)
        for count in itertools.count():
            shutil.copytree("old", out := f"out{count}")
            os.remove("calls")
            if not (pid := os.fork()):
                die_at(count)
                run(out)
                os._exit(0)
            if not os.waitpid(pid, 0)[1]:
                break
            try:
                assert len(ringfeed.Dataset(out)) == 8
            except (OSError, ValueError):
                pass
            assert run(out) == expected
            assert os.path.getsize("calls") <= 5
        print(count)
    """
    source = write_rows(tmp_path / "rows.tsv", 8)
    assert int(output_of(start(script, source, tmp_path, OPENBLAS_NUM_THREADS="1"))) > 15


@pytest.mark.parametrize(("name", "lost"), [("1.done", 30), ("40.open", 1)])
def test_a_torn_part_costs_little(tmp_path, out, calls, name, lost):
    noting, take = calls
    source, mended = write_rows(tmp_path / "rows.tsv", 130), tmp_path / "mended"

    def fragile(rows):
        if int(rows[0]["id"]) == 81 and not mended.exists():
            raise KeyboardInterrupt
        return noting(rows)

    # Each part has two chunks.
    with pytest.raises(KeyboardInterrupt):
        prepare(fragile, source, out, chunk_size=1, workers=0)
    (part,) = out.glob(f".*/work/parts.1/{name}")
    os.truncate(part, part.stat().st_size - lost)
    mended.touch()
    take()
    prepare(fragile, source, out, chunk_size=1, workers=0)
    assert take() == [*([80] if "open" in name else [2, 3]), *range(81, 130)]
    prepare(fragile, source, tmp_path / "whole", chunk_size=1, workers=0)
    assert contents(out) == contents(tmp_path / "whole")


RANK = """
    import logging, os, signal, sys, ringfeed
    source, out, calls = sys.argv[1:]
    logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(message)s")

    def fn(rows):
        if int(rows[0]["id"]) == 50 and "HANGS" in os.environ:
            print("hanging", flush=True)
            signal.pause()
        with open(calls, "a") as file:
            print(rows[0]["id"], file=file)
        return [{"id": int(row["id"])} for row in rows]

    # With more prefetch, a chunk that is waiting for its slot could be stuck behind the hang.
    dataset = ringfeed.prepare(fn, source, out, chunk_size=25, workers=1, prefetch=1)
    print("got", len(dataset))
"""


def wait_for_line(process, words):
    assert any(words in line for line in process.stdout)


def test_ranks_do_the_work_once_and_each_gets_it_all(tsv, out, tmp_path, calls):
    ranks = [
        start(RANK, tsv, out, tmp_path / "calls", RANK=str(rank), WORLD_SIZE="3")
        for rank in range(3)
    ]
    assert [output_of(rank).splitlines()[-1] for rank in ranks] == ["got 100"] * 3
    assert calls[1]() == [0, 25, 50, 75]


def test_a_waiting_rank_takes_over_from_one_that_is_killed(tsv, out, tmp_path, calls):
    with start(RANK, tsv, out, tmp_path / "calls", HANGS="1") as builder:
        try:
            wait_for_line(builder, "hanging")
            waiter = start(RANK, tsv, out, tmp_path / "calls")
            wait_for_line(waiter, "waiting for another process")
        finally:
            builder.kill()
    assert output_of(waiter).splitlines()[-1] == "got 100"
    assert calls[1]() == [0, 25, 50, 75]


def test_ranks_that_disagree_do_not_replace_each_others_work(tsv, out, tmp_path):
    def fn(rows):
        others.append(
            start("    import sys; sys.stderr = sys.stdout" + RANK, tsv, out, tmp_path / "calls")
        )
        wait_for_line(others[0], "waiting for another process")
        return [{"mine": 1}]

    others = []
    dataset = prepare(fn, tsv, out, chunk_size=100, workers=0, version=1)
    assert "with a different" in others[0].communicate()[0]
    assert column(dataset, "mine") == [1]


def test_threads_do_the_work_once(tsv, out, calls):
    noting, take = calls
    barrier = threading.Barrier(3)

    def run(_):
        barrier.wait()
        return len(prepare(noting, tsv, out, workers=1))

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, range(3))) == [100] * 3
    assert take() == [0]


def test_nothing_of_anyone_elses_is_touched(tsv, out):
    out.mkdir()
    (out / "index.json").write_text("mine")
    with pytest.raises(FileExistsError, match="didn't make it"):
        prepare(ids(), tsv, out, workers=0)
    with pytest.raises(FileExistsError):
        prepare(ids(), tsv, out / "index.json", workers=0)
    assert os.listdir(out) == ["index.json"]

    (out / "index.json").unlink()
    dataset = prepare(ids(), tsv, out, workers=0)
    with pytest.raises(ValueError, match="the source is in"):
        prepare(ids(), dataset, out, workers=0)
    (out / "notes.txt").write_text("mine")
    prepare(ids(), tsv, out, workers=0, seed=1)
    for name in ("shard.00001.mds", "shard.00000.mds", "index.json"):
        (out / name).write_text("mine")
        with pytest.raises(FileExistsError, match=name):
            prepare(ids(), tsv, out, workers=0, seed=2)
        assert (out / name).read_text() == "mine"
        (out / name).unlink()
    assert (out / "notes.txt").read_text() == "mine"


def test_the_manifest_keeps_its_form_and_a_later_one_is_left_alone(tsv, out):
    prepare(ids(), tsv, out, workers=0)
    path = out / ".ringfeed-prepare" / "manifest.json"
    manifest = json.loads(path.read_text())
    assert list(manifest) == ["version", "key", "columns", "files", "moving"]
    assert (manifest["version"], manifest["columns"]) == (1, [["id", "int64", [], 0]])
    path.write_text('{"version": 2}')
    with pytest.raises(ringfeed.DataError, match="a later ringfeed"):
        prepare(ids(), tsv, out, workers=0)
    assert len(ringfeed.Dataset(out)) == 100


def test_out_inside_an_image_folder_is_refused_and_not_made(tmp_path):
    (tmp_path / "cat").mkdir()
    (tmp_path / "cat" / "1.ppm").write_bytes(b"P6 1 1 255 abc")
    with pytest.raises(ValueError, match="out is inside the source"):
        ringfeed.prepare(list, tmp_path, tmp_path / "prepared")
    assert not (tmp_path / "prepared").exists()
