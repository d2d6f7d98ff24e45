"""Brings the generated parts of the manual up to date: `make manual` runs this.

usage: update.py COMMAND [CHECKOUT]
"""

import re
import sys
from pathlib import Path

import library
import lists
from usage import read_usage

# Whatever the file's kind of comment.
REGION = re.compile(r"(\bbegin generated: (\w[\w, ]*\w).*\n)(?:.*\n)*?(.*\bend generated)")


def fill(path: Path, regions: dict[str, str]) -> str:
    text = path.read_text()
    found = [match[2] for match in REGION.finditer(text)]
    if sorted(found) != sorted(regions):
        sys.exit(f"{path} must have one generated region for each of: {', '.join(regions)}")
    return REGION.sub(lambda match: f"{match[1]}{regions[match[2]]}\n{match[3]}", text)


def update(program: str, checkout: Path) -> None:
    usage = read_usage(program)
    texts = {f"man/{name}": text for name, text in library.pages(checkout, usage).items()}
    for name, regions in (
        ("docs/options.md", lists.for_markdown(usage)),
        ("man/ringfeed.1", lists.for_man(usage)),
        ("completion/ringfeed.bash", lists.for_completion(usage)),
    ):
        texts[name] = fill(checkout / name, regions)
    for name, text in texts.items():
        path = checkout / name
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
            print(f"updated {name}")


if __name__ == "__main__":
    update(sys.argv[1], Path(*sys.argv[2:]))
