"""`as_tuple`: some of a batch's or a sample's fields, by position."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

AsTuple: TypeAlias = bool | str | Iterable[str] | None


def _split(names: str | bytes) -> tuple[str, ...]:
    return tuple(name.strip() for name in os.fsdecode(names).split(","))


def _is_data(name: Any, fields: Mapping[Any, Any]) -> bool:
    """Not `__index__` and its kind, nor what describes another field, such as `ids.length`."""
    owner, dot, _ = str(name).rpartition(".")
    return not (str(name).startswith("__") or (dot and owner in fields))


class Tuples:
    def __init__(self, as_tuple: AsTuple, settings: Mapping[str, bytes]) -> None:
        self.names: tuple[str, ...] | None = None  # until the first fields show them
        self._marks: list[tuple[str, str]] | None = None
        if isinstance(as_tuple, str):
            self.names = _split(as_tuple)
        elif isinstance(as_tuple, Iterable) and not isinstance(as_tuple, set | frozenset):
            self.names = tuple(as_tuple)
        elif as_tuple is not True:
            raise TypeError(f"as_tuple must be True, or fields' names in order, not {as_tuple!r}")
        elif "fields" in settings:
            self.names = _split(settings["fields"])

    def _unpicked_marks(self, fields: Mapping[str, Any]) -> list[tuple[str, str]]:
        if self._marks is None:
            names = self.names or ()
            pairs = ((it, f"{it}.null") for it in names if it in fields)
            self._marks = [it for it in pairs if it[1] in fields and it[1] not in names]
        return self._marks

    def pick(self, fields: Mapping[str, Any]) -> tuple[Any, ...]:
        if self.names is None:
            self.names = tuple(name for name in fields if _is_data(name, fields))
        for name, marks in self._unpicked_marks(fields):
            is_nan = fields[marks].shape == getattr(fields[name], "shape", None)
            if fields[marks].any() and not is_nan:
                raise ValueError(f"as_tuple: {name} has nulls, so name {marks} too")
        try:
            return tuple([fields[name] for name in self.names])
        except KeyError as error:
            raise ValueError(
                f"as_tuple: there is no {error} among {', '.join(map(str, fields))}; "
                "name some of those, or ask for it in fields"
            ) from None
