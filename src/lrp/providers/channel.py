"""Calls to one endpoint: within the budget, with retries, and at the pace that it asks for."""

import asyncio
import random
import time
from dataclasses import dataclass, replace
from functools import cache, partial

import msgspec

from lrp.core.prices import Price, PriceTier
from lrp.dialects.request import read_request
from lrp.dialects.to_chat import CHAT, Object, Untranslatable
from lrp.errors import LrpError
from lrp.outcomes.rows import Attempt, Pricing, now
from lrp.providers.budget import Bound, NotSent
from lrp.providers.clients import Clients
from lrp.providers.endpoint import Endpoint
from lrp.providers.exchange import Exchange, exchange
from lrp.providers.prompt import PATHS, Prompt, Wire
from lrp.providers.run import Run, Stopped

ATTEMPTS = 3
BACKOFF_SECONDS = 1.0
MAX_WAIT_SECONDS = 600
UNCAPPED_TOKENS = 1024  # set aside for a call that has no cap
PREFLIGHT_CAP = 16
# Some models think past their output cap. A call runs beside others only if the limit leaves this
# many times its worst case or, once its target has always kept to caps, this many more tokens.
_DOUBT_MARGIN, _LONG_THOUGHT_TOKENS = 32, 16_384
_OVERRUN_MARGIN = 2  # times the dearest call that passed its bounds, since the next may be dearer
# The most that providers ask for writing a cache, for minutes and for an hour, over plain input.
_WRITE_RATES = {"cache_write": 1.25, "cache_write_1h": 2.0}
_REJECTED = (400, 422, 501)
_TEMPLATE_TOKENS, _TOOL_TOKENS, _IMAGE_TOKENS = 64, 512, 8000
_ROW_BYTES, _BYTES_PER_TOKEN, _LONG_ANSWER_TOKENS = 4096, 8, 32_768


@dataclass(frozen=True, repr=False)
class Completion:
    """The attempts at one prompt, and what came of the last."""

    started_at: str
    attempts: list[Attempt]
    last: Exchange

    @property
    def cost_usd(self) -> float | None:
        """The cost of all attempts, or None if that of any is unknown."""
        costs = [cost for attempt in self.attempts if (cost := paid(attempt)) is not None]
        return sum(costs) if len(costs) == len(self.attempts) else None


class Channel:
    """The connections to one endpoint, which close when the run ends.

    Attributes:
        wires: How to send the requests of each dialect; a preflight fills it in.
    """

    def __init__(self, endpoint: Endpoint, run: Run, concurrency: int) -> None:
        self.endpoint, self.run = endpoint, run
        self.concurrency = min(concurrency, endpoint.concurrency or concurrency)
        self.wires: dict[str, Wire] = {}
        self._key = endpoint.key()
        self._has_streamed = self._kept_a_cap = False
        self._slots = asyncio.Semaphore(self.concurrency)
        self._not_before = 0.0
        self._clients: dict[str, Clients] = {}

    def wire(self, dialect: str) -> Wire:
        """Return how a request in `dialect` is sent."""
        spoken = self.endpoint.dialect_for(dialect if dialect in PATHS else CHAT)
        return self.wires.get(dialect) or Wire(spoken, self.endpoint.stream)

    def could_send(self, prompt: Prompt) -> bool:
        """Say whether a prompt can be replayed here, and fits what the limit leaves."""
        try:
            body = prompt.for_endpoint(self.endpoint, self.wire(prompt.dialect))
        except Untranslatable:
            return False
        return most_cost(body, prompt.cap, self.endpoint.pricing) <= self.run.budget.left_usd

    async def ask(self, prompt: Prompt) -> Completion:
        """Send a prompt as this endpoint takes it.

        Until the endpoint has streamed once, a stream that it rejects, which costs nothing, is
        asked for again as a plain reply.

        Raises:
            Untranslatable, NotSent, Stopped: If nothing was sent.
        """
        wire = self.wire(prompt.dialect)
        completion = await self.send(prompt, wire)
        last = completion.last
        rejected = last.http_status in _REJECTED and not last.answer
        if last.error and (
            last.error.status == 402 or "stream" not in (last.error.param or "stream")
        ):
            rejected = False
        if wire.stream and rejected and not self._has_streamed and completion.cost_usd == 0:
            completion = await self.send(prompt, plain := Wire(wire.dialect, stream=False))
            if completion.last.answer:
                self.wires[prompt.dialect] = plain
        return completion

    async def send(self, prompt: Prompt, wire: Wire) -> Completion:
        """Send a prompt in one way, again after a passing failure, up to `ATTEMPTS` times."""
        body = prompt.for_endpoint(self.endpoint, wire)
        async with self._slots:
            started_at, attempts = now(), list[Attempt]()
            while True:
                try:
                    last, attempt = await self._attempt(body, prompt.cap, wire, len(attempts) + 1)
                except (NotSent, Stopped):
                    if not attempts:
                        raise
                    break
                attempts.append(attempt)
                if not last.transient or len(attempts) == ATTEMPTS:
                    break
                if last.retry_after is None:
                    await self.run.sleep(BACKOFF_SECONDS * len(attempts) * random.uniform(0.5, 1))
        return Completion(started_at, attempts, last)

    def stop_if_fatal(self, last: Exchange) -> None:
        """Stop the run if a reply shows that every later call would fail."""
        if last.error and last.error.status in (401, 402):
            cure = "Check the key" if last.error.status == 401 else "Add credit"
            code = f" ({last.error.code})" if last.error.code else ""
            said = f"{self.endpoint.host} answered {last.http_status}{code} for {self.endpoint}"
            self.run.stop(LrpError(f"{said}. {cure}, and run the same command again."))

    async def _attempt(
        self, body: Object, cap: int, wire: Wire, sequence: int
    ) -> tuple[Exchange, Attempt]:
        pricing, budget = self.endpoint.pricing, self.run.budget
        clients = self._clients_for(wire.dialect)
        await self._wait_turn()
        most = most_cost(body, cap, pricing)
        charge = await budget.hold(partial(self._bound, most, cap))
        cost: float | None = 0.0
        doubt, overran = 0.0, False
        try:
            await self._wait_turn()
            cost = None
            last = await exchange(clients, f"/{PATHS[wire.dialect]}", msgspec.json.encode(body))
            attempt = _as_attempt(last, sequence, pricing)
            cost = paid(attempt)
            if pricing and cost is not None and attempt.billed_cost_usd is None and last.usage:
                doubt = (_with_write_rates(pricing.price).bill(last.usage) or 0) - cost
            if cost is not None and last.usage:
                overran = cost + doubt > most or last.usage.output_tokens > cap > 0
                self._kept_a_cap |= cap > PREFLIGHT_CAP
        finally:
            budget.settle(charge, cost, doubt, str(self.endpoint) if overran else None)
        self._has_streamed |= last.streamed
        if self._key and last.error:
            said = {name: getattr(last.error, name) for name in ("code", "param", "message")}
            last.error = replace(
                last.error, **{n: v.replace(self._key, "***") for n, v in said.items()}
            )
        if last.transient and last.retry_after is not None:
            self._slow_down(last.retry_after)
        return last, attempt

    def _clients_for(self, dialect: str) -> Clients:
        if dialect not in self._clients:
            self._clients[dialect] = Clients(self.endpoint, dialect, self.run.timeout)
            self.run.on_close(self._clients[dialect].close)
        return self._clients[dialect]

    def _bound(self, most: float, cap: int) -> Bound:
        """Some models think past their cap, if only at times, and some prices are too low."""
        overrun, pricing = (
            self.run.budget.overruns.get(str(self.endpoint), 0),
            self.endpoint.pricing,
        )
        most = max(most, overrun * _OVERRUN_MARGIN)
        room = most * _DOUBT_MARGIN
        if pricing and self._kept_a_cap and not overrun:
            room = min(room, most + (pricing.price.cost(0, _LONG_THOUGHT_TOKENS) or 0))
        return Bound(most, room, bool(cap) and self.endpoint.honors_max_tokens)

    async def _wait_turn(self) -> None:
        while not self.run.stopped and (wait := self._not_before - time.monotonic()) > 0:
            await self.run.sleep(wait)
        if self.run.stopped:
            raise Stopped

    def _slow_down(self, seconds: float) -> None:
        # The wait holds for every call to this endpoint, not just the one that was told.
        self._not_before = max(self._not_before, time.monotonic() + seconds)
        if seconds > MAX_WAIT_SECONDS:
            asked = f"{self.endpoint.host} asks for a wait of {seconds / 60:.0f} minutes"
            self.run.stop(LrpError(f"{asked}. Run the same command again after that."))


