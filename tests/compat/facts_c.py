"""What the public headers declare, as clang sees it, and what the shared library exports."""

import collections
import json
import re
from pathlib import Path

from built import BUILD, INCLUDE, run

TARGETS = ("x86_64-linux-gnu", "aarch64-linux-gnu")

_STANDARD = "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n"
_CHANGING_MACROS = ("RF_VERSION", "RF_PLUGIN_VERSION")


class _Headers:
    """Nothing is run and no C library is read, so any machine can answer for any target."""

    def __init__(self, folder: Path, target: str):
        self._clang = ["clang", f"--target={target}", "-std=c11", "-ffreestanding", "-nostdlibinc"]
        self._source = "".join(f'#include "{it}"\n' for it in sorted(folder.glob("*.h")))

    def _output(self, source, *flags):
        return run(*self._clang, *flags, "-xc", "-", input=source).stdout

    def _tree(self, source):
        tree = json.loads(self._output(source, "-fsyntax-only", "-Xclang", "-ast-dump=json"))
        return [it for it in tree["inner"] if not it.get("isImplicit")]

    def declarations(self):
        return self._tree(_STANDARD + self._source)[len(self._tree(_STANDARD)) :]

    def macros(self):
        standard, found = (
            dict(re.findall(r"#define (\S+) ?(.*)", self._output(it, "-E", "-dM")))
            for it in (_STANDARD, self._source)
        )
        return {name: text for name, text in found.items() if name not in standard}

    def evaluate(self, expressions):
        array = f"const long long values[] = {{ {', '.join(expressions)} }};"
        code = self._output(self._source + array, "-S", "-emit-llvm", "-o-")
        values = re.findall(r"i64 (-?\d+)", re.search(r"^@values = .*", code, re.M)[0])
        return dict(zip(expressions, map(int, values), strict=True))


def _type(declaration):
    """Versions of clang differ in how they spell bool."""
    return declaration["type"]["qualType"].replace("_Bool", "bool")


def _children(declaration, kind):
    return [it for it in declaration.get("inner", ()) if it["kind"] == kind]


def _describe(declaration):
    """Yields names and traits. A C expression in braces stands for its value."""
    kind, name = declaration["kind"], declaration.get("name")
    if kind == "RecordDecl":
        record = f"{declaration['tagUsed']} {name}"
        yield record, []
        for field in _children(declaration, "FieldDecl"):
            if not (member := field["name"]).startswith("reserved"):
                offset = f"at {{offsetof({record}, {member})}}"
                yield f"member {name}.{member}", [_type(field), offset]
    elif kind == "EnumDecl":
        if name:
            yield f"enum {name}", [f"{{sizeof(enum {name})}} bytes"]
        for value in _children(declaration, "EnumConstantDecl"):
            yield f"constant {value['name']}", [f"in enum {name}", f"is {{{value['name']}}}"]
    elif "type" in declaration:
        word = {"FunctionDecl": "function", "TypedefDecl": "typedef", "VarDecl": "variable"}[kind]
        yield f"{word} {name}", [_type(declaration)]


def header_facts(folder: Path = INCLUDE, target: str = TARGETS[0]):
    headers, braces = _Headers(folder, target), re.compile(r"\{(.*?)\}")
    described = dict(pair for it in headers.declarations() for pair in _describe(it))
    values = headers.evaluate(
        [it for each in described.values() for it in braces.findall(str(each))]
    )
    facts = {
        name: [braces.sub(lambda found: str(values[found[1]]), it) for it in traits]
        for name, traits in described.items()
    }
    macros = headers.macros()
    for name, text in sorted(macros.items()):
        facts[f"macro {name}"] = [text] if text and name not in _CHANGING_MACROS else []
    members = sum(bool(re.match(r"member rf_plugin[._]", it)) for it in facts)
    facts[f"plugin version {macros['RF_PLUGIN_VERSION']}"] = [f"{members} members"]
    return facts


def options_padding(folder: Path = INCLUDE) -> int:
    headers = _Headers(folder, TARGETS[0])
    (fields,) = (
        found
        for it in headers.declarations()
        if it.get("name") == "rf_options" and (found := _children(it, "FieldDecl"))
    )
    sizes = "".join(f" - sizeof(((struct rf_options *)0)->{it['name']})" for it in fields)
    return headers.evaluate(["1", expression := "sizeof(struct rf_options)" + sizes])[expression]


def library_facts(library: Path = BUILD / "libringfeed.so"):
    """A version's size is among them, so that a new symbol needs a new version."""
    soname = re.search(r"\(SONAME\).*\[(.*)\]", run("readelf", "-d", library).stdout)[1]
    listing = run("nm", "--dynamic", "--defined-only", "--with-symbol-versions", library).stdout
    symbols = sorted(re.findall(r" [^A] (\w+)(?:@+(\S+))?$", listing, re.M))
    facts = {"soname": [soname]}
    for version, count in collections.Counter(version for _, version in symbols).items():
        facts[f"version {version}"] = [f"{count} symbols"]
    for name, version in symbols:
        facts.setdefault(f"symbol {name}", []).append(version)
    return facts
