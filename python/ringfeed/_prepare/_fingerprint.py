"""A digest of what a function would do, which is the same in every process.

The user's code counts by its bytecode and all that it reaches; an installed library's by its name
and version. Pickles won't serve: they hold line numbers, paths, the order of sets and the sharing
of strings, and only the name of a function that can be imported.
"""

import argparse
import contextlib
import copyreg
import dis
import functools
import hashlib
import importlib.machinery
import importlib.util
import io
import os
import random
import sys
import threading
import types
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._batch._tensors import is_tensor, tensor_as_array
from .._dataset import Dataset
from .._reach import is_importable, with_inner
from ._native import NativeSource

_ATOMS = {type(None), type(...), type(NotImplemented), bool, float, complex, str}
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_IMMUTABLE_TYPE = 1 << 8  # the flag of those written in C, which often have no importable name

# What these hold has no bearing on a result.
_STATELESS = (
    type(threading.Lock()),
    type(threading.RLock()),
    weakref.WeakKeyDictionary,
    weakref.WeakSet,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
)

# Members of a module or class that say where it is, or that the interpreter adds as it runs.
_INCIDENTAL = {
    *("__annotate__", "__annotate_func__", "__annotations__", "__annotations_cache__"),
    *("__builtins__", "__cached__", "__doc__", "__file__", "__firstlineno__", "__loader__"),
    *("__module__", "__name__", "__package__", "__path__", "__slotnames__", "__spec__"),
    *("__warningregistry__", "_abc_impl"),
}

