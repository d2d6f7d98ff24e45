"""Has ringfeed and other loaders take turns on the same cores and files, and compares them."""

import argparse
import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import results
from contenders import ORIGINAL, OWN, RINGFEED, Contender, contenders_for
from harness import argument_parser, scratch_folder
from workloads import WORKLOADS, Workload, write_files

LONGEST_TURN = 600


@dataclasses.dataclass
class Contest:
    args: argparse.Namespace
    workload: Workload
    folder: Path

    def run(self, contender: Contender, settings: dict[str, Any] | None, seconds: float) -> Any:
        """With no settings, it converts the data. Returns None after noting a failure."""
        environment = self.args.peers / contender.environment
        if contender.environment != OWN and not (environment / "installed").exists():
            log = environment.with_suffix(".log")
            cause = last_line(log.read_text()) if log.exists() else "it wasn't tried"
            contender.failures[:] = [f"its environment didn't install: {cause}"]
            return None
        folder = self.folder / (contender.module if contender.converts else ORIGINAL)
        folder.mkdir(exist_ok=True)
        request = {"module": contender.module, "workload": dataclasses.asdict(self.workload)}
        request |= {"folder": str(folder), "seconds": seconds, "settings": settings}
        python = sys.executable if contender.environment == OWN else environment / "bin/python"
        status, output, errors = run_in_group(
            [python, Path(__file__).with_name("turn.py"), json.dumps(request)]
        )
        if status == 0:
            return json.loads(output.splitlines()[-1])
        last_words = last_line(errors) or f"exit status {status}"
        contender.failures.append(f"{results.describe(settings or {})}: {last_words}")
        return None

    def take_turn(self, contender: Contender, settings: dict[str, Any], stage: str) -> Any:
        figures = self.run(contender, settings, self.args.seconds)
        outcome = f"{figures['samples_per_s']:,.0f}" if figures else "failed"
        print(
            f"{stage}: {contender.name}, {results.describe(settings)}: {outcome}", file=sys.stderr
        )
        return figures

    def choose_settings(self, contender: Contender) -> None:
        """Everyone has a tryout, which also makes indexes and bytecode."""
        if contender.converts and self.run(contender, None, 0) is None:
            return
        os.sync()
        best = 0.0
        for settings in contender.tries:
            figures = self.take_turn(contender, settings, "tryout")
            if figures and figures["samples_per_s"] > best:
                best, contender.chosen = figures["samples_per_s"], settings

    def hold(self, contenders: list[Contender]) -> None:
        for contender in contenders:
            self.choose_settings(contender)
        for number in range(1, self.args.rounds + 1):
            for contender in contenders[:: 1 if number % 2 else -1]:
                if contender.chosen is None:
                    continue
                if figures := self.take_turn(contender, contender.chosen, f"round {number}"):
                    contender.rounds.append(figures)
                else:
                    contender.chosen = None


def last_line(text: str) -> str:
    lines = [it for it in text.splitlines() if it.strip() and not it.startswith("make")]
    return lines[-1] if lines else ""


def run_in_group(command: list[Any]) -> tuple[int, str, str]:
    """Nothing that it started outlives it, to take CPU from the next."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        child = subprocess.Popen(command, stdout=output, stderr=errors, start_new_session=True)
        try:
            status = child.wait(LONGEST_TURN)
        except subprocess.TimeoutExpired:
            return 1, "", f"no result in {LONGEST_TURN} s"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        output.seek(0)
        errors.seek(0)
        return status, output.read(), errors.read()


def photos_for(workload: Workload, folder: Path, args: argparse.Namespace) -> Path | None:
    if not workload.style:
        return args.photos
    command = [args.peers / "current/bin/python", Path(__file__).with_name("restyle.py")]
    subprocess.run([*command, workload.style, args.photos, folder / "photos"], check=True)
    return folder / "photos"


def write_table(workload: Workload, folder: Path, args: argparse.Namespace) -> None:
    command = [args.peers / "tables/bin/python", Path(__file__).with_name("write_tables.py")]
    subprocess.run([*command, workload.layout, str(workload.samples), folder], check=True)


def parse_arguments() -> argparse.Namespace:
    parser = argument_parser(__doc__, rounds=5, seconds=2)
    parser.add_argument("--peers", type=Path, required=True, help="holds the environments")
    parser.add_argument("--scale", type=int, default=1, help="multiplies each dataset's size")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--only", nargs="+", default=[""], help="parts of peers' names")
    parser.add_argument("--results", type=Path, help="a folder for each round's figures, as JSON")
    args = parser.parse_args()
    if args.rounds < 1 or args.scale < 1:
        parser.error("rounds and scale must be at least 1")
    for name in [it for it in args.workloads if WORKLOADS[it].kind == "images" and not args.photos]:
        print(f"{name}: left out, for want of a folder of JPEGs (PHOTOS=DIR)", file=sys.stderr)
        args.workloads.remove(name)
    return args


def main() -> None:
    args = parse_arguments()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ |= {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1", "DAFT_ANALYTICS_ENABLED": "0"}
    has_failed = False
    for name in args.workloads:
        workload = WORKLOADS[name]
        workload = dataclasses.replace(workload, samples=workload.samples * args.scale)
        contenders = [
            it
            for it in contenders_for(name)
            if it.name == RINGFEED or any(part.lower() in it.name.lower() for part in args.only)
        ]
        with scratch_folder(args.folder) as folder:
            (folder / ORIGINAL).mkdir()
            write_files(workload, folder / ORIGINAL, photos_for(workload, folder, args))
            if workload.layout:
                write_table(workload, folder / ORIGINAL, args)
            Contest(args, workload, folder).hold(contenders)
        print(results.table(name, contenders), flush=True)
        if args.results:
            results.save(args.results / f"{name}.json", contenders)
        has_failed |= contenders[0].chosen is None
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
