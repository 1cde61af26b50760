"""Write the `/route` and `/feedback` bodies that a remote policy is sent."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from lrp.core.decision import Call, Offer
from lrp.core.price_formats import to_wire
from lrp.core.prices import Price
from lrp.core.trace import Trace
from lrp.dialects.request import Request
from lrp.dialects.to_chat import Object
from lrp.dialects.turns import read_content, read_turns
from lrp.outcomes.rows import now
from lrp.policy.wire import FEEDBACK_VERSION


class RouteQuery(NamedTuple):
    """One request, with the eligible targets in `call.offers`.

    Attributes:
        key_source: Where `call.conversation_key` comes from, in the wire's words.
        body: The provider's part of the caller's body, if it may leave this process.
    """

    request: Request
    call: Call
    dialect: str
    key_source: str
    body: Mapping[str, Any] | None

    def __repr__(self) -> str:
        return f"RouteQuery({self.request!r})"


def route_body(query: RouteQuery) -> Object:
    """Describe a request and its eligible targets; its content only if that may be shared."""
    request, call = query.request, query.call
    modalities = ["text", "image"] if request.image_count else ["text"]
    needs = {
        "tools": request.tool_count,
        "structured_outputs": request.structured_output,
        "reasoning": request.reasoning_requested,
        "max_tokens": request.max_tokens,
    }
    return {
        "group": call.group,
        "targets": [_target(offer, query.dialect) for offer in call.offers or ()],
        "context": _context(query),
        "caller": _present(project=call.project, environment=call.environment or None),
        "inputModalities": modalities,
        "requirements": [*modalities, *(name for name, needed in needs.items() if needed)],
        "now": now(),
        "detail": True,
        **(_content(query, query.body) if query.body is not None else {}),
    }


def feedback_bodies(trace: Trace) -> Iterator[Object]:
    """Describe each attempt that ended with a status."""
    for attempt in trace.attempts:
        if attempt.http_status is None:
            continue
        usage = None
        if attempt.usage:
            read, written = attempt.usage.input_tokens, attempt.usage.output_tokens
            usage = {"inputTokens": read, "outputTokens": written, "totalTokens": read + written}
        yield _present(
            schemaVersion=FEEDBACK_VERSION,
            requestId=trace.request_id,
            group=trace.group,
            conversationKey=(trace.mode == "enforce" and trace.conversation_key) or None,
            status=attempt.http_status,
            errorClass=attempt.error_class,
            classLabel=(trace.decision and trace.decision.label) or None,
            selectedTarget=attempt.target._asdict(),
            usage=usage,
            costUsd=_present(total=attempt.cost_usd) or None,
            latencyMs=round(attempt.duration_ms or 0),
            ttfbMs=None if attempt.ttfb_ms is None else round(attempt.ttfb_ms),
            completedAt=now(),
        )


def to_json(value: Any) -> bytes:
    """Encode what a caller sent, with a question mark for any lone surrogate."""
    text = json.dumps(
        value, ensure_ascii=False, separators=(",", ":"), default=lambda part: part.model_dump()
    )
    return text.encode("utf-8", "replace")


def _target(offer: Offer, dialect: str) -> Object:
    sight = {True: ["text", "image"], False: ["text"], None: []}[offer.accepts_images]
    others = ["file"] * bool(offer.accepts_files) + ["audio"] * bool(offer.accepts_audio)
    return _present(
        **offer.target._asdict(),
        dialect=dialect,
        baseUrl="",  # no policy needs it, and some hold a credential
        weight=1,
        keyConfigured=True,
        toolSupport={},
        reasoning={},
        **to_wire(offer.price or Price()),
        inputModalities=[*(sight or ["text"]), *others] if sight or others else None,
        contextWindow=offer.context_window,
        maxOutputTokens=offer.max_output_tokens,
    )


def _context(query: RouteQuery) -> Object:
    request, call, cache = query.request, query.call, query.call.cache
    return _present(
        model=call.group,
        dialect=query.dialect,
        estimatedTokens=request.input_tokens,
        textChars=request.text_bytes,
        hasTools=bool(request.tool_count),
        hasStructuredOutput=request.structured_output,
        temperatureSet=request.temperature_set,
        stream=request.stream,
        systemChars=request.system_bytes or None,
        messageCount=request.message_count or None,
        imageCount=request.image_count or None,
        toolCount=request.tool_count or None,
        maxTokens=request.max_tokens or None,
        lowersMaxTokens=(call.lowers_cap and bool(request.max_tokens)) or None,
        stopCount=request.stop_count or None,
        reasoning={"requested": True} if request.reasoning_requested else None,
        conversationKey=call.conversation_key or None,
        conversationKeySource=query.key_source,
        claimedWorkload=call.claimed_workload or None,
        servedTarget=call.served._asdict() if call.served else None,
        warmTarget=cache.target._asdict() if cache and cache.target else None,
        promptCacheState="warm" if cache else None,
        cachedInputTokens=cache.tokens if cache else None,
        uncachedInputTokens=max(request.input_tokens - (cache.tokens or 0), 0) if cache else None,
    )


def _content(query: RouteQuery, body: Mapping[str, Any]) -> Object:
    """Give the content in each of the forms that a service may read."""
    turns = read_turns(body.get("messages") or body.get("input") or body.get("prompt"))
    preamble = read_content("system", body.get("system") or body.get("instructions"))
    system = "\n".join(t.text for t in (preamble, *turns) if t.role == "system" and t.text)
    spoken = [turn for turn in turns if turn.role != "system"]
    request = _present(
        model=query.call.group,
        system=system or None,
        messages=[{"role": turn.role, "content": turn.text} for turn in spoken],
        tools=body.get("tools"),
        max_tokens=query.request.max_tokens or None,
        temperature=body.get("temperature"),
        reasoning={"requested": True} if query.request.reasoning_requested else {},
        raw={"model": query.call.group, **body},
    )
    return {"request": request, "text": "\n".join(f"{turn.role}: {turn.text}" for turn in spoken)}


def _present(**fields: Any) -> Object:
    return {name: value for name, value in fields.items() if value is not None}
