"""Workers follow their rank's GPU, on a machine whose GPUs are files in a mount namespace."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

CPUS = sorted(os.sched_getaffinity(0))
HALVES = CPUS[: len(CPUS) // 2], CPUS[len(CPUS) // 2 :]

MOUNT = """
mount --bind "$0/driver" /proc/driver && mount --bind "$0/pci" /sys/bus/pci/devices &&
for name in null urandom zero; do mount --bind /dev/$name "$0/dev/$name" || exit; done &&
mount --rbind "$0/dev" /dev && exec "$@"
"""
TRAINER = """
import json, os, sys, ringfeed
options = json.loads(sys.argv[2])
if options.pop("in_python", False):
    options["transform"] = lambda sample: sample
with ringfeed.Loader(sys.argv[1], workers=1, rank=0, world_size=1, **options) as loader:
    next(iter(loader))
    mount = os.readlink("/proc/self/ns/mnt")
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            if (
                os.readlink(f"/proc/{pid}/ns/mnt") == mount
                and open(f"/proc/{pid}/comm").read() == "ringfeed-worker\\n"
            ):
                print(json.dumps([sorted(os.sched_getaffinity(it)) for it in (int(pid), 0)]))
        except OSError:
            pass
"""


def cpu_list(cpus):
    is_range = cpus == list(range(cpus[0], cpus[-1] + 1))
    return f"{cpus[0]}-{cpus[-1]}" if is_range else ",".join(map(str, cpus))


def make_gpus(root, nodes, denied):
    (root / "dev").mkdir()
    for name in ("null", "urandom", "zero"):
        (root / "dev" / name).touch()
    for number, node in enumerate(nodes):
        address, minor = f"0000:{0x3B + 32 * number:02x}:00.0", 7 - number
        for folder in ("driver/nvidia/gpus", "pci"):
            (root / folder / address).mkdir(parents=True)
        (root / "driver/nvidia/gpus" / address / "information").write_text(
            f"Model: \t\t H100\nGPU UUID: \t GPU-{number}abc-9\nDevice Minor: \t {minor}\n"
        )
        (root / "pci" / address / "local_cpulist").write_text(cpu_list(HALVES[node]) + "\n")
        if number not in denied:
            (root / "dev" / f"nvidia{minor}").touch()


@pytest.mark.skipif(len(CPUS) < 2, reason="it needs two CPUs")
@pytest.mark.parametrize(
    ("nodes", "denied", "variables", "options", "expected"),
    [
        ([0, 1], [], {"LOCAL_RANK": "0"}, {}, HALVES[0]),
        ([0, 1], [], {}, {}, HALVES[1]),
        ([0, 1], [], {}, {"in_python": True}, HALVES[1]),
        ([0, 0, 1, 1], [], {"CUDA_VISIBLE_DEVICES": "3,0"}, {}, HALVES[0]),
        ([0, 0, 1, 1], [], {"CUDA_VISIBLE_DEVICES": "GPU-1abc,GPU-2abc-9"}, {}, HALVES[1]),
        ([0, 0, 1], [1], {}, {}, HALVES[1]),
        ([0, 0, 1, 1], [], {}, {}, CPUS),  # both ranks' GPUs are on one node
        ([0, 1], [], {"CUDA_VISIBLE_DEVICES": "1", "LOCAL_RANK": "0"}, {}, CPUS),
        ([0, 1], [], {"LOCAL_WORLD_SIZE": "1", "LOCAL_RANK": "0"}, {}, CPUS),
        ([0, 1], [], {}, {"numa": False}, CPUS),
    ],
)
def test_workers_follow_the_gpu(tmp_path, nodes, denied, variables, options, expected):
    make_gpus(tmp_path, nodes, denied)
    np.save(tmp_path / "a.npy", np.arange(8))
    prefix = ["unshare", "--mount", "--propagation", "private", "sh", "-c", MOUNT, tmp_path]
    if subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode:
        pytest.skip("it needs a mount namespace")
    environment = {name: it for name, it in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    printed = subprocess.check_output(
        [*prefix, sys.executable, "-c", TRAINER, tmp_path / "a.npy", json.dumps(options)],
        env=environment | {"LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "1"} | variables,
    )
    assert json.loads(printed) == [expected, CPUS]
