"""Makes the library's man pages from the comments in its headers."""

import re
import textwrap
from pathlib import Path

import roff
from headers import Declaration, Member, read_header
from usage import Usage

# The declaration at which each page begins, and the page's name and summary.
PAGES = {
    "RF_VERSION": ("libringfeed", "load batches of training data"),
    "enum rf_dtype": ("rf_dtype_name", "the types of ringfeed's fields"),
    "RF_AUTO": ("rf_options_init", "set up a ringfeed loader's options"),
    "struct rf_batch": ("rf_batch_field", "read and release a ringfeed batch"),
    "struct rf_loader": ("rf_open", "start a ringfeed loader, or join a shared one"),
    "rf_next": ("rf_next", "wait for a ringfeed loader's next batch"),
    "rf_sample_count": ("rf_save_state", "get and set a ringfeed loader's place"),
    "struct rf_stats": ("rf_loader_stats", "see where a ringfeed loader's time goes"),
    "rf_close": ("rf_close", "end a ringfeed loader"),
    "struct rf_dataset": ("rf_dataset_open", "read a ringfeed dataset's samples in any order"),
    "RF_PLUGIN_VERSION": ("ringfeed_plugin", "transform samples in ringfeed's workers"),
}

RETURN_VALUE = """A function that returns `int` gives 0 on success, unless it says otherwise above.
On failure it gives a negative errno and writes no output, and rf_last_error() names the cause."""


def _prototype(prototype: str) -> str:
    """Broken only between parameters, which have their names in italics."""
    indent = " " * min(prototype.index("(") + 1, 32)
    unbreakable = re.sub(r"(?<!,) ", "~", prototype + ";")
    lines = textwrap.wrap(unbreakable, 70, subsequent_indent=indent, break_long_words=False)
    text = "\n".join(lines).replace("~", " ")
    return r"\fB" + re.sub(r"(?<=[ *])(\w+)(?=[,)])", r"\\fI\1\\fB", text) + r"\fR"


def _member(member: Member, meanings: dict[str, str]) -> str:
    """A comment above a function pointer is its own; above data, it heads several members."""
    is_function = "(" in member.code
    note = member.above if is_function else member.beside
    meaning = meanings.get(re.split(r"[ *]", member.code)[-1])
    # Such a comment gives only the special value.
    if meaning and (not note or note.startswith(("or ", "NULL "))):
        note = "; ".join(filter(None, [meaning, note]))

    lines = [".PP" if member.begins_group else ".br"]
    if member.above and not is_function:
        lines += [roff.prose(member.above), ".br"]
    lines.append(roff.bold(member.code))
    if note:
        lines += [".RS 4", roff.prose(note), ".RE"]
    return "\n".join(lines)


def _entry(declaration: Declaration, usage: Usage) -> list[str]:
    suffix = "()" if declaration.prototypes else ""
    lines = [".SS " + ", ".join(name + suffix for name in declaration.names)]
    if declaration.comment:
        lines.append(roff.prose(declaration.comment))
    if declaration.members:
        is_options = declaration.names == ["struct rf_options"]
        meanings = {option.keyword: option.help for option in usage.options if is_options}
        lines += [".sp"] if declaration.comment else []
        lines += [_member(member, meanings) for member in declaration.members]
    elif declaration.code == f"{declaration.names[0]};":
        lines.append("An opaque handle.")
    elif not declaration.prototypes:
        lines += [".PP"] if declaration.comment else []
        lines.append("\n.br\n".join(map(roff.bold, declaration.code.splitlines())))
    return lines


def _page(
    page: tuple[str, str], header: str, opening: str, declarations: list[Declaration], usage: Usage
) -> list[str]:
    title, summary = page
    functions = [name for it in declarations if it.prototypes for name in it.names]
    lines = [
        rf".\" Made from include/{header} by `make manual`.",
        f'.TH {title.upper()} 3 "" ringfeed "ringfeed manual"',
        ".nh\n.ad l\n.SH NAME",
        ", ".join(dict.fromkeys([title, *functions])) + r" \- " + roff.literal(summary),
        ".SH SYNOPSIS\n.nf",
        roff.bold(f"#include <{header}>"),
    ]
    if functions:
        lines += [".PP", *(_prototype(each) for it in declarations for each in it.prototypes)]
        lines += [".PP", "Build with " + roff.bold("pkg-config --cflags --libs ringfeed") + "."]
    lines += [".fi", ".SH DESCRIPTION", *([roff.prose(opening)] if opening else [])]
    lines += [line for it in declarations if it.prototypes for line in _entry(it, usage)]
    if re.search(r"^RF_API int ", "\n".join(it.code for it in declarations), re.M):
        lines += [".SH RETURN VALUE", roff.prose(RETURN_VALUE)]
    if types := [it for it in declarations if not it.prototypes]:
        lines += [".SH TYPES AND CONSTANTS", *(line for it in types for line in _entry(it, usage))]
    return lines


def _index() -> list[str]:
    lines = [".SH OTHER PAGES"]
    for title, summary in list(PAGES.values())[1:]:
        lines += [".TP 22", f".BR {title} (3)", roff.literal(summary)]
    return lines


def pages(checkout: Path, usage: Usage) -> dict[str, str]:
    """Each page's source, by its file's name."""
    parts = {}
    for header in ("ringfeed.h", "ringfeed_plugin.h"):
        opening, declarations = read_header((checkout / "include" / header).read_text())
        for declaration in declarations:
            for name in PAGES.keys() & declaration.names:
                current = []
                parts[PAGES[name]] = (header, opening, current)
                opening = ""
            current.append(declaration)

    recipe = (checkout / "docs/recipes/c.md").read_text()
    example = re.search(r"```c\n(.*?)```", recipe, re.S)[1]
    made = {}
    for page in PAGES.values():
        title, lines = page[0], _page(page, *parts[page], usage)
        if title == "libringfeed":
            lines += [".SH EXAMPLES", roff.example(example), *_index(), ".SH SEE ALSO"]
        else:
            lines += [".SH SEE ALSO", ".BR libringfeed (3),"]
        made[f"{title}.3"] = "\n".join([*lines, ".BR ringfeed (1)", ""])
    return made