def most_cost(body: Object, cap: int, pricing: Pricing | None) -> float:
    """Return the most that a call can cost: no tokenizer makes more tokens than there are bytes."""
    request = read_request(body)
    content = msgspec.json.encode(body)
    size, hour_cache = len(content), b'"ttl":"1h"' in content
    if request.image_count:  # an image is priced by its area, not by its bytes
        size = request.input_tokens * 4 + request.image_count * _IMAGE_TOKENS
    size += _TEMPLATE_TOKENS + (_TOOL_TOKENS if request.tool_count else 0)
    price = _with_write_rates(pricing.price) if pricing else Price()
    return price.most(size, cap or UNCAPPED_TOKENS, hour_cache=hour_cache) or 0.0


@cache
def _with_write_rates(price: Price) -> Price:
    """Return a price with the dearest usual rate for each kind of cache write that it omits."""

    def filled(tier: Price) -> Price:
        usual = {name: (tier.input or 0) * times for name, times in _WRITE_RATES.items()}
        return Price(**usual | tier.rates(), tiers=())

    sizes = [tier.above_tokens for tier in price.tiers]
    tiers = tuple(PriceTier(size, filled(price.at(size + 1))) for size in sizes)
    return msgspec.structs.replace(filled(price.at(0)), tiers=tiers)


def row_bytes(cap: int) -> int:
    """Return the disk space to hold for the row of an answer with this cap."""
    return _ROW_BYTES + _BYTES_PER_TOKEN * min(cap or _LONG_ANSWER_TOKENS, _LONG_ANSWER_TOKENS)


def paid(attempt: Attempt) -> float | None:
    """Return what an attempt cost: as billed, else as computed, else None."""
    return attempt.cost_usd if attempt.billed_cost_usd is None else attempt.billed_cost_usd


def _as_attempt(result: Exchange, sequence: int, pricing: Pricing | None) -> Attempt:
    usage = result.usage
    return Attempt(
        sequence=sequence,
        status=result.status,
        error_class=result.error_class,
        http_status=result.http_status,
        duration_ms=result.duration_ms,
        ttfb_ms=result.ttfb_ms,
        usage=usage,
        cost_usd=0.0 if result.free else pricing.price.bill(usage) if pricing else None,
        billed_cost_usd=result.answer.billed_usd if result.answer else None,
    )
