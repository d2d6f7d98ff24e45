"""Races loaders at whole recipes. Each turn is a process of its own."""

import importlib
import json
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import media_data
import numpy as np
from contenders import each
from driver import last_line, run_in_group
from harness import argument_parser, ratios, scratch_folder, spread, take_turns
from processes import CORES
from recipe_data import BATCH, SHAPES, write
from turn import WARM_UP_SECONDS, Meter

BUSY = [CORES, CORES + 1]
VISION = {
    "ringfeed": ("current", [{}]),
    "torchvision": ("current", each(pillow=[False, True], workers=BUSY)),
    "albumentations": ("current", each(workers=BUSY)),
    "DALI": ("dali", each(threads=[CORES, 2 * CORES])),
}
FEATURES = "media", each(by_hand=[False, True], workers=BUSY)
MEDIA = {
    "speech": {
        "ringfeed": ("media", [{}]),
        **dict.fromkeys(["soundfile", "torchcodec", "Lhotse", "SPDL"], FEATURES),
    },
    "clips": {
        "ringfeed": ("media", [{}]),
        "torchcodec": (
            "media",
            each(seek_mode=["exact", "approximate"], crops=[False, True], workers=BUSY),
        ),
        "SPDL": ("media", each(by_time=[False, True], workers=BUSY)),
    },
}


def touch(batch: list[Any]) -> None:
    for part in batch:
        np.asarray(part).ravel("K")[::1024].tobytes()


def check(recipe: str, batch: list[Any]) -> None:
    for part, shape in zip(map(np.asarray, batch), SHAPES[recipe], strict=True):
        if any(wanted not in (None, it) for it, wanted in zip(part.shape, shape, strict=True)):
            sys.exit(f"a batch has the shape {part.shape}, and not {shape}")
    images = np.asarray(batch[0])
    dtype, least, most = {"clips": ("uint8", 20, 128), "speech": ("float32", 0.1, 1)}.get(
        recipe, ("float32", 0.3, 2)
    )
    if images.dtype != dtype or not least < images.std() < most:
        sys.exit(f"the values aren't {dtype} with a deviation from {least} to {most}")


def measure(name: str, recipe: str, folder: str, seconds: float, settings: dict[str, Any]) -> None:
    load = getattr(importlib.import_module(f"recipes_{name.lower()}"), recipe)
    meter = Meter(load(Path(folder), **settings), touch, settings.get("workers", 1))
    check(recipe, next(meter.batches))
    meter.drain(WARM_UP_SECONDS)
    count, spent = meter.drain(seconds)
    print(count * BATCH[recipe] / spent, flush=True)
    os._exit(0)


def run(args: Any, recipe: str, name: str, settings: dict[str, Any]) -> float:
    request = json.dumps([name, recipe, str(args.folder), args.seconds, settings])
    python = args.peers / MEDIA.get(recipe, VISION)[name][0] / "bin/python"
    status, output, errors = run_in_group([python, "-Wignore", __file__, "--turn", request])
    if status:
        sys.exit(f"{name} failed at {recipe}: {last_line(errors)}")
    print(recipe, name, settings, last_line(output), file=sys.stderr)
    return float(last_line(output))


def race(args: Any, recipe: str) -> None:
    chosen = {}
    for name, (_, tries) in MEDIA.get(recipe, VISION).items():
        if not args.only or name in args.only:
            chosen[name] = max(tries, key=partial(run, args, recipe, name))
    rates = take_turns(args.rounds, *(partial(run, args, recipe, *it) for it in chosen.items()))
    for (name, settings), own in zip(chosen.items(), rates, strict=True):
        ratio = spread(ratios(rates[0], own), ".2f")
        print(f"| {recipe} | {name} | {spread(own)} | {ratio} | {settings} |", flush=True)


def main() -> None:
    parser = argument_parser(__doc__, rounds=3, seconds=3)
    parser.add_argument("--peers", type=Path, required=True, help="holds the environments")
    parser.add_argument("--workloads", nargs="+", choices=BATCH, default=list(BATCH))
    parser.add_argument("--only", nargs="+", help="the loaders to run")
    args = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    print("| Recipe | Loader | Samples/s | ringfeed's ratio | Settings |\n|-|-|-|-|-|")
    with scratch_folder(args.folder) as args.folder:
        if set(args.workloads) - MEDIA.keys():
            write(args.folder, args.photos)
        if "speech" in args.workloads:
            media_data.write_speech(args.folder / "speech")
        if "clips" in args.workloads:
            media_data.write_clips(args.folder / "clips", args.photos)
        for recipe in args.workloads:
            race(args, recipe)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--turn"]:
        measure(*json.loads(sys.argv[2]))
    main()
