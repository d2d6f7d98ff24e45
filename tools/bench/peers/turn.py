"""One loader's turn at one workload, in a process of its own. It prints the figures as JSON."""

import dataclasses
import importlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import consumer
import processes
from contenders import ORIGINAL
from workloads import Workload, cache, evict

WARM_UP_SECONDS = 1.0
LONGEST_COLD_TURNS = 4
TIME_TO_FILL_QUEUES = 0.2

# A virtual machine's host takes freed memory back. Until then it is much quicker to fill again,
# which would favour whoever allocates as the last contender did.
TIME_TO_SETTLE = 3


@dataclasses.dataclass
class Meter:
    batches: Iterator[Any]
    use: Callable[[Any], Any]
    group: int  # workers that each make a batch finish together, so whole groups are counted
    peak_mib: float = 0
    peak_unfiled_mib: float = 0

    def drain(self, seconds: float, most: float = float("inf")) -> tuple[int, float]:
        began = time.perf_counter()
        for count, batch in enumerate(self.batches, 1):
            self.use(batch)
            spent = time.perf_counter() - began
            if count >= most or (spent >= seconds and not count % self.group):
                return count, spent
        sys.exit("the batches ran out")

    def read_memory(self) -> None:
        """This stalls the processes, so it is never done while they are timed."""
        sizes = processes.proportional_mib(processes.family(os.getpid()))
        self.peak_mib = max(self.peak_mib, sizes["Pss"])
        self.peak_unfiled_mib = max(self.peak_unfiled_mib, sizes["Pss"] - sizes["Pss_File"])


def cpu_seconds() -> float:
    return processes.cpu_seconds(processes.family(os.getpid()))


def prepare_page_cache(workload: Workload, folder: Path) -> None:
    """For every turn, since some machines take back pages that have lain idle."""
    files = list(filter(Path.is_file, folder.rglob("*")))
    for path in files:
        (evict if workload.is_cold else cache)(path)
    if workload.is_cold:
        time.sleep(TIME_TO_SETTLE)
        # The last turn's workers may still have had them mapped.
        for path in files:
            evict(path)


def measure(
    module: Any, workload: Workload, folder: Path, seconds: float, settings: dict[str, Any]
) -> dict[str, float]:
    load = getattr(module, workload.kind)
    use = consumer.read_whole if workload.is_read_whole else consumer.touch
    group = min(settings.get("workers") or settings.get("threads") or 1, 4)
    cpu, began = cpu_seconds(), time.perf_counter()
    meter = Meter(load(workload, folder, **settings), use, group)
    use(next(meter.batches))
    delay = time.perf_counter() - began
    if workload.is_cold:
        # A second epoch would be cached, and much of the first may be read for its first batch.
        count, spent = 1, delay
        if getattr(module, "REHEARSES", False):
            prepare_page_cache(workload, folder)
            cpu, count, spent = cpu_seconds(), 0, 0
        steps = workload.samples // workload.batch_size
        more, longer = meter.drain(LONGEST_COLD_TURNS * seconds, steps - count)
        count, spent = count + more, spent + longer
    else:
        meter.read_memory()
        meter.drain(WARM_UP_SECONDS)
        cpu = cpu_seconds()
        count, spent = meter.drain(seconds)
    cpu = cpu_seconds() - cpu
    meter.read_memory()
    consumer.check(next(meter.batches), workload)
    time.sleep(TIME_TO_FILL_QUEUES)
    meter.read_memory()
    return {
        "samples_per_s": count * workload.batch_size / spent,
        "cpu_us": 1e6 * cpu / (count * workload.batch_size),
        "pss_mib": meter.peak_mib,
        "unfiled_mib": meter.peak_unfiled_mib,
        "delay_ms": 1e3 * delay,
    }


def main() -> None:
    request = json.loads(sys.argv[1])
    workload, folder = Workload(**request["workload"]), Path(request["folder"])
    module = importlib.import_module(request["module"])
    # Imports aren't timed, and those that only images need would swell the others' memory.
    for name in getattr(module, "IMPORTS_FOR_IMAGES", []) if workload.kind == "images" else []:
        importlib.import_module(name)
    if request["settings"] is None:
        module.convert(workload, folder.with_name(ORIGINAL), folder)
        figures = {}
    else:
        if hasattr(module, "prepare"):
            module.prepare(workload, folder, **request["settings"])
        prepare_page_cache(workload, folder)
        figures = measure(module, workload, folder, request["seconds"], request["settings"])
    # Some peers hang or crash at exit, so the driver ends the process group.
    print(json.dumps(figures), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
