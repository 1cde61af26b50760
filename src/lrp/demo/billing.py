"""What the mock provider charges, with prompt caches as OpenAI and Anthropic document them.

Each model has its own cache of exact prefixes of the tools, the system prompt and the messages,
in that order. An entry can be read once the reply that wrote it has begun, so calls that start
together all miss. A read renews it. A token is four bytes.

- OpenAI caches unasked, from 1,024 tokens on in steps of 128, for five minutes. Only a model
  whose price has a `cache_write` rate reports and bills writes.
- Anthropic writes at up to four `cache_control` marks, for five minutes or an hour, and looks for
  an earlier write in the 20 blocks up to each mark. A change of `tool_choice` or `thinking` loses
  the messages. This holds for every Messages call, and for a model with "claude" in its name.
"""

import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

from lrp.core.prices import Price
from lrp.demo.replies import Reply
from lrp.dialects.request import CAPS
from lrp.dialects.to_chat import Object

_TOKEN_BYTES, _STEP_TOKENS, _MIN_TOKENS = 4, 128, 1024
_MAX_MARKS, _LOOKBACK = 4, 20
_BRIEF, _HOUR = 300, 3600


class _PromptPiece(NamedTuple):
    """A piece of a prompt. `ttl` is the lifetime that its mark asks for, or 0."""

    data: bytes
    ttl: int


