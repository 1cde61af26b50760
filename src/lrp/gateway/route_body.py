"""Write the `/route` and `/feedback` bodies that a remote policy is sent."""

from collections.abc import Iterator
from typing import Any

from lrp.core.decision import Offer
from lrp.core.prices import Price
from lrp.dialects.turns import read_content, read_turns
from lrp.gateway.advice import Question
from lrp.ledger.rows import Entry
from lrp.outcomes.rows import now
from lrp.policy.wire import FEEDBACK_VERSION

Object = dict[str, Any]


def route_body(question: Question) -> Object:
    """Describe a request and its eligible targets; its content only if that may be shared."""
    request, call = question.request, question.call
    modalities = ["text", "image"] if request.image_count else ["text"]
    needs = {
        "tools": request.tool_count,
        "structured_outputs": request.structured_output,
        "reasoning": request.reasoning_requested,
        "max_tokens": request.max_tokens,
    }
    return {
        "group": call.group,
        "targets": [_target(offer, question.dialect) for offer in call.offers or ()],
        "context": _context(question),
        "caller": _present(project=call.project, environment=call.environment or None),
        "inputModalities": modalities,
        "requirements": [*modalities, *(name for name, needed in needs.items() if needed)],
        "now": now(),
        "detail": True,
        **(_content(question) if question.share_content else {}),
    }


def feedback_bodies(entry: Entry, conversation_key: str) -> Iterator[Object]:
    """Describe each attempt that ended with a status."""
    for attempt in entry.attempts:
        if attempt.status is None:
            continue
        read, written = attempt.usage.input_tokens, attempt.usage.output_tokens
        usage = None
        if read is not None and written is not None:
            usage = {"inputTokens": read, "outputTokens": written, "totalTokens": read + written}
        yield _present(
            schemaVersion=FEEDBACK_VERSION,
            requestId=entry.request_id,
            group=entry.group,
            conversationKey=conversation_key or None,
            status=attempt.status,
            errorClass=attempt.error_class,
            classLabel=entry.label,
            selectedTarget=attempt.target._asdict(),
            usage=usage,
            costUsd=_present(total=attempt.cost_usd) or None,
            latencyMs=round(attempt.latency_ms or 0),
            ttfbMs=None if attempt.ttfb_ms is None else round(attempt.ttfb_ms),
            completedAt=now(),
        )


def _target(offer: Offer, dialect: str) -> Object:
    price = offer.price or Price()
    sight = {True: ["text", "image"], False: ["text"], None: None}[offer.accepts_images]
    return _present(
        **offer.target._asdict(),
        dialect=dialect,
        baseUrl="",  # no policy needs it, and some hold a credential
        weight=1,
        keyConfigured=True,
        toolSupport={},
        reasoning={},
        inputPricePerMillionUsd=price.input,
        outputPricePerMillionUsd=price.output,
        cachedInputPricePerMillionUsd=price.cached_input,
        inputModalities=sight,
        contextWindow=offer.context_window,
    )


def _context(question: Question) -> Object:
    request, call, cache = question.request, question.call, question.call.cache
    return _present(
        model=call.group,
        dialect=question.dialect,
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
        stopCount=request.stop_count or None,
        reasoning={"requested": True} if request.reasoning_requested else None,
        conversationKey=call.conversation_key or None,
        conversationKeySource=question.key_source,
        servedTarget=call.served._asdict() if call.served else None,
        warmTarget=cache.target._asdict() if cache and cache.target else None,
        promptCacheState="warm" if cache else None,
        cachedInputTokens=cache.tokens if cache else None,
        uncachedInputTokens=max(request.input_tokens - (cache.tokens or 0), 0) if cache else None,
    )


def _content(question: Question) -> Object:
    """Give the content in each of the forms that a service may read."""
    body = question.body
    turns = read_turns(body.get("messages") or body.get("input") or body.get("prompt"))
    preamble = read_content("system", body.get("system") or body.get("instructions"))
    system = "\n".join(t.text for t in (preamble, *turns) if t.role == "system" and t.text)
    spoken = [turn for turn in turns if turn.role != "system"]
    request = _present(
        model=question.call.group,
        system=system or None,
        messages=[{"role": turn.role, "content": turn.text} for turn in spoken],
        tools=body.get("tools"),
        max_tokens=question.request.max_tokens or None,
        temperature=body.get("temperature"),
        reasoning={"requested": True} if question.request.reasoning_requested else {},
        raw={"model": question.call.group, **body},
    )
    return {"request": request, "text": "\n".join(f"{turn.role}: {turn.text}" for turn in spoken)}


def _present(**fields: Any) -> Object:
    return {name: value for name, value in fields.items() if value is not None}
