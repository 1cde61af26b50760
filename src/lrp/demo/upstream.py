"""A mock provider on loopback that speaks Chat, Responses and Anthropic Messages.

    with MockUpstream(lambda call: f"{call.model} read {call.prompt}") as upstream:
        upstream.script(Reply(status=429, headers={"Retry-After": "1"}), model="cheap")
        client = openai.OpenAI(base_url=upstream.url, api_key="any")

`python -m lrp.demo.upstream --delay 0.2` runs one as a process, and prints its URL.
"""

import argparse
import asyncio
import json
import socket
import threading
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from lrp.demo import replies
from lrp.demo.billing import Billing
from lrp.demo.replies import Reply
from lrp.dialects.request import Request, read_request
from lrp.dialects.to_chat import Object

__all__ = ["Billing", "MockUpstream", "ReceivedCall", "Reply"]

_DIALECTS = {"completions": "openai-chat", "responses": "openai-responses", "messages": "anthropic"}
_BODIES = {
    "openai-chat": replies.chat_body,
    "openai-responses": replies.responses_body,
    "anthropic": replies.messages_body,
}


@dataclass
class ReceivedCall:
    """A call that the mock received.

    Attributes:
        headers: With their names in lower case.
        request: The body as the request reader sees it.
        received_at: On the `time.monotonic` clock, as is `finished_at`, which is None until
            the whole reply has been handed to the socket.
        cost_usd: What the mock's `Billing` charged for it.
    """

    dialect: str
    path: str
    model: str
    body: Object
    headers: dict[str, str]
    request: Request
    received_at: float = field(default_factory=time.monotonic)
    finished_at: float | None = None
    reply: Reply | None = None
    cost_usd: float = 0.0

    @property
    def prompt(self) -> str:
        """The last user turn; only its two ends if it is over 4,000 characters."""
        return self.request.task


Answer = Callable[[ReceivedCall], Reply | str]