class Billing:
    """The prompt caches and the bill of a `MockUpstream`.

    Args:
        prices: By model. Any other model is free, and still has a cache.
        min_tokens: The shortest prefix that a model caches, where that is not 1,024.

    Attributes:
        by_model: The USD charged so far. Failed calls are free, and a cut stream is not.
    """

    def __init__(
        self, prices: Mapping[str, Price] | None = None, min_tokens: Mapping[str, int] | None = None
    ) -> None:
        self.prices, self._min_tokens = prices or {}, min_tokens or {}
        self.by_model: dict[str, float] = defaultdict(float)
        self._entries: dict[bytes, tuple[float, int]] = {}
        self._skipped = 0.0

    @property
    def total_usd(self) -> float:
        return sum(self.by_model.values())

    def advance(self, seconds: float) -> None:
        """Let time pass for the caches, without waiting."""
        self._skipped += seconds

    def count(self, dialect: str, body: Object, reply: Reply) -> tuple[Reply, dict[bytes, int]]:
        """Return the reply with its input counted, and the entries to `keep` when it begins."""
        model, blocks = str(body.get("model")), list(_blocks(body))
        if sum(block.ttl > 0 for block in blocks) > _MAX_MARKS:
            return Reply("At most 4 blocks may have cache_control.", status=400), {}
        marked = dialect == "anthropic" or "claude" in model
        return (self._at_marks if marked else self._unasked)(model, blocks, reply)

    def keep(self, entries: Mapping[bytes, int]) -> None:
        now = self._now()
        self._entries |= {key: (now + ttl, ttl) for key, ttl in entries.items()}

    def charge(self, body: Object, reply: Reply) -> tuple[Reply, float]:
        """End the reply at the call's output cap, and add its cost to the bill."""
        model, cap = str(body.get("model")), next(filter(None, map(body.get, CAPS)), None)
        if cap and (reply.output_tokens or 0) > cap:
            thought = min(reply.thinking_tokens, cap)
            text = reply.text[: (cap - thought) * _TOKEN_BYTES]
            reply = replace(
                reply, text=text, output_tokens=cap, thinking_tokens=thought, truncated=True
            )
        rates = self.prices.get(model, Price()).at(reply.input_tokens or 0).rates()
        plain = rates.get("input", 0)
        write = rates.get("cache_write", plain)
        written, hour = reply.cache_write_tokens, reply.cache_write_1h_tokens
        usd = (
            ((reply.input_tokens or 0) - reply.cached_tokens - written) * plain
            + reply.cached_tokens * rates.get("cached_input", plain)
            + (written - hour) * write
            + hour * rates.get("cache_write_1h", write)
            + (reply.output_tokens or 0) * rates.get("output", 0)
        ) / 1e6
        self.by_model[model] += usd
        return reply, usd

    def _unasked(
        self, model: str, blocks: list[_PromptPiece], reply: Reply
    ) -> tuple[Reply, dict[bytes, int]]:
        text, step = b"".join(block.data for block in blocks), _STEP_TOKENS * _TOKEN_BYTES
        keys = _prefixes(
            model, [text[end - step : end] for end in range(step, len(text) + 1, step)]
        )
        sizes = {key: number * _STEP_TOKENS for number, key in enumerate(keys, 1)}
        sizes = {key: size for key, size in sizes.items() if size >= self._least(model)}
        read = max((size for key, size in sizes.items() if self._holds(key)), default=0)
        bills_writes = self.prices.get(model, Price()).cache_write is not None
        written = max(sizes.values(), default=0) - read if bills_writes else 0
        counted = replace(
            reply,
            input_tokens=len(text) // _TOKEN_BYTES + 1,
            cached_tokens=read,
            cache_write_tokens=written,
        )
        return counted, dict.fromkeys(sizes, _BRIEF)

    def _at_marks(
        self, model: str, blocks: list[_PromptPiece], reply: Reply
    ) -> tuple[Reply, dict[bytes, int]]:
        keys = _prefixes(model, [block.data for block in blocks])
        ends = [size // _TOKEN_BYTES for size in accumulate(len(block.data) for block in blocks)]
        marks = [n for n, block in enumerate(blocks) if block.ttl and ends[n] >= self._least(model)]
        near = {n for mark in marks for n in range(max(mark - _LOOKBACK + 1, 0), mark + 1)}
        hits = [n for n in near if self._holds(keys[n])]
        read = max((ends[n] for n in hits), default=0)
        written = max([read, *(ends[n] for n in marks)]) - read
        hour = max([read, *(ends[n] for n in marks if blocks[n].ttl == _HOUR)]) - read
        counted = replace(
            reply,
            input_tokens=ends[-1] + 1,
            cached_tokens=read,
            cache_write_tokens=written,
            cache_write_1h_tokens=hour,
        )
        renewed = {keys[n]: self._entries[keys[n]][1] for n in hits}
        return counted, {keys[n]: blocks[n].ttl for n in marks} | renewed

    def _least(self, model: str) -> int:
        return self._min_tokens.get(model, _MIN_TOKENS)

    def _holds(self, key: bytes) -> bool:
        return key in self._entries and self._entries[key][0] > self._now()

    def _now(self) -> float:
        return time.monotonic() + self._skipped


def _prefixes(model: str, pieces: list[bytes]) -> list[bytes]:
    running, keys = hashlib.sha256(model.encode()), []
    for piece in pieces:
        running.update(piece)
        keys.append(running.digest())
    return keys


def _blocks(body: Object) -> Iterator[_PromptPiece]:
    """Yield the prompt in the order in which it is cached. A mark on the body is on its end."""
    parts = _parts(body.get("tools")) + _parts(body.get("system") or body.get("instructions"))
    settings = [body.get("tool_choice"), body.get("thinking")]
    for position, message in enumerate(_parts(body.get("messages") or body.get("input"))):
        head = {name: value for name, value in message.items() if name != "content"}
        first, *rest = _parts(message.get("content")) or [{}]
        parts += [head | first | ({} if position else {"settings": settings}), *rest]
    parts = parts or [{}]
    if body.get("cache_control"):
        parts[-1] = {"cache_control": body["cache_control"]} | parts[-1]
    for part in parts:
        mark = part.get("cache_control")
        rest_of = [value for name, value in sorted(part.items()) if name != "cache_control"]
        data = json.dumps(rest_of, separators=(",", ":"), ensure_ascii=False)
        ttl = 0 if not mark else _HOUR if mark.get("ttl") == "1h" else _BRIEF
        yield _PromptPiece(data.encode(errors="replace"), ttl)


def _parts(value: Any) -> list[Object]:
    items = value if isinstance(value, list) else [] if value is None else [value]
    return [item if isinstance(item, dict) else {"type": "text", "text": item} for item in items]
