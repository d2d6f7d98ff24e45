"""Races loaders over one epoch from SeaweedFS, with a delay and a cache of a tenth of the data."""

import contextlib
import dataclasses
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

from harness import argument_parser, ratios, scratch_folder, spread, take_turns
from object_store import ENVIRONMENT, Proxy, SeaweedFS, make_tls

DELAY = 0.05
MIB = 1 << 20
TURN = Path(__file__).with_name("remote_turn.py")

Figures = dict[str, float]


@dataclasses.dataclass
class Entry:
    name: str
    layout: str
    shard_mib: int
    settings: dict[str, Any]

    @property
    def prefix(self) -> str:
        return f"{self.layout}-{self.shard_mib}"

    def __str__(self) -> str:
        settings = (f"{name}={value}" for name, value in self.settings.items())
        return " ".join([f"{self.layout} of {self.shard_mib} MiB", *settings])


def entries() -> list[Entry]:
    """Mosaic mixes best with small shards and large blocks, and is fastest with neither."""
    found = [Entry("ringfeed", "mds", 8, {})]
    for mib, workers, block, nodes in [
        (8, 2, 128, 1),
        (8, 3, 64, 1),
        (1, 4, 256, 1),
        (1, 4, 8, 64),
    ]:
        shuffling = {"shuffle_block_size": block, "num_canonical_nodes": nodes, "predownload": 64}
        found.append(Entry("Mosaic", "mds", mib, {"workers": workers, **shuffling}))
    for mib, workers, ahead in [(4, 2, 8), (4, 3, 4), (8, 2, 4)]:
        found.append(
            Entry("LitData", "litdata", mib, {"workers": workers, "max_pre_download": ahead})
        )
    for name in ("WebDataset", "s3torchconnector"):
        found += [Entry(name, "tar", 32, {"workers": it}) for it in (2, 4)]
    return found


def call(arguments: list[Any], patience: float | None = None) -> Figures | None:
    """None if it fails or hangs."""
    command = [sys.executable, "-Wignore", TURN, json.dumps(arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as turn:
        try:
            said = turn.communicate(timeout=patience)[0]
            return None if turn.returncode else dict(json.loads(said.splitlines()[-1]))
        except subprocess.TimeoutExpired:
            return None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(turn.pid, signal.SIGKILL)


@dataclasses.dataclass
class Race:
    folder: Path
    proxies: list[Proxy]
    samples: int
    patience: float
    copies: dict[str, list[int]] = dataclasses.field(default_factory=dict)  # files' sizes

    def upload(self, store: SeaweedFS, entry: Entry, photos: Path) -> None:
        (copy := self.folder / "copy").mkdir()
        details = [entry.layout, entry.shard_mib * MIB, str(copy), str(photos), self.samples]
        if call(["write", details, None]) is None:
            sys.exit(f"{entry} cannot be written")
        for path in copy.iterdir():
            store.put(f"{entry.prefix}/{path.name}", path.read_bytes(), "public")
        self.copies[entry.prefix] = [it.stat().st_size for it in copy.iterdir()]
        shutil.rmtree(copy)

    def run(self, entry: Entry, decodes: bool) -> Figures:
        sizes, cache = self.copies[entry.prefix], self.folder / "turn"
        turn = {"prefix": entry.prefix, "shards": len(sizes), "decodes": decodes}
        turn |= {"cache_dir": str(cache), "cache_size": sum(sizes) // 10}
        for proxy in self.proxies:
            proxy.requests.clear()
        figures = call([f"with_{entry.name.lower()}", turn, entry.settings], self.patience)
        shutil.rmtree(cache, ignore_errors=True)
        if not figures or figures["samples"] != self.samples:
            figures = {"rate": 0}
        else:
            figures["rate"] = self.samples / figures["seconds"]
            figures["fetched"] = sum(it.bytes_sent() for it in self.proxies) / sum(sizes)
        print(entry.name, entry, {k: round(it, 2) for k, it in figures.items()}, file=sys.stderr)
        return figures


def choose(race: Race, decodes: bool, candidates: list[Entry]) -> list[Entry]:
    """Each loader's fastest settings, and those with which Mosaic mixes best."""
    trials = [(it, race.run(it, decodes)) for it in candidates]
    chosen: list[Entry] = []
    for name, figure in [*((it.name, "rate") for it in candidates), ("Mosaic", "classes")]:
        own = [it for it in trials if it[0].name == name and it[1]["rate"]]
        if own and (best := max(own, key=lambda it: it[1][figure])[0]) not in chosen:
            chosen.append(best)
    if failed := {it.name for it in candidates} - {it.name for it in chosen}:
        sys.exit(f"{', '.join(failed)} finished no epoch")
    return chosen


def report(chosen: list[Entry], results: list[list[Figures]]) -> None:
    print("| | Samples/s | ringfeed's ratio | Fetched | Classes in 1 batch, 8 | Settings |")
    print("|-|-|-|-|-|-|")
    for entry, turns in zip(chosen, results, strict=True):
        pairs = [it for it in zip(results[0], turns, strict=True) if it[1]["rate"]]
        ours, theirs = ([it[side]["rate"] for it in pairs] for side in (0, 1))
        if not pairs:
            print(f"| {entry.name} | It failed or hung | | | | {entry} |")
            continue
        fetched, one, eight = (
            statistics.median(it[1][name] for it in pairs)
            for name in ("fetched", "classes", "classes_in_eight")
        )
        cells = [entry.name, spread(theirs), spread(ratios(ours, theirs), ".2f"), f"{fetched:.2f}"]
        print("|", " | ".join([*cells, f"{one:.1f}, {eight:.0f}", str(entry)]), "|", flush=True)


def main() -> None:
    parser = argument_parser(__doc__, rounds=3, seconds=90)
    parser.add_argument("--samples", type=int, default=8192)
    args = parser.parse_args()
    with scratch_folder(args.folder) as folder, contextlib.ExitStack() as stack:
        (folder / "weed").mkdir()
        store = stack.enter_context(contextlib.closing(SeaweedFS(folder / "weed")))
        tls, certificate = make_tls(folder)
        proxies = [stack.enter_context(Proxy(store.port, None, DELAY, it)) for it in (tls, None)]
        os.environ |= ENVIRONMENT | {"PLAIN_ENDPOINT_URL": proxies[1].url}
        os.environ |= dict.fromkeys(["AWS_ENDPOINT_URL", "S3_ENDPOINT_URL"], proxies[0].url)
        os.environ |= dict.fromkeys(
            ["AWS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"], str(certificate)
        )
        race = Race(folder, proxies, args.samples, args.seconds)
        for entry in {it.prefix: it for it in entries()}.values():
            race.upload(store, entry, args.photos)
        for decodes, title in [(True, "Decoded and augmented"), (False, "Bytes alone")]:
            chosen = choose(race, decodes, entries())
            print(f"\n{title}\n")
            report(
                chosen, take_turns(args.rounds, *(partial(race.run, it, decodes) for it in chosen))
            )


if __name__ == "__main__":
    main()