class MockUpstream:
    """The mock, served from a thread for the length of a `with` block.

    Args:
        answer: Gives the reply to a call. By default the reply names the model.
        key: If set, a call without it gets 401.
        models: If set, any other model gets 404. A mapping's values are what `GET /v1/models`
            lists in OpenRouter's form: (input, output) USD per million tokens, or all of `pricing`.
        delay: Seconds added before the first byte of every reply. Lowering it frees waiting calls.
        streams: False ignores `stream`, as the plainest servers do.
        record: False keeps no `calls`, for long load tests.
        billing: Keeps prompt caches, holds replies to their output caps, and adds up a bill. A
            reply that gives its own `input_tokens` is charged as it is.

    Attributes:
        url: The base URL for OpenAI clients; `root`, without `/v1`, is that for Anthropic's.
        most_at_once: The largest number of calls that were waiting at one time.
    """

    def __init__(
        self,
        answer: Answer | None = None,
        *,
        key: str | None = None,
        models: Sequence[str] | Mapping[str, tuple[float, float] | Object] | None = None,
        delay: float = 0.0,
        streams: bool = True,
        record: bool = True,
        port: int = 0,
        billing: Billing | None = None,
    ) -> None:
        self.answer: Answer = answer or (lambda call: f"Answer from {call.model}.")
        self.key, self.models, self.delay, self.streams = key, models, delay, streams
        self.billing = billing
        self.calls: list[ReceivedCall] = []
        self.count = self.most_at_once = 0
        self._waiting: set[int] = set()
        self._record, self._port = record, port
        self._script: list[tuple[str | None, Reply]] = []

    def script(self, *queued: Reply, model: str | None = None) -> None:
        """Give these replies, in order, to the next calls for `model` (or for any)."""
        self._script += [(model, reply) for reply in queued]

    def reset(self) -> None:
        """Forget the calls so far, and what is left of the script."""
        self.calls, self._script, self._waiting = [], [], set()
        self.count = self.most_at_once = 0

    def __enter__(self) -> Self:
        listener = socket.create_server(("127.0.0.1", self._port), backlog=2048)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.root = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.url = f"{self.root}/v1"
        routes = [
            Route("/{path:path}", self._complete, methods=["POST"]),
            Route("/{path:path}", self._list_models),
        ]
        config = uvicorn.Config(
            Starlette(routes=routes), log_config=None, access_log=False, lifespan="off", ws="none"
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        while not self._server.started and self._thread.is_alive():
            time.sleep(0.005)
        return self

    def __exit__(self, *_: object) -> None:
        self._server.should_exit = True
        self._thread.join()

    async def _list_models(self, http: HttpRequest) -> Response:
        if not http.url.path.endswith("/models"):
            return JSONResponse(replies.error_body(Reply(status=404)), 404)
        listed: list[Object] = [{"id": name, "object": "model"} for name in self.models or ()]
        if isinstance(self.models, Mapping):
            for entry, price in zip(listed, self.models.values(), strict=True):
                if isinstance(price, tuple):
                    price = {"prompt": str(price[0] / 1e6), "completion": str(price[1] / 1e6)}
                entry["pricing"] = price
        return JSONResponse({"object": "list", "data": listed})

    async def _complete(self, http: HttpRequest) -> Response:
        dialect = _DIALECTS.get(http.url.path.rpartition("/")[2])
        try:
            body = msgspec.json.decode(await http.body(), type=Object)
        except (msgspec.DecodeError, ClientDisconnect):
            return JSONResponse(replies.error_body(Reply(status=400)), 400)
        if dialect is None:
            return JSONResponse(replies.error_body(Reply(status=404)), 404)
        model = str(body.get("model"))
        call = ReceivedCall(
            dialect, http.url.path, model, body, dict(http.headers), read_request(body)
        )
        self.count += 1
        serial = self.count
        if self._record:
            self.calls.append(call)
        reply, entries, billing = self._choose(call), dict[bytes, int](), self.billing
        if billing and not reply.failed and reply.input_tokens is None:
            reply, entries = billing.count(dialect, body, reply)
        reply = _with_tokens(reply, call.request)
        if billing and not reply.failed:
            reply, call.cost_usd = billing.charge(body, reply)
        call.reply = reply
        self._waiting.add(id(call))
        self.most_at_once = max(self.most_at_once, len(self._waiting))
        await self._pause(lambda: self.delay + reply.delay)
        self._waiting.discard(id(call))
        if billing:
            billing.keep(entries)
        return self._respond(call, reply, serial)

    def _choose(self, call: ReceivedCall) -> Reply:
        bearer = call.headers.get("authorization", "").removeprefix("Bearer ")
        if self.key is not None and self.key not in (bearer, call.headers.get("x-api-key")):
            return Reply(status=401)
        if self.models is not None and call.model not in self.models:
            return Reply(status=404)
        for position, (model, _) in enumerate(self._script):
            if model in (None, call.model):
                return self._script.pop(position)[1]
        answer = self.answer(call)
        return Reply(answer) if isinstance(answer, str) else answer

    def _respond(self, call: ReceivedCall, reply: Reply, serial: int) -> Response:
        headers = {"x-request-id": f"req_{serial}", **reply.headers}
        body = _BODIES[call.dialect](reply, call.model, serial)
        if reply.raw is None and reply.status == 200 and self.streams and call.body.get("stream"):
            stream = self._stream(call, reply, body)
            return StreamingResponse(stream, headers=headers, media_type="text/event-stream")
        content = json.dumps(replies.error_body(reply) if reply.failed else body).encode()
        call.finished_at = time.monotonic()
        sent = content if reply.raw is None else reply.raw
        return Response(sent, reply.status, headers, "application/json")

    async def _stream(self, call: ReceivedCall, reply: Reply, body: Object) -> AsyncIterator[str]:
        if reply.failed:
            error = json.dumps(replies.error_event(reply, call.dialect))
            lines = [
                ("" if call.dialect == "openai-chat" else "event: error\n") + f"data: {error}\n\n"
            ]
        elif call.dialect == "openai-chat":
            usage = bool((call.body.get("stream_options") or {}).get("include_usage"))
            lines = [f"data: {json.dumps(e)}\n\n" for e in replies.chat_events(body, usage=usage)]
            lines.append("data: [DONE]\n\n")
        else:
            spell = replies.messages_events if "stop_reason" in body else replies.responses_events
            lines = [f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in spell(body)]
        lines = lines[: reply.cut_after]
        for line in lines if reply.chunk_delay else ["".join(lines)]:
            yield line
            await self._pause(lambda: reply.chunk_delay)
        call.finished_at = time.monotonic()

    async def _pause(self, seconds: Callable[[], float]) -> None:
        # In steps, so that a scripted hang does not hold up the end of the `with` block.
        began = time.monotonic()
        while (left := began + seconds() - time.monotonic()) > 0 and not self._server.should_exit:
            await asyncio.sleep(min(left, 0.25))


def _with_tokens(reply: Reply, request: Request) -> Reply:
    written = len(reply.text) + sum(len(n) + len(json.dumps(a)) for n, a in reply.tool_calls)
    output = written // 4 + 1 + reply.thinking_tokens
    return replace(
        reply,
        input_tokens=request.input_tokens if reply.input_tokens is None else reply.input_tokens,
        output_tokens=output if reply.output_tokens is None else reply.output_tokens,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve a mock provider on loopback.")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--delay", type=float, default=0.0, help="seconds before each reply")
    options = parser.parse_args()
    with MockUpstream(delay=options.delay, port=options.port, record=False) as upstream:
        print(upstream.url, flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
