"""What a batch costs the server and the trainer, the two single threads, as workers multiply."""

import itertools
import os
import time
from pathlib import Path

import ringfeed
from harness import argument_parser, scratch_folder, spread
from workloads import NATIVE, write_files

WORKLOAD = NATIVE["fashion"]
PAUSE = 0.0005

# Few cores let the server deal with many batches at each waking. Pauses take that away.
CASES = [
    (2, 1, 0.0),
    *((workers, WORKLOAD.batch_size, pause) for pause in (0, PAUSE) for workers in (2, 16, 64)),
]


def nanoseconds_run(pid: int) -> int:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])


def costs(folder: Path, case: tuple[int, int, float], seconds: float) -> tuple[float, ...]:
    """Batches a second, and the server's and the trainer's CPU µs for each."""
    workers, batch_size, pause = case
    options = {"batch_size": batch_size, "shuffle": True, "workers": workers}
    with ringfeed.Loader(WORKLOAD.sources(folder), **options) as loader:
        batches = itertools.chain.from_iterable(itertools.repeat(loader))
        for _ in itertools.islice(batches, 4 * loader.stats()["prefetch"]):
            pass
        pids = loader.stats()["server_pid"], os.getpid()
        before, began = list(map(nanoseconds_run, pids)), time.perf_counter()
        count = 0
        while (spent := time.perf_counter() - began) < seconds:
            next(batches)
            count += 1
            if pause:
                time.sleep(pause)
        used = [nanoseconds_run(pid) - then for pid, then in zip(pids, before, strict=True)]
    return count / spent, *(it / count / 1000 for it in used)


def main() -> None:
    args = argument_parser(__doc__, rounds=5, seconds=1.5).parse_args()
    with scratch_folder(args.folder) as folder:
        write_files(WORKLOAD, folder)
        rounds = [[costs(folder, it, args.seconds) for it in CASES] for _ in range(args.rounds)]
    print("| Trainer | Workers | Batch | Batches/s | Server, µs a batch | Trainer, µs |")
    print("|-|-|-|-|-|-|")
    for (workers, batch_size, pause), turns in zip(CASES, zip(*rounds, strict=True), strict=True):
        cells = " | ".join(map(spread, zip(*turns, strict=True)))
        print(f"| {'Pausing' if pause else 'Flat out'} | {workers} | {batch_size} | {cells} |")


if __name__ == "__main__":
    main()
