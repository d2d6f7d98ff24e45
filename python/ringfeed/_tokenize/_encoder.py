"""Turns a chunk of rows into `input_ids` and `labels`. It runs in `prepare`'s workers."""

import bisect
import contextlib
import hashlib
import json
import operator
import re
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._options import logger
from ..errors import DataError
from ._chat import Rendering, Span, Template
from ._rows import Chat, Text, parse

# Raise it whenever the same rows and tokenizer would give other samples.
_VERSION = 1
_IGNORED = -100
_SURROGATE = re.compile(r"[\ud800-\udfff]")

_Labelled = tuple[list[int], list[Span]]  # the ids, and the runs of them that are trained on


class Encoder:
    def __init__(self, tokenizer: Any, max_length: int | None, is_lines: bool, skips: bool) -> None:
        self._tokenizer = tokenizer
        self._max_length, self._is_lines, self._skips = max_length, is_lines, skips
        self._template = Template(tokenizer)
        self._added = set(tokenizer.added_tokens_decoder)
        self._bos, self._eos = tokenizer.bos_token_id, tokenizer.eos_token_id

    def version(self) -> str:
        """What decides the samples. Not where the tokenizer came from, or how it last padded."""
        tokenizer = self._tokenizer
        backend = json.loads(tokenizer.backend_tokenizer.to_str())
        template = tokenizer.chat_template
        named = {
            key: it for key, it in tokenizer.special_tokens_map.items() if key in str(template)
        }
        flags = ("split_special_tokens", "sanitize_control_tokens")
        libraries = ("transformers", "tokenizers")
        facts = [
            *(_VERSION, self._max_length, self._is_lines, type(tokenizer).__qualname__),
            *({**backend, "padding": None, "truncation": None}, template, named),
            *(self._bos, self._eos, [getattr(tokenizer, it, False) for it in flags]),
            [getattr(sys.modules.get(it), "__version__", None) for it in libraries],
        ]
        return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()

    def _encode(self, texts: list[str], adds_specials: bool) -> list[Any]:
        if not texts:
            return []
        how = dict(return_attention_mask=False, return_token_type_ids=False, verbose=False)
        return list(self._tokenizer(texts, add_special_tokens=adds_specials, **how).encodings)

    def _first_token(self, ids: list[int], offsets: list[Span], start: int, end: int) -> int:
        """One that straddles `start` counts, unless it is a header that takes in spaces."""
        first = bisect.bisect_right(offsets, start, hi=end, key=operator.itemgetter(1))
        return first + (first < end and offsets[first][0] < start and ids[first] in self._added)

    def _label_text(self, item: Text, encoding: Any) -> _Labelled:
        if self._eos is None:
            raise ValueError("text must end with an EOS token, so set tokenizer.eos_token")
        ids, first = encoding.ids, 0
        appended = 0 if not ids or encoding.token_to_sequence(len(ids) - 1) is not None else 1
        if item.prompt_length is not None:
            first = self._first_token(
                ids, encoding.offsets, item.prompt_length, len(ids) - appended
            )
        # The text may spell out a token that the tokenizer adds too.
        if appended and ids[-2:] == [self._eos] * 2:
            del ids[-1]
        if ids[:2] == [self._bos] * 2 and encoding.token_to_sequence(0) is None:
            del ids[0]
            first = max(first - 1, 0)
        if ids[-1:] != [self._eos]:
            ids.append(self._eos)
        return ids, [(first, len(ids))]

    def _label_chat(self, item: Chat, replies: list[Span], encoding: Any) -> _Labelled:
        ids, offsets, runs = encoding.ids, encoding.offsets, []
        if getattr(self._tokenizer, "sanitize_control_tokens", False):
            how = {**item.variables, "return_dict": False}
            if ids != self._tokenizer.apply_chat_template(item.messages, **how):
                raise DataError("it spells a control token, which this tokenizer would escape")
        for start, end in replies:
            last = bisect.bisect_left(offsets, end, key=operator.itemgetter(0))
            runs.append((self._first_token(ids, offsets, start, last), last))
        return ids, runs

    def _sample(self, ids: list[int], runs: list[Span]) -> dict[str, Any]:
        input_ids = np.array(ids[: self._max_length], np.int32)
        labels = np.full_like(input_ids, _IGNORED)
        for first, last in runs:
            labels[first:last] = input_ids[first:last]
        # Nothing predicts the first token.
        if (labels[1:] != _IGNORED).any():
            return {"input_ids": input_ids, "labels": labels}
        if len(input_ids) < len(ids):
            raise DataError(
                f"max_length={self._max_length} leaves it no target to train on, since the first "
                f"is token {runs[0][0] + 1} of {len(ids)}"
            )
        raise DataError("it has no target to train on")

    def _render(self, chat: Chat) -> tuple[str, list[Span]]:
        if not self._tokenizer.chat_template:
            raise ValueError("messages need a chat template, so set tokenizer.chat_template")
        roles = [it["role"] for it in chat.messages[chat.prompt_length :]]
        if "assistant" in roles:
            rendering = Rendering(self._template, chat)
            # JSON can spell one, and the tokenizer would refuse the whole chunk.
            if _SURROGATE.search(rendering.text):
                raise DataError("it has half of a surrogate pair, which isn't text")
            if replies := list(rendering.replies()):
                return rendering.text, replies
        raise DataError("it has no assistant's turn to train on, so no target")

    @contextlib.contextmanager
    def _blaming(self, row: int) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            if not self._skips:
                advice = 'mend it, or leave such rows out with on_error="skip"'
                raise DataError(f"row {row}: {error}; {advice}") from error.__cause__
            logger.warning("leaving out row %d: %s", row, error)

    def __call__(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        texts: dict[int, Text] = {}
        chats: dict[int, tuple[Chat, str, list[Span]]] = {}
        for at, row in enumerate(rows):
            if self._is_lines and len(row) == 2 and not str(row.get("text", "?")).strip():
                continue
            with self._blaming(row["__index__"]):
                if isinstance(item := parse(row), Text):
                    texts[at] = item
                else:
                    chats[at] = item, *self._render(item)
        # A template writes its own BOS.
        encoded = self._encode([it.text for it in texts.values()], adds_specials=True)
        encoded += self._encode([it[1] for it in chats.values()], adds_specials=False)
        samples = []
        for at, encoding in sorted(zip([*texts, *chats], encoded, strict=True)):
            with self._blaming(rows[at]["__index__"]):
                if at in texts:
                    labelled = self._label_text(texts[at], encoding)
                else:
                    labelled = self._label_chat(chats[at][0], chats[at][2], encoding)
                samples.append(self._sample(*labelled))
        return samples
