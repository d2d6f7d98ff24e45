"""The lists of commands, flags and options, for each file that has them."""

import re
import textwrap

import roff
from usage import Flag, Usage

# What the completion offers for a placeholder.
PATH_VALUES = {"FILE": "FILE", "PATH": "FILE", "DIR": "DIR"}


def _table(*rows: list[str]) -> str:
    # Markdown would make a name such as __seed__ bold.
    heads, *lines = [re.sub(r"__\w+__", r"`\g<0>`", f"| {' | '.join(cells)} |") for cells in rows]
    return "\n".join(["", heads, "|-" * len(rows[0]) + "|", *lines, ""])


def _markdown_values(flag: Flag) -> str:
    return ", ".join(f"`{choice}`" for choice in flag.choices) or flag.value or "on, off"


def for_markdown(usage: Usage) -> dict[str, str]:
    lists = {
        heading: _table(
            ["Option", "Value", "Default", "Meaning"],
            *(
                [
                    f"`{option.keyword}`",
                    _markdown_values(option),
                    option.default or ("none" if option.value else "off"),
                    option.sentence,
                ]
                for option in options
            ),
        )
        for heading, options in usage.groups.items()
    }
    lists["commands"] = _table(
        ["Command", "Takes options", "Does"],
        *(
            [f"`{it.name} {it.operands}`", "Yes" if it.takes_options else "No", it.summary]
            for it in usage.commands
        ),
    )
    owners = {flag: ["all"] for flag in usage.common_flags}
    for command in usage.commands:
        for flag in usage.own_flags(command):
            owners.setdefault(flag, []).append(f"`{command.name}`")
    lists["flags"] = _table(
        ["Commands", "Flag", "Meaning"],
        *(
            [
                ", ".join(names),
                "`" + "`, `".join(flag.spellings) + (f" {flag.value}`" if flag.value else "`"),
                flag.sentence + (f" (default: {flag.default})" if flag.default else ""),
            ]
            for flag, names in owners.items()
        ),
    )
    return lists


def _man_entry(flag: Flag) -> str:
    tag = ", ".join(map(roff.bold, flag.spellings))
    if flag.value:
        tag += " " + (r"|\:".join(map(roff.bold, flag.choices)) or roff.italic(flag.value))
    default = f" Default: {flag.default}." if flag.default else ""
    return f".TP\n{tag}\n{roff.prose(f'{flag.sentence}.{default}')}"


def for_man(usage: Usage) -> dict[str, str]:
    synopsis, commands, options = [], [], []
    for command in usage.commands:
        operands = " ".join(
            roff.bold(word) if word.startswith("-") else roff.italic(word)
            for word in command.operands.split()
        )
        extras = r"[\fIFLAGS\fP]" + (r" [\fIOPTIONS\fP]" if command.takes_options else "")
        synopsis.append(f"{roff.bold(f'ringfeed {command.name}')} {operands} {extras}")
        commands += [f".SS {command.name}", roff.prose(f"{command.summary}.")]
        commands += map(_man_entry, usage.own_flags(command))
    for heading, group in usage.groups.items():
        options += [f".SS {heading}", *map(_man_entry, group)]
    return {
        "synopsis": "\n".join(synopsis),
        "formats": ",\n".join(map(roff.bold, usage.formats)) + ".",
        "common flags": "\n".join(map(_man_entry, usage.common_flags)),
        "commands": "\n".join(commands),
        "options": "\n".join(options),
    }


def _words(words: list[str]) -> str:
    """As one shell string, which may run over several lines."""
    lines = textwrap.wrap(" ".join(words), 72, break_on_hyphens=False)
    return "'" + "\n\t\t\t".join(lines) + "'"


def _value_cases(owner: str, flags: list[Flag], kinds: dict[str, str]) -> list[str]:
    return [
        "\t"
        + " | ".join(f"{owner}:{spelling}" for spelling in flag.spellings)
        + f") echo {_words(flag.choices or [kinds.get(flag.value, 'ANY')])} ;;"
        for flag in flags
        if flag.value
    ]


def for_completion(usage: Usage) -> dict[str, str]:
    flags, values = [], []
    for command in usage.commands:
        names = _words([flag.name for flag in command.flags])
        more = ' "$options"' if command.takes_options else ""
        flags.append(f"\t{command.name}) echo {names}{more} ;;")
        values += _value_cases(command.name, command.flags, PATH_VALUES)
    values.append(f"\t*:--format) echo {_words(usage.formats)} ;;")
    rest = [option for option in usage.options if option.name != "--format"]
    return {
        "commands": f"\techo {_words([command.name for command in usage.commands])}",
        "options": f"\tlocal options={_words([option.name for option in usage.options])}",
        "flags": "\n".join(flags),
        "values": "\n".join(values + _value_cases("*", rest, PATH_VALUES)),
    }
