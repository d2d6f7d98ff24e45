"""Stores what a user of this version would, in stored/VERSION, with what each thing should give."""

import gzip
import itertools
import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import ringfeed
import scripts
from built import HERE, command
from sources import write_sounds_and_tables, write_sources

# Index files hold their sources' paths, so this one says nothing about who made them.
PLACE = Path("/tmp/ringfeed-stored")

INDEXED = {
    "aspects": "photos --aspect-buckets 4 --aspect-step 2",
    "durations": "sounds --max-seconds 1 --audio mono",
    "manifest": "sounds.csv --files audio=sounds/{id}.wav --max-seconds 1 --length-field seconds",
    "parquet": "table.parquet",
    "csv": "table.csv --header on",
    "folder": "photos",
    "jsonl": "rows.jsonl more.jsonl --fields id",
    "lengths": "rows.jsonl --buckets 2 --fields tokens",
    "lines": "lines.txt",
    "list": "listed.lst",
    "mds": "prepared",
    "megatron": "corpus.bin",
    "npy": "array.npy",
    "recordio": "photos.rec",
    "tar": "photos.tar",
    "tfrecord": "examples.tfrecord",
}

ORDERS = {
    "plain": "--batch-size 3",
    "shuffle": "--batch-size 3 --shuffle --seed 18446744073709551615",
    "rank": "--batch-size 2 --shuffle --rank 1 --world-size 3",
    "rollover": "--batch-size 5 --shuffle --last-batch rollover",
    "blocks": "--batch-size 3 --shuffle-block 200",
    "indices": "--batch-size 3 --shuffle --indices 2:15,20",
    "weights": "more.jsonl --batch-size 3 --shuffle --weights 2,1",
    "sample_weights": "--batch-size 3 --shuffle --sample-weights " + ",".join("3102" * 6),
    "buckets": "--batch-size 3 --shuffle --buckets 3 --window 12",
    "max_tokens": "--shuffle --max-tokens 16",
    "packing": "--batch-size 2 --shuffle --packing --seq-len 8",
    "chunked": "--batch-size 3 --shuffle-mode chunked --shuffle-window 400",
    "repeats": "--batch-size 3 --shuffle --repeats 2",
    "weigh_by": "more.jsonl --batch-size 3 --shuffle --weights 2,1 --weigh-by tokens",
}
ORDERS = {name: f"rows.jsonl {it}" for name, it in ORDERS.items()}
ORDERS["max_seconds"] = "sounds --shuffle --max-seconds 1 --audio 'pad(0.4), mono'"
ORDERS["aspect_buckets"] = "photos --shuffle --aspect-buckets 4 --aspect-step 2"

# How many batches are taken before saving. None is a whole epoch.
DROP_INS = {"own-generator": 3, "global-generator": 3, "between-epochs": None, "iterable": 3}


def dump(arguments):
    lines = command("dump", *shlex.split(arguments), cwd=PLACE / "data").stdout.splitlines()
    return [json.loads(it) for it in lines]


def store_index(name, arguments):
    cache, index = PLACE / "caches" / name, PLACE / "indexes" / f"{name}.index"
    index.parent.mkdir(exist_ok=True)
    flags = ["--cache-dir", cache, "-o", index]
    command("index", *shlex.split(arguments), *flags, cwd=PLACE / "data")
    return {"arguments": arguments, "samples": dump(arguments)}


def store_state(name, arguments):
    """What should follow is taken from a run that never stopped."""
    state = PLACE / "states" / f"{name}.json"
    state.parent.mkdir(exist_ok=True)
    taken = len(dump(f"{arguments} --steps 2 --save-state {state}"))
    rest = dump(f"{arguments} --epochs 2")[taken:]
    return {"arguments": arguments, "rest": [it["__index__"] for it in rest]}


def store_drop_in(name, steps):
    loader = scripts.drop_in(name, seed=1)
    batches = iter(loader)
    list(itertools.islice(batches, steps))
    state = json.dumps(loader.state_dict()).encode()
    (PLACE / "states" / f"torch-{name}.json.gz").write_bytes(gzip.compress(state, mtime=0))
    return {"rest": [it.tolist() for it in (batches if steps else loader)]}


def store():
    write_sources(PLACE / "data")
    write_sounds_and_tables(PLACE / "data")
    rows = scripts.plain_rows(scripts.prepare(scripts.measure, PLACE / "data"))
    yield {"kind": "prepared", "name": "lines", "rows": rows}
    for kind, make, cases in (
        ("index", store_index, INDEXED),
        ("state", store_state, ORDERS),
        ("drop-in", store_drop_in, DROP_INS),
    ):
        for name, how in cases.items():
            yield {"kind": kind, "name": name, **make(name, how)}


def main():
    target = HERE / "stored" / ringfeed.__version__
    if target.exists():
        sys.exit(f"{target} exists, and what a release has stored never changes")
    PLACE.mkdir()
    try:
        os.environ["XDG_CACHE_HOME"] = str(PLACE / "scratch")
        (PLACE / "expected.jsonl").write_text("".join(json.dumps(it) + "\n" for it in store()))
        shutil.copytree(PLACE, target, ignore=shutil.ignore_patterns("scratch"))
    finally:
        shutil.rmtree(PLACE)


if __name__ == "__main__":
    main()