_LOADS_GLOBAL = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_LOADS_CELL = {"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_LOADS_ATTRIBUTE = {"LOAD_ATTR", "LOAD_METHOD"}


def _cells_of(function: types.FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            found[name] = cell.cell_contents
    return found


def _codes(code: types.CodeType) -> Iterator[list[dis.Instruction]]:
    """Its instructions, and those of each function, class and comprehension within it."""
    for inner in with_inner(code):
        yield [it for it in dis.get_instructions(inner) if it.opname != "EXTENDED_ARG"]


def _imported_names(code: types.CodeType, package: str | None) -> Iterator[str]:
    for steps in _codes(code):
        for at, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                level, members = steps[at - 2].argval, steps[at - 1].argval
                with contextlib.suppress(ImportError):
                    name = importlib.util.resolve_name("." * level + step.argval, package)
                    yield from (name, *(f"{name}.{member}" for member in members or ()))


def _find_specs(name: str) -> Iterator[importlib.machinery.ModuleSpec]:
    """Those of a module's packages and then its own, without importing any."""
    top, *rest = name.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return
    while spec:
        yield spec
        if not (rest and spec.submodule_search_locations):
            return
        # By its last part alone, since a namespace package would look for its imported parent.
        inner, folders = rest.pop(0), list(spec.submodule_search_locations)
        outer, spec = spec.name, importlib.machinery.PathFinder.find_spec(inner, folders)
        if spec:
            spec.name = f"{outer}.{inner}"


def _members(space: Mapping[str, Any]) -> dict[str, Any]:
    return {name: space[name] for name in sorted(space.keys() - _INCIDENTAL)}


class _Walker:
    def __init__(self, own_package: str) -> None:
        self.unhashed: list[str] = []
        self._own_package = own_package
        self._seen: dict[int, tuple[object, bytes]] = {}  # holding each, so that ids stay unique
        self._files: dict[str, bytes] = {}
        self._imported: set[str] = set()
        self._depth = 0
        # `from random import choice` reaches these, and each chunk seeds them.
        for generator in (random.random, np.random.random):
            owner = getattr(generator, "__self__", None)
            self._seen[id(owner)] = owner, b"generator"

    def digest(self, value: Any) -> bytes:
        if type(value) in _ATOMS:
            return ascii(value).encode()
        if type(value) is int:
            return b"%#x" % value
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        self._seen[id(value)] = value, b"cycle %d" % self._depth
        self._depth += 1
        try:
            digest = self._combine(self._parts(value))
        except Exception as error:
            self.unhashed.append(f"a {type(value).__qualname__} ({error})")
            digest = b"unknown"
        self._depth -= 1
        self._seen[id(value)] = value, digest
        return digest

    def _combine(self, parts: Any) -> bytes:
        hasher = hashlib.sha256()
        for part in parts:
            data = part if type(part) in (bytes, memoryview) else self.digest(part)
            hasher.update(b"%d%c" % (len(data), data is part))
            hasher.update(data)
        return hasher.digest()

    def _parts(self, value: Any) -> Any:
        kind = type(value)
        if kind in (bytes, bytearray, memoryview):
            return kind.__name__, bytes(value)
        if kind in (list, tuple):
            return kind.__name__, *value
        if kind in (dict, types.MappingProxyType):
            return "dict", *value, *value.values()
        if isinstance(value, set | frozenset):
            return kind, getattr(value, "__dict__", None), *sorted(map(self.digest, value))
        if kind is np.ndarray and not value.dtype.hasobject:
            flat = np.ascontiguousarray(value).reshape(-1)
            return "array", str(value.dtype), value.shape, flat.view(np.uint8).data
        if is_tensor(value):
            return kind, *tensor_as_array(value.cpu())
        return self._code_parts(value) or self._object_parts(value)

    def _code_parts(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):
            return (
                *(value.co_code, getattr(value, "co_exceptiontable", b""), value.co_consts),
                *(value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars),
                *(value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount),
                value.co_flags,
            )
        if isinstance(value, types.FunctionType):
            return self._function_parts(value)
        if isinstance(value, types.MethodType):
            return "method", value.__func__, value.__self__
        if isinstance(value, types.ModuleType):
            if self._is_library(vars(value)):
                return self._library(value.__name__)
            return "module", self._extension(value.__name__), _members(vars(value))
        if isinstance(value, type):
            module = sys.modules.get(value.__module__)
            is_named = value.__flags__ & _IMMUTABLE_TYPE or is_importable(value)
            if module and is_named and self._is_library(vars(module)):
                return value.__qualname__, *self._library(value.__module__)
            own = value.__name__, type(value), value.__bases__, _members(vars(value))
            return *own, self._extension(value.__module__)
        if isinstance(value, staticmethod | classmethod):
            return type(value), value.__func__
        if isinstance(value, property):
            return type(value), value.fget, value.fset, value.fdel
        return None

    def _object_parts(self, value: Any) -> Any:
        if isinstance(value, _STATELESS) or any(value is it for it in (sys.stdout, sys.stderr)):
            return ("stateless",)
        if isinstance(value, io.IOBase) and not isinstance(value, io.BytesIO | io.StringIO):
            if not value.readable():
                return ("stateless",)
        elif isinstance(value, weakref.ref):
            return "weak", value()
        elif isinstance(value, Dataset):
            return (
                "dataset",
                repr(NativeSource(value, {}).file_version()),
                value._options,
                value._output,
            )
        reduce: Any = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            module = getattr(value, "__module__", None) or type(value).__module__
            wrapped = getattr(value, "__wrapped__", None)
            return type(value), reduced, wrapped or self._library(module)
        # The fourth and fifth are iterators over its items.
        return *reduced[:3], *(it and list(it) for it in reduced[3:5])

    def _is_library(self, space: Mapping[str, Any]) -> bool:
        name, file = space.get("__name__") or "", space.get("__file__")
        package = name.partition(".")[0]
        if not isinstance(file, str):
            top = sys.modules.get(package) if package != name else None
            return package in sys.stdlib_module_names or bool(top and self._is_library(vars(top)))
        if package in ("__main__", self._own_package):
            return False
        is_installed = "-packages" + os.sep in file or file.startswith(_STANDARD_LIBRARY)
        return is_installed or package == "ringfeed"

    def _file(self, path: str) -> bytes:
        if path not in self._files:
            self._files[path] = hashlib.sha256(Path(path).read_bytes()).digest()
        return self._files[path]

    def _extension(self, name: str) -> bytes | None:
        """A compiled module of the user's own counts by its file."""
        space = getattr(sys.modules.get(name), "__dict__", {})
        file = space.get("__file__") or ""
        return self._file(file) if file.endswith(".so") and not self._is_library(space) else None

    def _library(self, name: str) -> tuple[Any, ...]:
        package = name.partition(".")[0]
        if package in sys.stdlib_module_names or package == "ringfeed":
            return (name,)
        version = getattr(sys.modules.get(package), "__dict__", {}).get("__version__")
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or ""
        # The source shows a package that was reinstalled with no new version.
        source = self._file(file) if file.endswith(".py") and os.path.isfile(file) else None
        return name, str(version), source, self._extension(name)

    def _function_parts(self, function: types.FunctionType) -> Any:
        code, space = function.__code__, function.__globals__
        given = function.__defaults__, function.__kwdefaults__, _members(vars(function))
        if not self._is_library(space):
            imports = list(self._imports(code, space.get("__package__")))
            return code, *given, self._reached(function) | self._loaded(function), imports
        name = code.co_name, *self._library(space["__name__"])
        home = sys.modules.get(function.__module__)
        if home and self._is_library(vars(home)) and is_importable(function):
            return function.__qualname__, *name
        # A library has made it, perhaps around the user's own function.
        return *name, code, *given, _cells_of(function)

    def _reached(self, function: types.FunctionType) -> dict[str, Any]:
        """Its globals and closure. Of a module or parsed arguments, only the members it names."""
        cells, space = _cells_of(function), function.__globals__
        reached, unused = {}, set(cells)
        for steps in _codes(function.__code__):
            for at, step in enumerate(steps):
                name = step.argval
                if step.opname in _LOADS_CELL and name in cells:
                    unused.discard(name)
                    path, value = f"cell {name}", cells[name]
                elif step.opname in _LOADS_GLOBAL and name in space:
                    path, value = name, space[name]
                elif step.opname in _LOADS_GLOBAL and name in ("globals", "eval", "exec"):
                    path, value = name, _members(space)
                else:
                    continue
                for after in map(steps.__getitem__, range(at + 1, len(steps))):
                    if after.opname not in _LOADS_ATTRIBUTE or not self._has_plainly(
                        value, after.argval
                    ):
                        break
                    path, value = f"{path}.{after.argval}", vars(value)[after.argval]
                reached[path] = value
        return reached | {f"cell {name}": cells[name] for name in sorted(unused)}

    def _loaded(self, function: types.FunctionType) -> dict[str, Any]:
        """Of a module that it imports as it runs, workers get the caller's values, if any."""
        code, opnames = function.__code__, {*_LOADS_ATTRIBUTE, "IMPORT_FROM"}
        members = {it.argval for steps in _codes(code) for it in steps if it.opname in opnames}
        loaded = {}
        for name in _imported_names(code, function.__globals__.get("__package__")):
            while name:
                module = sys.modules.get(name)
                for member in sorted(members - _INCIDENTAL):
                    if self._has_plainly(module, member):
                        loaded[f"import {name}.{member}"] = vars(module)[member]
                name = name.rpartition(".")[0]
        return loaded

    def _has_plainly(self, value: Any, member: str) -> bool:
        if type(value) is types.ModuleType:
            return member in vars(value) and not self._is_library(vars(value))
        return type(value) in (argparse.Namespace, types.SimpleNamespace) and member in vars(value)

    def _imports(self, code: types.CodeType, package: str | None) -> Iterator[Any]:
        """What it imports as it runs. Perhaps only workers load that, so it counts by its file."""
        for name in _imported_names(code, package):
            for spec in _find_specs(name):
                origin = spec.origin if spec.has_location else None
                is_library = self._is_library({"__name__": spec.name, "__file__": origin})
                if (
                    origin
                    and origin not in self._imported
                    and spec.name.partition(".")[0] not in sys.stdlib_module_names
                ):
                    self._imported.add(origin)
                    yield from self._import_parts(spec, origin, is_library)
                if is_library:
                    break

    def _import_parts(
        self, spec: importlib.machinery.ModuleSpec, origin: str, is_library: bool
    ) -> Iterator[Any]:
        if is_library:
            yield spec.name, _installed_version(spec.name)
        elif origin.endswith(".py"):
            code = compile(Path(origin).read_bytes(), origin, "exec", dont_inherit=True)
            yield code
            yield from self._imports(code, spec.parent)
        else:
            yield self._file(origin)


def _installed_version(package: str) -> str | None:
    import importlib.metadata

    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def fingerprint(function: object) -> tuple[str, list[str]]:
    """Also lists what it reaches that couldn't be looked into, and so may have changed."""
    inner = function
    while isinstance(inner, functools.partial):
        inner = inner.func
    # The function's own package is the user's, even if it has been installed.
    package = (getattr(inner, "__module__", None) or "").partition(".")[0]
    walker = _Walker("" if package in sys.stdlib_module_names else package)
    return walker.digest((sys.version_info[:2], function)).hex(), walker.unhashed
