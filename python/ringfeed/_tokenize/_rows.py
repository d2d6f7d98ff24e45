"""What a row asks to have trained: plain text, a completion, or the replies in a chat."""

import ast
import dataclasses
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import DataError

Message = dict[str, Any]

_KINDS = (("messages",), ("prompt", "completion"), ("text",))
# Files of text don't tell a list of messages from a string, and a completion may well be JSON.
_MESSAGES = re.compile(
    r"""\s*\[\s*\{.*?["'](role|from)["']\s*:\s*["'](system|user|assistant|tool|human|gpt)["']""",
    re.DOTALL,
)
_OTHER_NAMES_FOR_ASSISTANT = ("assistant", "gpt", "model", "bot", "ai")


@dataclasses.dataclass
class Text:
    text: str
    prompt_length: int | None = None  # None trains on every token


@dataclasses.dataclass
class Chat:
    messages: list[Message]
    prompt_length: int  # replies among these first messages aren't trained on
    variables: dict[str, Any]  # for the template


def _is_empty(value: Any) -> bool:
    """JSON Lines gives a missing key as an empty value, or as NaN."""
    if isinstance(value, float):
        return bool(np.isnan(value))
    return value is None or (isinstance(value, str | list | np.ndarray) and not len(value))


def _decoded(name: str, value: Any) -> Any:
    """A tar file's members arrive as bytes."""
    try:
        return value.decode("utf-8-sig") if isinstance(value, bytes) else value
    except UnicodeDecodeError as error:
        raise DataError(f"{name} is not UTF-8: {error}") from None


def _without_nulls(value: Any) -> Any:
    """Arrow gives each struct the keys of all the others in its column, as nulls."""
    if isinstance(value, Mapping):
        return {key: _without_nulls(it) for key, it in value.items() if it is not None}
    return [_without_nulls(it) for it in value] if isinstance(value, list) else value


def _nested(name: str, value: Any) -> Any:
    """A file of text holds it as JSON or, if pandas wrote it, as Python."""
    if not isinstance(value, str):
        return _without_nulls(value)
    try:
        return json.loads(value)
    except (ValueError, RecursionError) as error:
        try:
            return ast.literal_eval(value.strip())
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            raise DataError(f"{name} is not valid JSON: {error}") from None


def _holds_messages(value: Any) -> bool:
    if isinstance(value, str):
        return bool(_MESSAGES.match(value)) and value.rstrip().endswith("]")
    return isinstance(value, list)


def _is_text(content: Any) -> bool:
    if isinstance(content, list):
        return all(isinstance(it, dict) and isinstance(it.get("text"), str) for it in content)
    return isinstance(content, str)


def _message(name: str, given: Any) -> Message:
    if not (isinstance(given, dict) and isinstance(role := given.get("role"), str)):
        has = f"has the keys {list(given)}" if isinstance(given, dict) else f"is {given!r:.40}"
        raise DataError(f"a message needs a role and content, but one in {name} {has}")
    if role != "assistant" and role.strip().lower() in _OTHER_NAMES_FOR_ASSISTANT:
        raise DataError(f"a message has the role {role!r}; a reply's must be 'assistant'")
    message = {key: it for key, it in given.items() if it is not None}
    content = message.get("content")
    if content is None and not message.get("tool_calls"):
        raise DataError(f"a message of the role {role!r} has no content")
    if role != "tool" and content is not None and not _is_text(content):
        raise DataError(f"a message of the role {role!r} has content that isn't text")
    return message


def _messages(name: str, value: Any) -> list[Message]:
    listed = _nested(name, value)
    if not isinstance(listed, list):
        raise DataError(f"{name} must be a list of messages, not {type(listed).__name__}")
    return [_message(name, it) for it in listed]


def _variables(row: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, kind in (("chat_template_kwargs", dict), ("tools", list)):
        if not _is_empty(row.get(name)) and (value := _nested(name, row[name])):
            if not isinstance(value, kind):
                raise DataError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")
            found |= value if isinstance(value, dict) else {name: value}
    return found


def _string(name: str, value: Any) -> str:
    if _is_empty(value):
        return ""
    if not isinstance(value, str):
        advice = f'; set dtype="{name}:text"' if isinstance(value, int | float) else ""
        raise DataError(f"{name} must be text, not {type(value).__name__}{advice}")
    return value


def _pair(row: Mapping[str, Any]) -> Text | Chat:
    prompt, completion = row["prompt"], row["completion"]
    if _is_empty(completion):
        raise DataError("its completion is empty, so it has no target to train on")
    are_messages = _holds_messages(prompt), _holds_messages(completion)
    if all(are_messages):
        asked = _messages("prompt", prompt)
        return Chat(asked + _messages("completion", completion), len(asked), _variables(row))
    if any(are_messages):
        raise DataError("prompt and completion must both be text, or both be lists of messages")
    prompt = _string("prompt", prompt)
    return Text(prompt + _string("completion", completion), len(prompt))


def parse(row: Mapping[str, Any]) -> Text | Chat:
    """A fault of the row is a DataError, and one of the source's columns a plain ValueError."""
    names = [name for name in row if name != "__index__"]
    kinds: list[tuple[str, ...]] = [it for it in _KINDS if set(it) <= row.keys()]
    if not kinds and len(names) == 1 and names[0] not in ("prompt", "completion"):
        kinds = [(names[0],)]
    if not kinds:
        raise ValueError(
            "tokenize needs the column messages, or prompt and completion, or text, but the source "
            f"has {', '.join(names)}; rename them, or name one that holds the text in fields"
        )
    row = {**row, **{name: _decoded(name, row[name]) for kind in kinds for name in kind}}
    # A prompt alone is often kept beside the messages that hold it.
    filled = [kind for kind in kinds if not _is_empty(row[kind[-1]])]
    if len(filled) > 1:
        first, second = (",".join(it) for it in filled[:2])
        raise ValueError(
            f"row {row['__index__']} has both {first} and {second}; choose one with "
            f'fields="{first}" or fields="{second}", and add tools if there are any'
        )
    begun = [kind for kind in kinds if not _is_empty(row[kind[0]])]
    name = (filled or begun or kinds)[0][-1]
    value = row[name]
    if name == "completion":
        return _pair(row)
    if _is_empty(value):
        raise DataError(f"it has nothing in {name}, so no target to train on")
    if name == "messages" or (name != "text" and _holds_messages(value)):
        return Chat(_messages(name, value), 0, _variables(row))
    return Text(_string(name, value))
