"""Let `previous_response_id` continue a response that LiteLLM translated to Chat.

No provider stores such a response, and LiteLLM does only in a database. So the worker that served
it keeps its items, in memory alone, and sends them again with the next turn.
"""

from collections import OrderedDict
from collections.abc import MutableMapping
from contextlib import suppress
from typing import Any

import msgspec
from litellm.proxy.hooks.responses_id_security import ResponsesIDSecurity

from lrp.gateway.body import metadata_of

MAX_BYTES = 64 * 2**20


class Continuations:
    """The latest translated responses, each for the API key that asked for it."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[str, str], bytes] = OrderedDict()
        self._bytes = 0

    def resume(self, call: MutableMapping[str, Any]) -> bytes | None:
        """Put the earlier turns into a call, and return its whole input if it is to be stored."""
        said = call.get("input") or []
        items = [{"role": "user", "content": said}] if isinstance(said, str) else said
        if previous := call.get("previous_response_id"):
            if (kept := self._kept.get(_key(call, previous))) is None:
                return None  # LiteLLM's database may have it
            call["input"] = items = [*msgspec.json.decode(kept), *items]
            del call["previous_response_id"]
        with suppress(TypeError, ValueError):
            return None if call.get("store") is False else msgspec.json.encode(items)
        return None

    def keep(self, call: MutableMapping[str, Any], asked: bytes, response: Any) -> None:
        """Keep an input with its response, and forget the oldest ones beyond the limit."""
        with suppress(AttributeError, TypeError, ValueError):  # no answer, so none to continue
            output = response.model_dump(mode="json", exclude_none=True, warnings=False)["output"]
            items = msgspec.json.encode([*msgspec.json.decode(asked), *output])
            if len(items) > MAX_BYTES:
                return  # it would push out all the others, and then itself
            key = _key(call, response.id)
            self._bytes += len(items) - len(self._kept.get(key, b""))
            self._kept[key] = items
        while self._bytes > MAX_BYTES:
            self._bytes -= len(self._kept.popitem(last=False)[1])


def _key(call: MutableMapping[str, Any], response_id: object) -> tuple[str, str]:
    """LiteLLM encrypts an id for the caller, before or after we see it."""
    plain, _, _ = ResponsesIDSecurity()._decrypt_response_id(str(response_id))
    return str(metadata_of(call).get("user_api_key")), plain
