"""Has the whole image pipeline take turns with libjpeg-turbo decoding crops and nothing more."""

import json
import subprocess
from pathlib import Path

from harness import argument_parser, medians, ratios, scratch_folder, spread, take_turns
from python_against_c import from_c
from workloads import NATIVE, write_files

WORKLOAD = NATIVE["images"]


def crops_decoded(program: Path, photos: list[Path], seconds: float) -> float:
    return json.loads(subprocess.check_output([program, str(seconds), *photos]))["samples_per_s"]


def main() -> None:
    parser = argument_parser(__doc__, rounds=5, seconds=3)
    parser.add_argument("program", type=Path, help="crop-decode")
    args = parser.parse_args()
    options = {"batch_size": WORKLOAD.batch_size, "shuffle": "true", **WORKLOAD.options}
    with scratch_folder(args.folder) as folder:
        write_files(WORKLOAD, folder, args.photos)
        sources = WORKLOAD.sources(folder)
        photos = sorted(Path(sources[0], "0").iterdir())
        from_c(sources, options, 0.5)  # makes the index, and fills the page cache
        ours, theirs = take_turns(
            args.rounds,
            lambda: from_c(sources, options, args.seconds),
            lambda: crops_decoded(args.program, photos, args.seconds),
        )
    print("| ringfeed: images/s | libjpeg-turbo's crops | Ratio |\n|-|-|-|")
    print(f"| {medians(ours, theirs)} | {spread(ratios(ours, theirs), '.2f')} |")


if __name__ == "__main__":
    main()
