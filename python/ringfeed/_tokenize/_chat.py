"""Finds the assistant's turns in what a chat template renders.

A turn starts where the model would start to generate, and ends with its stop token. Searching for a
reply's words can be misled, and the start of a chat often renders differently alone than within
the whole. So the chat is rendered again with a mark at the end of each message, which shows where
each one is. The template's generation tags are not used: few have them, and they disagree about
headers, stop tokens and the newline after.
"""

import bisect
import dataclasses
import re
from collections.abc import Callable, Iterator
from typing import Any

from ..errors import DataError
from ._rows import Chat, Message

Span = tuple[int, int]

# Only letters and digits, so that no filter trims or escapes it.
_MARK = "ringfeed{}mark"
_ANY_MARK = re.compile(_MARK.format(r"(\d+)"))
_LAST_TAG = re.compile(r"</\w+>\Z")
_PIECE = re.compile(r"<[^<>\s]*>|\w+|.", re.DOTALL)


def _marked_text(text: str, number: int) -> tuple[str, str]:
    """Also what follows the mark: templates trim spaces, and look for tags such as </think>."""
    head = text.rstrip()
    if tag := _LAST_TAG.search(head, max(len(head) - 64, 0)):
        head = head[: tag.start()].rstrip()
    return head + _MARK.format(number) + text[len(head) :], text[len(head) :]


def _marked(message: Message, number: int) -> tuple[Message, str]:
    content, rest = message.get("content"), ""
    if isinstance(content, str) and content.strip():
        content, rest = _marked_text(content, number)
    elif isinstance(content, list) and content and isinstance(last := content[-1], dict):
        if isinstance(last.get("text"), str) and last["text"].strip():
            text, rest = _marked_text(last["text"], number)
            content = [*content[:-1], {**last, "text": text}]
    elif content == "" and message["role"] in ("user", "tool"):
        content = _MARK.format(number)
    return (message if content is None else {**message, "content": content}), rest


def _places(marked_text: str) -> dict[int, int]:
    """Where each message's mark is, in the text without marks."""
    places: dict[int, int] = {}
    removed = 0
    for match in _ANY_MARK.finditer(marked_text):
        places.setdefault(int(match[1]), match.start() - removed)
        removed += len(match[0])
    return places


def _shared_length(first: str, second: str) -> int:
    """Of what both begin with, in whole words and tags."""
    length = 0
    for ours, theirs in zip(_PIECE.findall(first), _PIECE.findall(second), strict=False):
        if ours != theirs:
            break
        length += len(ours)
    return length


@dataclasses.dataclass
class _Style:
    """What a template puts around a reply."""

    header: str  # the generation prompt, which is empty if the template has none
    prefill: str  # its end, if an earlier reply lacks that, such as <think>
    opening: str  # what an earlier reply has instead
    stops: list[str]
    trailer: str  # what follows the last stop token

    def leads(self, prompted: str) -> list[str]:
        """What may precede a reply, given the end of the prompt for it. The best is first."""
        plain = prompted.removesuffix(self.prefill)
        if not self.header:
            return [plain + self.opening, plain + self.opening.rstrip()]
        return [prompted, plain + self.opening, plain, plain.removesuffix("</think>")]


class Template:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._added = {it for it in tokenizer.get_added_vocab() if it.strip()}
        self._styles: dict[str, _Style] = {}

    def _added_in(self, text: str) -> list[Span]:
        """From left to right, and the longest first."""
        found = [
            match.span()
            for token in self._added
            if token in text
            for match in re.finditer(re.escape(token), text)
        ]
        return sorted(found, key=lambda span: (span[0], -span[1]))

    def _first_token(self, text: str) -> str:
        """A template may spell its stop token with ordinary ones."""
        text = text.lstrip()
        spans = self._added_in(text)
        if spans and not spans[0][0]:
            return text[: spans[0][1]]
        if tag := re.match(r"<[^<>\s]+>", text):
            return tag[0]
        return text[slice(*spans[0])] if spans else text.partition("\n")[0].rstrip()

    def last_token(self, text: str) -> str:
        spans = self._added_in(text)
        return text[slice(*max(spans, key=lambda span: (span[1], -span[0])))] if spans else ""

    def render(self, messages: list[Message], variables: dict[str, Any], prompts: bool) -> str:
        try:
            text: str = self._tokenizer.apply_chat_template(
                messages, **{**variables, "tokenize": False, "add_generation_prompt": prompts}
            )
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # A template is a program, and may raise anything.
            raise DataError(f"the chat template fails on it: {error}") from error
        return text

    def _probe(self, variables: dict[str, Any]) -> _Style:
        roles = ("user", "assistant", "user", "assistant")
        chat = [{"role": it, "content": _MARK.format(at)} for at, it in enumerate(roles)]

        def after(number: int, length: int, prompts: bool = False) -> str:
            text = self.render(chat[:length], variables, prompts)
            if _MARK.format(number) not in text:
                raise ValueError("the chat template leaves out the content of messages")
            return _ANY_MARK.split(text.partition(_MARK.format(number))[2])[0]

        closed, prompted, before_reply = after(0, 1), after(0, 1, True), after(0, 4)
        between, ending = after(1, 4), after(3, 4)
        if not (stop := self._first_token(ending)):
            raise ValueError(
                "the chat template ends a reply with no stop token, so a model wouldn't learn to "
                "stop; add {{ eos_token }} after the assistant's content"
            )
        if between.lstrip().startswith(ending.strip()):  # It may take several tokens.
            stop = ending.strip()
        stops = [stop]
        # An earlier reply may end with another, unless that is all of the next role's header.
        other = self._first_token(between)
        if other in self._added and other not in stop and between.partition(other)[2].strip():
            stops.append(other)
        shared = _shared_length(prompted, before_reply)
        header = prompted[_shared_length(prompted, closed) :]
        trailer = ending.partition(stop)[2]
        return _Style(header, prompted[shared:], before_reply[shared:], stops, trailer)

    def style(self, variables: dict[str, Any]) -> _Style:
        """Which tools there are has no bearing on it, but having any may choose the template."""
        key = repr({**variables, "tools": "tools" in variables})
        if key not in self._styles:
            self._styles[key] = self._probe(variables)
        return self._styles[key]


