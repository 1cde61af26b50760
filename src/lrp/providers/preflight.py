"""A tiny call before the real ones. It finds a wrong key, URL or model while that costs nothing,
and learns which dialects the endpoint speaks and whether it streams."""

from collections.abc import Iterable

from lrp.dialects.to_chat import CHAT
from lrp.errors import ConfigError
from lrp.providers.budget import NotSent
from lrp.providers.channel import PREFLIGHT_CAP, Channel
from lrp.providers.exchange import Exchange
from lrp.providers.prompt import Prompt, Wire

PREFLIGHT_PROMPT = "Reply with the word OK."
_PROMPT = Prompt({"messages": [{"role": "user", "content": PREFLIGHT_PROMPT}]}, cap=PREFLIGHT_CAP)
_NOT_ABOUT_STREAMS = (401, 402, 403, 404, 405, 429)


async def preflight(channel: Channel, prompts: Iterable[Prompt], *, advice: str = "") -> None:
    """Fill in `channel.wires` for these prompts. If none could be sent, it makes no call.

    Raises:
        ConfigError: If the endpoint cannot be used. A busy or failing one only gives a notice.
    """
    dialects: set[str] = set()
    for prompt in prompts:
        if prompt.dialect not in dialects and channel.could_send(prompt):
            dialects.add(prompt.dialect)
    tried: dict[str, tuple[Wire, Exchange]] = {}
    unanswered: dict[str | None, Exchange] = {}
    try:
        for dialect in sorted(dialects):
            own = channel.wire(dialect).dialect
            for spoken in dict.fromkeys([own, channel.endpoint.dialect or CHAT]):
                if spoken not in tried:
                    tried[spoken] = await _try(channel, spoken)
                wire, result = tried[spoken]
                if result.answer:
                    break
            channel.wires[dialect] = wire
            if not result.answer:
                unanswered.setdefault(result.error_class, result)
    except NotSent:  # with no money for this, the real calls will be refused too
        pass
    for result in unanswered.values():
        _report_failure(channel, result, advice)


async def _try(channel: Channel, dialect: str) -> tuple[Wire, Exchange]:
    wire, plain = Wire(dialect, channel.endpoint.stream), Wire(dialect, stream=False)
    first = (await channel.send(_PROMPT, wire)).last
    if first.answer and not first.streamed:
        return plain, first
    unreached = first.error_class in ("connection_failed", "timeout")
    settled = unreached or (first.error and first.error.status in _NOT_ABOUT_STREAMS)
    if not wire.stream or settled or (first.answer and first.answer.usage):
        return wire, first
    # Some servers cannot stream, and some count tokens only when they do not.
    second = (await channel.send(_PROMPT, plain)).last
    better = second.answer and (second.answer.usage or not first.answer)
    return (plain, second) if better else (wire, first)


def _report_failure(channel: Channel, result: Exchange, advice: str) -> None:
    endpoint, code = channel.endpoint, result.error.status if result.error else result.http_status
    if result.transient and result.error_class != "connection_failed":
        channel.run.observer.notice(
            f"Warning: the preflight call to {endpoint} ended in {result.error_class}; going on."
        )
        return
    if code in (401, 403):
        variable = endpoint.key_variable
        cure = f"Check the key in {variable}." if variable else "Name its key with `api_key_env`."
    elif code is None:
        cure = "Check the URL, and that the server is running."
    elif code == 402:
        cure = "Add credit."
    else:
        # The prompt was ours, so the provider's words cannot hold the user's content.
        words = "".join(filter(str.isprintable, result.error.message[:200] if result.error else ""))
        cure = f"Check the model name {endpoint.model!r}, and that the URL ends as in /v1."
        cure = f"It said {words!r}. {cure}" if words else cure
    raise ConfigError(
        f"The preflight call to {endpoint} at {endpoint.host} ended in {result.error_class}. "
        f"{cure}{advice} No request has been sent."
    )
