"""Runs each workload from Python and from C (`ringfeed bench`), taking turns, and compares them."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import ringfeed
from harness import argument_parser, medians, ratios, scratch_folder, spread, take_turns
from workloads import NATIVE, Workload, write_files

COMMAND = Path(ringfeed.__file__).with_name("ringfeed")
TARGET = 0.9


def from_c(sources: list[str], options: dict[str, Any], seconds: float) -> float:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command = [COMMAND, "bench", *sources, *flags, "--json", f"--seconds={seconds}"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return float(json.loads(result.stdout)["samples_per_s"])


def from_python(
    sources: list[str], options: dict[str, Any], seconds: float, output: str
) -> tuple[float, float]:
    """Timed as the command is: from the first batch. Also gives this process's CPU for a batch."""
    with ringfeed.Loader(sources, output=output, **options) as loader:
        batches = iter(loader)
        next(batches)
        before, cpu, began = loader.stats(), time.process_time(), time.perf_counter()
        now, deadline = began, began + seconds
        while now < deadline:
            # As in any training loop, a batch is still held while the next is fetched.
            for _batch in batches:
                if (now := time.perf_counter()) >= deadline:
                    break
            else:
                batches = iter(loader)
        cpu, after = time.process_time() - cpu, loader.stats()
    samples, count = (after[name] - before[name] for name in ("samples", "batches"))
    return samples / (now - began), cpu / count


def compare(workload: Workload, folder: Path, args: argparse.Namespace) -> str:
    write_files(workload, folder, args.photos)
    name, sources = workload.title.partition(",")[0], workload.sources(folder)
    options = {"batch_size": workload.batch_size, "shuffle": "true", **workload.options}
    from_c(sources, options, 0.5)  # makes the index, and fills the page cache
    c, turns = take_turns(
        args.rounds,
        lambda: from_c(sources, options, args.seconds),
        lambda: from_python(sources, options, args.seconds, args.output),
    )
    python, cpu = zip(*turns, strict=True)
    gains = ratios(python, c)
    ratio = spread(gains, ".2f") + (
        f", under {TARGET}" if statistics.median(gains) < TARGET else ""
    )
    cpu_us = statistics.median(cpu) * 1e6
    return f"| {name} | {workload.batch_size} | {medians(c, python)} | {ratio} | {cpu_us:.0f} |"


def main() -> None:
    parser = argument_parser(__doc__, rounds=9, seconds=1.25)
    parser.add_argument("--workloads", nargs="+", choices=NATIVE, default=list(NATIVE))
    parser.add_argument("--output", default="numpy", choices=["numpy", "torch"])
    args = parser.parse_args()
    print("| | Batch | C: samples/s | Python: samples/s | Ratio | Python's CPU a batch, µs |")
    print("|-|-|-|-|-|-|")
    for name in args.workloads:
        if name == "images" and not args.photos:
            print("images: left out, for want of a folder of JPEGs (PHOTOS=DIR)", file=sys.stderr)
            continue
        with scratch_folder(args.folder) as folder:
            print(compare(NATIVE[name], folder, args), flush=True)


if __name__ == "__main__":
    main()
