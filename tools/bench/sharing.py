"""Has one and four consumers of `ringfeed serve` take turns, and compares what each costs."""

import json
import subprocess
import time
from pathlib import Path

from harness import argument_parser, medians, ratios, scratch_folder, spread, take_turns
from processes import cpu_seconds, family, proportional_mib
from python_against_c import COMMAND
from workloads import NATIVE, OPS, write_files

CROWD = 4
MEASURES = ("Images/s for the slowest consumer", "Server's CPU for a batch, ms", "Its memory, MiB")


def memory_mib(pids: list[int], slot_bytes: int) -> float:
    """Slots count whole: proportional sizes would shrink with each consumer that maps them."""
    return proportional_mib(pids)["Pss_Anon"] + slot_bytes / (1 << 20)


def run(source: str, socket: Path, consumers: int, seconds: float) -> tuple[float, ...]:
    options = ["--batch-size=64", "--shuffle", f"--image={OPS}", f"--consumers={consumers}"]
    drain = [COMMAND, "bench", "--connect", socket, "--json", f"--seconds={seconds}"]
    with subprocess.Popen([COMMAND, "serve", source, *options, "--socket", socket]) as server:
        try:
            while not socket.exists() and server.poll() is None:
                time.sleep(0.01)
            crowd = [subprocess.Popen(drain, stdout=subprocess.PIPE) for _ in range(consumers)]
            time.sleep(seconds / 5)
            pids = family(server.pid)
            cpu, began = cpu_seconds(pids), time.perf_counter()
            time.sleep(seconds * 3 / 5)
            busy = (cpu_seconds(pids) - cpu) / (time.perf_counter() - began)
            results = [json.loads(it.communicate()[0]) for it in crowd]
            memory = memory_mib(pids, max(it["memory_used"] for it in results))
        finally:
            server.terminate()
    slowest = min(results, key=lambda it: it["samples_per_s"])
    return slowest["samples_per_s"], 1000 * busy / slowest["batches_per_s"], memory


def main() -> None:
    args = argument_parser(__doc__, rounds=7, seconds=5).parse_args()
    with scratch_folder(args.folder) as folder:
        write_files(NATIVE["images"], folder, args.photos)
        (source,), socket = NATIVE["images"].sources(folder), folder / "socket"
        run(source, socket, 1, 2)  # makes the index, and fills the page cache
        sides = take_turns(
            args.rounds,
            lambda: run(source, socket, 1, args.seconds),
            lambda: run(source, socket, CROWD, args.seconds),
        )
    print(f"| | One consumer | {CROWD} | Ratio |\n|-|-|-|-|")
    for at, title in enumerate(MEASURES):
        lone, crowd = ([turn[at] for turn in side] for side in sides)
        print(f"| {title} | {medians(lone, crowd)} | {spread(ratios(crowd, lone), '.2f')} |")


if __name__ == "__main__":
    main()
