"""How soon ringfeed.torch.DataLoader and torch's own give a first batch, and a short epoch."""

import argparse
import subprocess
import sys
import time
from functools import partial

import torch
from harness import medians, ratios, spread, take_turns
from peers.with_drop_in import LOADERS, Made, small_dict

WORKERS = 2


def first_batch(name: str) -> float:
    began = time.perf_counter()
    batches = iter(LOADERS[name](Made(small_dict), 32, num_workers=WORKERS))
    next(batches)
    return 1000 * (time.perf_counter() - began)


def short_epoch(name: str) -> float:
    began = time.perf_counter()
    list(LOADERS[name](Made(small_dict), 32, sampler=range(256), num_workers=WORKERS))
    return 1000 * (time.perf_counter() - began)


def cold_first_batch(name: str) -> float:
    return float(subprocess.check_output([sys.executable, __file__, "--cold", name]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=51)
    parser.add_argument("--cold", choices=LOADERS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.cold:
        print(first_batch(args.cold))
        return
    torch.set_num_threads(1)
    first_batch("ringfeed")
    print("| | ringfeed | torch | Ratio |\n|-|-|-|-|")
    for title, measure, rounds in [
        ("First batch, warm", first_batch, args.rounds),
        ("An epoch of 8 batches, warm", short_epoch, args.rounds),
        ("First batch, cold", cold_first_batch, max(args.rounds // 5, 3)),
    ]:
        ours, theirs = take_turns(rounds, partial(measure, "ringfeed"), partial(measure, "torch"))
        ratio = spread(ratios(ours, theirs), ".2f")
        print(f"| {title}: ms | {medians(ours, theirs)} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
