"""Walks what an object refers to, and names each thing as its user would. It runs none of it."""

import collections
import functools
import gc
import itertools
import os
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

# A long list holds more of the same.
_MAX_ITEMS = 256
_MAX_OBJECTS = 20_000

_LEAVES = (str, bytes, int, float, type(None), np.ndarray, np.generic)
_CODE = (types.FunctionType, type, types.ModuleType)
_SEQUENCES = (list, tuple, collections.deque)
_CACHED = type(functools.cache(int))
_WRAPPERS = {
    functools.partial: ("func", "args", "keywords"),
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinMethodType: ("__self__",),
}

Enters = Callable[[str, Any], bool]


class Reference(NamedTuple):
    path: str  # a variable's is its name alone
    get: Callable[[Any, Any], Any]
    holder: Any
    key: Any

    def value(self) -> Any:
        """What is there now, or None."""
        try:
            return self.get(self.holder, self.key)
        except (AttributeError, LookupError, ValueError):
            return None


def own_attributes(value: Any) -> dict[str, Any]:
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return {}
    return attributes if isinstance(attributes, dict) else dict(attributes)


def with_inner(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from with_inner(inner)


def is_importable(code: Any) -> bool:
    """Whether the name of a class or function leads to it."""
    found: Any = sys.modules.get(code.__module__)
    for name in code.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is code


def _item(holder: Any, key: Any) -> Any:
    return dict.__getitem__(holder, key) if issubclass(type(holder), dict) else holder[key]


def _named(space: Mapping[str, Any], names: list[str], enters: Enters) -> Iterator[Reference]:
    """The variables that code mentions, also through modules, as in `config.generator`."""
    spaces = [space]
    for space in spaces:
        for name in filter(space.__contains__, names):
            if not issubclass(type(value := space.get(name)), types.ModuleType):
                yield Reference(name, _item, space, name)
            elif enters(name, value) and all(it is not own_attributes(value) for it in spaces):
                spaces.append(own_attributes(value))


def _in_function(function: types.FunctionType, enters: Enters) -> Iterator[Reference]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        yield Reference(name, getattr, cell, "cell_contents")
    for defaults in ("__defaults__", "__kwdefaults__"):
        yield Reference(f"{function.__name__}.{defaults}", getattr, function, defaults)
    names = [*dict.fromkeys(name for inner in with_inner(code) for name in inner.co_names)]
    yield from _named(function.__globals__, names, enters)
    yield from _named(sys.modules, names, enters)  # for an import within the function


def _in_class(kind: type) -> Iterator[Reference]:
    """A constructor has run already, and often names whole libraries."""
    for name, member in list(vars(kind).items()):
        path = f"{kind.__name__}.{name}"
        if type(member) in (staticmethod, classmethod, property):
            yield Reference(
                path, getattr, member, "fget" if type(member) is property else "__func__"
            )
        elif name != "__init__" and (type(member) is types.FunctionType or name[:2] != "__"):
            yield Reference(path, _item, vars(kind), name)
    for at, base in enumerate(kind.__bases__):
        yield Reference(base.__name__, _item, kind.__bases__, at)


def _in_instance(path: str, value: Any) -> Iterator[Reference]:
    kind, attributes = type(value), own_attributes(value)
    if issubclass(kind, dict):
        keys = list(itertools.islice(dict.keys(value), _MAX_ITEMS))
        for key in keys:
            is_pid = type(key) is int and key == os.getpid() and key >= _MAX_ITEMS
            yield Reference(f"{path}[{'pid' if is_pid else repr(key)}]", _item, value, key)
    elif sequence := next((it for it in _SEQUENCES if issubclass(kind, it)), None):
        get = sequence.__getitem__
        places = range(min(sequence.__len__(value), _MAX_ITEMS))
        yield from (Reference(f"{path}[{at}]", get, value, at) for at in places)
    elif issubclass(kind, threading.local):
        attributes = threading.local.__getattribute__(value, "__dict__")
    elif kind is _CACHED:
        attributes = {
            f"cache{at}": it for at, it in enumerate(gc.get_referents(value)[:_MAX_ITEMS])
        }
    elif kind is types.GeneratorType and value.gi_frame:
        attributes = dict(value.gi_frame.f_locals)
    yield from (Reference(f"{path}.{it}", getattr, value, it) for it in _WRAPPERS.get(kind, ()))
    yield from (Reference(f"{path}.{it}", _item, attributes, it) for it in list(attributes))
    for members in (vars(it) for it in kind.__mro__ if vars(it).get("__slots__")):
        for name, slot in members.items():
            if type(slot) is types.MemberDescriptorType:
                yield Reference(f"{path}.{name}", object.__getattribute__, value, name)
    yield Reference(kind.__name__, _item, (kind,), 0)


def _references(path: str, value: Any, enters: Enters) -> Iterator[Reference]:
    if type(value) is types.FunctionType:
        return _in_function(value, enters)
    return _in_class(value) if issubclass(type(value), type) else _in_instance(path, value)


def variable(module: types.ModuleType, name: str) -> Reference:
    return Reference(name, _item, own_attributes(module), name)


def is_code(value: Any) -> bool:
    return issubclass(type(value), _CODE)


def walk(roots: Mapping[str, Any], enters: Enters) -> Iterator[tuple[Reference, Any]]:
    """Each object once, nearest first and data before code. It looks into what it `enters`."""
    data = collections.deque[tuple[Reference, Any]]()
    code = collections.deque[tuple[Reference, Any]]()
    seen: dict[int, Any] = {}
    found: Iterator[Reference] = (Reference(name, _item, roots, name) for name in roots)
    while True:
        for reference in found if len(seen) < _MAX_OBJECTS else ():
            value = reference.value()
            if not issubclass(type(value), _LEAVES) and id(value) not in seen:
                seen[id(value)] = value
                (code if is_code(value) else data).append((reference, value))
        if not (data or code):
            return
        reference, value = (data or code).popleft()
        yield reference, value
        path = reference.path
        found = _references(path, value, enters) if enters(path, value) else iter(())
