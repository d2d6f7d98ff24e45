"""The manual's pages, and the examples in them.

A fenced block is run if it is `sh`, `c` or `python`, or has no language and isn't a diagram. `text`
is output. A comment on the line above a block changes that:

    <!-- not run: REASON -->
    <!-- run with `THIS` for `THAT`: REASON -->
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
BUILD = CHECKOUT / os.environ.get("BUILD", "build")
DOCS = sorted(CHECKOUT.glob("docs/**/*.md"))
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CONTRIBUTING.md", *DOCS]
MAN_PAGES = sorted(CHECKOUT.glob("man/*.[0-9]"))

FENCE = re.compile(
    r"^(?:<!-- (?P<note>[^\n]*) -->\n)? *```(?P<language>\w*)\n(?P<code>.*?)^ *```$", re.M | re.S
)
BOX_DRAWING = re.compile("[\u2500-\u257f]")


def name_of(page):
    return str(page.relative_to(CHECKOUT)).removeprefix("docs/")


@dataclass
class Example:
    page: Path
    line: int
    language: str
    code: str
    is_excused: bool = False

    def __str__(self):
        return f"{name_of(self.page)}:{self.line}"


def examples_in(page):
    text = page.read_text()
    if page in MAN_PAGES:
        for match in re.finditer(r"^\.EX\n(.*?)^\.EE", text, re.M | re.S):
            code = match[1].replace(r"\-", "-").replace(r"\(aq", "'").replace(r"\e", "\\")
            yield Example(page, text.count("\n", 0, match.start(1)) + 1, "sh", code)
        return
    for match in FENCE.finditer(text):
        code, note = match["code"], match["note"] or ""
        if change := re.fullmatch(r"run with `(.+)` for `(.+)`: .+", note):
            code = code.replace(change[2], change[1])
        language = match["language"] or ("text" if BOX_DRAWING.search(code) else "sh")
        line = text.count("\n", 0, match.start("code")) + 1
        yield Example(page, line, language, code, bool(re.fullmatch("not run: .+", note)))


def prose_of(page):
    return FENCE.sub("", page.read_text())
