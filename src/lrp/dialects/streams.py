"""Put the events of a stream together into the body that a plain call would have given."""

from collections import defaultdict

from lrp.dialects.answers import ReportedError, text_of
from lrp.dialects.to_chat import Object, as_text, chat_call

_OUTPUT = ("content", "refusal", "tool_calls", "function_call", "reasoning", "reasoning_content")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class Assembler:
    """Takes the events of one stream, in any dialect.

    Attributes:
        started: Whether any output, thinking included, has come.
        finished: Whether the stream said that the answer is whole.
    """

    def __init__(self) -> None:
        self.started = self.finished = False
        self._head: Object = {}
        self._usage: Object = {}
        self._finish: str | None = None
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._calls: dict[object, tuple[object, list[str], list[str]]] = {}
        self._whole: Object | None = None

    def add(self, event: Object) -> None:
        kind = str(event.get("type"))
        if event.get("error") or kind == "error":
            raise ReportedError
        if kind in _ENDINGS:
            self._whole, self.finished = event["response"], True
        elif kind.startswith("response."):
            self.started |= kind.endswith(".delta")
        else:
            counts = event.get("usage") or (event.get("message") or {}).get("usage") or {}
            self._usage |= {name: value for name, value in counts.items() if value is not None}
            if event.get("provider"):
                self._head["provider"] = event["provider"]
            if event.get("choices"):
                self._add_choice(event["choices"][0])
            else:
                self._add_block(kind, event)

    def body(self) -> Object:
        if self._whole is not None:
            return self._whole
        calls = [
            chat_call(identifier, "".join(name), "".join(arguments) or "{}")
            for identifier, name, arguments in self._calls.values()
        ]
        message = {name: "".join(pieces) for name, pieces in self._texts.items()}
        choice = {"message": {**message, "tool_calls": calls}, "finish_reason": self._finish}
        return {**self._head, "choices": [choice], "usage": self._usage}

    def _add_choice(self, choice: Object) -> None:
        delta = choice.get("delta") or {}
        self.started |= any(delta.get(name) for name in _OUTPUT)
        for name in ("content", "refusal"):
            self._texts[name].append(text_of(delta.get(name)))
        old_style = [{"function": delta["function_call"]}] if delta.get("function_call") else []
        for call in delta.get("tool_calls") or old_style:
            # Servers that send each call whole may leave the index out.
            slot = call.get("index", call.get("id"))
            _, named, arguments = self._calls.setdefault(slot, (call.get("id"), [], []))
            function = call.get("function") or {}
            if function.get("name"):  # some servers repeat it in every event
                named[:] = [function["name"]]
            arguments.append(as_text(function.get("arguments") or ""))
        if choice.get("finish_reason"):
            self._finish, self.finished = choice["finish_reason"], True

    def _add_block(self, kind: str, event: Object) -> None:
        if kind == "content_block_start" and event["content_block"]["type"] == "tool_use":
            block = event["content_block"]
            self._calls[event["index"]] = (block["id"], [block["name"]], [])
            self.started = True
        elif kind == "content_block_delta":
            self.started = True
            self._texts["content"].append(event["delta"].get("text", ""))
            if event["index"] in self._calls:
                self._calls[event["index"]][2].append(event["delta"].get("partial_json", ""))
        elif kind == "message_delta":
            self._finish, self.finished = event["delta"].get("stop_reason"), True
