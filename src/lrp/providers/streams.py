"""Join the events that an SDK yields into the body that a plain call would have given.

The SDKs' own joiners will not do for other providers' servers: OpenAI's runs together the tool
calls that share an index, and a name that is repeated.
"""

from collections import defaultdict

from lrp.dialects.answers import ReportedError, text_of
from lrp.dialects.to_chat import Object, as_text, chat_call

_OUTPUT = ("content", "refusal", "tool_calls", "function_call", "reasoning", "reasoning_content")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class Assembler:
    """Takes the events of one stream, in any dialect.

    Attributes:
        started: Whether any output, thinking included, has come.
    """

    def __init__(self) -> None:
        self.started = False
        self._body: Object = {"usage": {}}
        self._finish: str | None = None
        self._texts: dict[str, str] = defaultdict(str)
        self._calls: list[Object] = []
        self._open: dict[object, Object] = {}

    @property
    def finished(self) -> bool:
        """Whether the answer is whole. A Chat stream that counts its tokens does so last."""
        counted = self._body.get("usage") and self._body.get("choices") == []
        return bool(self._finish or counted)

    def add(self, event: Object) -> None:
        kind = str(event.get("type"))
        if kind == "error":
            raise ReportedError(event)
        if kind in _ENDINGS:
            self._body, self._finish = {"output": [], **event["response"]}, kind
        elif kind.startswith("response."):
            self.started |= kind.endswith(".delta") or kind == "response.output_item.added"
        else:
            counts = event.get("usage") or (event.get("message") or {}).get("usage") or {}
            self._body["usage"] |= {name: n for name, n in counts.items() if n is not None}
            self._body |= {name: event[name] for name in ("provider", "choices") if name in event}
            if event.get("choices"):
                self._add_choice(event["choices"][0])
            else:
                self._add_block(kind, event)

    def body(self) -> Object:
        if self._finish in _ENDINGS:
            return self._body
        calls = [chat_call(call["id"], call["name"], call["text"] or "{}") for call in self._calls]
        choice = {"message": {**self._texts, "tool_calls": calls}, "finish_reason": self._finish}
        return {**self._body, "choices": [choice]}

    def _add_choice(self, choice: Object) -> None:
        delta = choice.get("delta") or {}
        self.started |= any(delta.get(name) for name in _OUTPUT)
        for name in ("content", "refusal"):
            self._texts[name] += text_of(delta.get(name))
        old_style = [{"function": delta["function_call"]}] if delta.get("function_call") else []
        for call in delta.get("tool_calls") or old_style:
            part = call.get("function") or call.get("custom") or {}
            text = as_text(part.get("arguments") or part.get("input") or "")
            self._add_call(call.get("index"), call.get("id"), part.get("name"), text)
        self._finish = choice.get("finish_reason") or self._finish

    def _add_block(self, kind: str, event: Object) -> None:
        if kind == "content_block_start" and event["content_block"]["type"] == "tool_use":
            block, self.started = event["content_block"], True
            self._add_call(event["index"], block["id"], block["name"], "")
        elif kind == "content_block_delta":
            self.started = True
            self._texts["content"] += event["delta"].get("text", "")
            if event["index"] in self._open:
                self._add_call(event["index"], None, None, event["delta"].get("partial_json", ""))
        elif kind == "message_delta":
            self._finish = event["delta"].get("stop_reason") or "stop"

    def _add_call(self, index: object, identifier: object, name: object, text: str) -> None:
        """Gemini gives every call one index, and at times no id. Others repeat a call's name."""
        call = self._open.get(index)
        if call and name and call["name"]:
            restarts = call["text"].rstrip().endswith("}") and text.lstrip().startswith("{")
            if restarts or name != call["name"] or identifier not in (None, "", call["id"]):
                call = None
        if call is None:
            call = self._open[index] = {"id": identifier, "name": name, "text": ""}
            self._calls.append(call)
        call |= {"name": call["name"] or name, "text": call["text"] + text}