class Rendering:
    """One chat's text. It takes a few renderings, however many turns there are."""

    def __init__(self, template: Template, chat: Chat) -> None:
        self._template, self._chat = template, chat
        self.text = template.render(chat.messages, chat.variables, False)
        self._style = template.style(chat.variables)
        marked = [_marked(it, at) for at, it in enumerate(chat.messages)]
        self._marked, self._rests = [it for it, _ in marked], [it for _, it in marked]
        marked_text = template.render(self._marked, chat.variables, False)
        if _ANY_MARK.sub("", marked_text) != self.text:
            raise DataError("the chat template rewrites its messages, so replies cannot be found")
        self._places = _places(marked_text)
        self._ordered = [*sorted(self._places.values()), len(self.text)]
        self._known: dict[object, str] = {}

    def _once(self, key: object, find: Callable[[], str]) -> str:
        if key not in self._known:
            self._known[key] = find()
        return self._known[key]

    def _render(self, length: int, prompts: bool) -> str:
        return self._template.render(self._marked[:length], self._chat.variables, prompts)

    def _next_place(self, position: int) -> int:
        return self._ordered[bisect.bisect_right(self._ordered, position, hi=len(self._places))]

    def _start(self, turn: int, cursor: int) -> int:
        """`cursor` is the end of the reply before."""
        before = self._chat.messages[turn - 1]["role"] if turn else None
        place = self._places.get(turn - 1, -1)
        own = self._places.get(turn)
        if before != "assistant" and cursor <= place <= (own or len(self.text)):
            prompted = self._once(
                (before, self._rests[turn - 1]),
                lambda: self._render(turn, True).partition(_MARK.format(turn - 1))[2],
            )
            for lead in self._style.leads(_ANY_MARK.sub("", prompted)):
                if self.text.startswith(lead, place):
                    return place + len(lead)
        elif self._style.header.removesuffix(self._style.prefill).strip():
            # With no mark just before it, its header is the first after the last one that there is.
            earlier = (self._places.get(it, -1) for it in range(turn - 1, -1, -1))
            cursor = max(cursor, next((it for it in earlier if 0 <= it <= (own or it)), 0))
            limit = own or self._next_place(cursor)
            found = [
                (at, -len(lead))
                for lead in self._style.leads(self._style.header)
                if (at := self.text.find(lead, cursor, limit)) >= 0
            ]
            if found:
                return min(found)[0] - min(found)[1]
        elif before == "assistant" and not self._style.opening.strip():
            return cursor
        raise DataError(f"the start of message {turn} cannot be found in what the template renders")

    def _stop_of_call(self, turn: int) -> str:
        """A tool call may have its own, as Llama 3.1's does."""
        text = self._render(turn + 1, False).removesuffix(self._style.trailer)
        stop = self._style.stops[0]
        return stop if text.endswith(stop) else self._template.last_token(text[-256:]) or stop

    def _end(self, turn: int, start: int) -> int:
        calls, stops = self._chat.messages[turn].get("tool_calls"), self._style.stops
        if calls and (own := self._once("call", lambda: self._stop_of_call(turn))) not in stops:
            stops = [own]
        position = max(start, self._places.get(turn, start))
        limit = self._next_place(position)
        for _ in range(str(calls).count(stops[0])):  # Its arguments spell the token.
            position = max(position, self.text.find(stops[0], position, limit) + 1)
        found = [(at, it) for it in stops if (at := self.text.find(it, position, limit)) >= 0]
        if found:
            at, stop = min(found)
            if calls and not self.text[start:at].strip():
                raise DataError(f"the chat template leaves out the tool calls of message {turn}")
            return at + len(stop)
        if turn in self._places and not calls:  # Some templates stop only the last reply.
            return position + len(self._rests[turn].rstrip())
        raise DataError(f"the end of message {turn} cannot be found in what the template renders")

    def replies(self) -> Iterator[Span]:
        """Those that are to be trained on. OpenAI's files leave one out by a weight of 0."""
        end = 0
        for turn, message in enumerate(self._chat.messages):
            if message["role"] == "assistant":
                start = self._start(turn, end)
                end = self._end(turn, start)
                if (place := self._next_place(start)) < end and place != self._places.get(turn):
                    raise DataError(f"the chat template puts another message within message {turn}")
                if turn >= self._chat.prompt_length and message.get("weight") != 0:
                    yield start, end
