"""The subcommands, their flags and the options, as --help gives them, less its choice of words."""

import re

from built import command
from facts_c import header_facts
from ringfeed import _core

_SYNTAX = re.compile(r"(?:(-\w), )?--([\w-]+)(?: (\w+(?:\|\w+)+|[A-Z]+))?")


def _flags(subcommand):
    """Each one's traits, and its help."""
    flags = {}
    for entry in re.split(r"^  (?=-)", command(subcommand, "--help").stdout, flags=re.M)[1:]:
        letter, name, value = _SYNTAX.match(entry).groups()
        if value and "|" in value:
            traits = [f"choice {number} is {it}" for number, it in enumerate(value.split("|"))]
        else:
            traits = ["takes a value" if value else "takes nothing"]
        flags[name] = traits + ([f"also {letter}"] if letter else []), " ".join(entry.split())
    return flags


def _default(name, words, headers):
    """A text option has none, so there the words are only prose."""
    is_text = "const char *" in headers.get(f"member rf_options.{name}", "")
    return [] if is_text else [f"default {it}" for it in re.findall(r"\(default: (\S+)\)", words)]


def command_facts():
    spellings = {it.replace("_", "-"): it for it in sorted(_core.option_names())}
    facts, options, headers = {}, {}, header_facts()
    for subcommand in re.findall(r"^  (\w+) ", command("--help").stdout, re.M):
        flags = _flags(subcommand)
        takes_options = spellings.keys() <= flags.keys()
        facts[f"command {subcommand}"] = ["takes the options"] if takes_options else []
        for flag, (traits, words) in flags.items():
            if takes_options and (name := spellings.get(flag)):
                options[f"option {name}"] = traits + _default(name, words, headers)
            else:
                facts[f"flag {subcommand} --{flag}"] = traits
    return facts | options
