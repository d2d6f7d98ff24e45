"""What the benchmarks share: their arguments, a folder to work in, and taking turns."""

import argparse
import contextlib
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any


def argument_parser(description: str, rounds: int, seconds: float) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="where to keep the files while it runs")
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs")
    parser.add_argument("--rounds", type=int, default=rounds)
    parser.add_argument("--seconds", type=float, default=seconds, help="of each turn")
    return parser


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """It holds the cache too."""
    with tempfile.TemporaryDirectory(prefix="bench-", dir=parent.resolve()) as folder:
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
        yield Path(folder)


def take_turns(rounds: int, *sides: Callable[[], Any]) -> list[list[Any]]:
    """Each side's results. Every other round runs backwards, so that a drift favours nobody."""
    results = {side: [] for side in sides}
    for number in range(rounds):
        for side in sides[:: -1 if number % 2 else 1]:
            results[side].append(side())
    return list(results.values())


def spread(values: Sequence[float], style: str = ",.0f") -> str:
    return f"{statistics.median(values):{style}} ({min(values):{style}}–{max(values):{style}})"


def medians(*sides: Sequence[float]) -> str:
    return " | ".join(f"{statistics.median(it):,.0f}" for it in sides)


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    return [a / b for a, b in zip(ours, theirs, strict=True)]
