"""`Policy`: the library's face of the router."""

import inspect
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from numbers import Integral
from pathlib import Path
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from lrp.bundle.store import Bundle
from lrp.core.decision import ANY_GROUP, CacheHit, Call, Decision, Offer
from lrp.core.targets import Target, as_target
from lrp.core.trace import Attempt, Trace, failure_of
from lrp.dialects.answers import MALFORMED, ReportedError, read_answer
from lrp.dialects.request import CAPS, Body, Request, read_request, with_cap
from lrp.dialects.turns import plain
from lrp.errors import InputError, NoAnswer
from lrp.policy.config import Config
from lrp.policy.memory import State
from lrp.policy.source import live_folder
from lrp.policy.wire import read_route_body
from lrp.runtime.loading import LoadedPolicy, PolicySource
from lrp.runtime.router import Plan, Router
from lrp.runtime.shared_state import open_state

_PLAIN_CALL = Call()

_B = TypeVar("_B", bound=Body)


class Policy:
    """Decides which target serves a request, and can make the call. Thread-safe.

    Example:
        >>> policy = Policy.load("policy")
        >>> model = policy.route("What is 17 plus 26?").model
    """

    def __init__(self, router: Router) -> None:
        self.router = router

    @classmethod
    def load(
        cls,
        path: Path | str,
        *,
        config: Path | str | Config | None = None,
        trust: Path | str | None = None,
        require_signed: bool = False,
        state: State | None = None,
        live: bool = True,
    ) -> Self:
        """Load a policy, checking every byte of its bundle. Nothing is downloaded.

        Args:
            path: A folder written by `lrp fit`, a store, or a bundle folder.
            config: Takes the place of the folder's `lrp.yaml`.
            trust: The trust store, which a signed bundle needs.
            state: Where pins and latency evidence live; by default as `state_url` says.
            live: False only to examine a policy: it then follows no store and shares no state.

        Raises:
            BundleError, ConfigError: If either part is missing or wrong.
        """
        if not isinstance(config, str | Path | Config | None):
            raise InputError(f"`config` is the path of an lrp.yaml, not a {type(config).__name__}.")
        path, config = Path(path).absolute(), _absolute(config)
        source = PolicySource(path, config, _absolute(trust), require_signed)
        router = Router({ANY_GROUP: source}, make_state=lambda config: state or open_state(config))
        if live:
            router.start(following=live_folder(path) != path)
        else:
            router.use(ANY_GROUP, LoadedPolicy(*source.load(source.locate()), state))
        return cls(router)

    @property
    def bundle(self) -> Bundle:
        """The live bundle."""
        return self.router.policy_of(ANY_GROUP).bundle

    @property
    def config(self) -> Config:
        """The live configuration."""
        return self.router.policy_of(ANY_GROUP).config

    @property
    def version(self) -> str:
        """The live bundle's version."""
        return self.bundle.manifest.version

    def route(self, body: Body, call: Call | None = None) -> Decision:
        """Decide one request.

        Args:
            body: A prompt, a list of messages, or a Chat, Responses, Messages or `/route` dict.
            call: The group, the project and the targets on offer. By default, every target of
                the bundle is offered at the bundle's price.

        Raises:
            InputError: If the body is none of these.
            RoutingError: If the group is unknown, or no offered target can serve.
        """
        decision = self.router.plan(*_read(body, call)).decision
        assert decision is not None
        return decision

    def route_batch(self, bodies: Iterable[Body], call: Call | None = None) -> list[Decision]:
        """Decide many requests, in order; faster than `route` on each, and with no deadline."""
        one = isinstance(bodies, str | bytes | Mapping) or not isinstance(bodies, Iterable)
        if one or hasattr(bodies, "columns"):
            raise InputError(
                f"route_batch takes a list of requests, not a {type(bodies).__name__}. Give one "
                'request to `route`, and of a data frame one column, as frame["prompt"].'
            )
        items = []
        for number, body in enumerate(bodies, 1):
            try:
                items.append(_read(body, call))
            except InputError as error:
                raise InputError(f"Request {number}: {error}") from None
        return self.router.decide_batch(items)

    def explain(self, body: Body, call: Call | None = None) -> dict[str, Any]:
        """Return what `route` would decide, with the numbers behind it. No state changes."""
        return self.router.explain(*_read(body, call))[1]

    def run(self, body: _B, ask: Callable[[Target, _B], Any], call: Call | None = None) -> Trace:
        """Decide a request, ask the chosen target, and fall back in order while `ask` raises.

        Args:
            ask: Given a target and `body`, returns text or the provider's response: a dict, or
                an object of the OpenAI or Anthropic SDK. It must send the body that it is given,
                which is a copy with a lower output cap for a target that needs one.

        Raises:
            NoAnswer: If every target failed.
        """
        run = _PlanRun(self.router.plan(*_read_to_run(body, call)), ask)
        for offer, sent in run.steps(body):
            with run.attempt(offer):
                run.response = ask(offer.target, sent)
        self.router.record(run.plan, run.trace)
        return run.result()

    async def arun(
        self, body: _B, ask: Callable[[Target, _B], Awaitable[Any]], call: Call | None = None
    ) -> Trace:
        """Do as `run`, with an `ask` that is async."""
        run = _PlanRun(await self.router.aplan(*_read_to_run(body, call)), ask)
        for offer, sent in run.steps(body):
            with run.attempt(offer):
                asked = ask(offer.target, sent)
                run.response = await asked if inspect.isawaitable(asked) else asked
        await self.router.arecord(run.plan, run.trace)
        return run.result()

    def observe(
        self,
        *,
        group: str = ANY_GROUP,
        target: Target,
        status: int,
        latency_ms: float | None = None,
        ttfb_ms: float | None = None,
        conversation_key: str = "",
    ) -> None:
        """Learn from a call that you made who served it and how fast. `run` does this itself."""
        if not (isinstance(status, Integral) and isinstance(conversation_key, str)):
            raise InputError("`status` is a number, such as 200, and `conversation_key` a string.")
        attempt = Attempt.reported(as_target(target), status, latency_ms, ttfb_ms)
        self.router.observe(group, attempt, conversation_key)

    def reload(self) -> None:
        """Read the policy's files again. If that raises, the old policy stays."""
        self.router.reload(ANY_GROUP)

    def metrics(self) -> str:
        """Return the counts of decisions and the drift of the traffic, as Prometheus text."""
        from lrp.runtime.metrics import Exposition

        status = self.router.status()
        return Exposition(status.counts, [status]).text().decode()


class _PlanRun:
    """Follows a plan: asks its offers in turn, until one has answered."""

    def __init__(self, plan: Plan, ask: object) -> None:
        if not callable(ask):
            raise InputError("`ask` must be a function of a target and the body.")
        self.plan, self.trace = plan, plan.trace()
        self.response: Any = None
        self._failure: Exception | None = None

    def steps(self, body: Any) -> Iterator[tuple[Offer, Any]]:
        """Yield the offer to ask next, with the body for it."""
        began, decision = time.perf_counter(), self.plan.decision
        for index in self.plan.steps:
            if self.trace.target is None:
                cap = decision.estimates[index].max_tokens if decision else None
                yield self.plan.offers[index], with_cap(body, cap) if cap else body
        self.trace.duration_ms = (time.perf_counter() - began) * 1000

    @contextmanager
    def attempt(self, offer: Offer) -> Iterator[None]:
        """Record the call that the block makes, which sets `response` or raises."""
        trace, began = self.trace, time.perf_counter()
        attempt = trace.add_attempt(offer.target)
        try:
            yield
            with suppress(*MALFORMED):  # text, or a stream: it is the answer, of unknown usage
                answer = read_answer(plain(self.response))
                attempt.charge(answer.usage, offer.price, answer.billed_usd)
                attempt.status = "refused" if answer.refused else "ok"
        except Exception as error:
            self._failure = error
            if isinstance(error, ReportedError):  # it may have failed after tokens were paid for
                attempt.charge(error.usage, offer.price, None)
            attempt.status, attempt.http_status, attempt.error_class = failure_of(error)
        else:
            _check_response(self.response)
            trace.target, trace.response = offer.target, self.response
        attempt.duration_ms = (time.perf_counter() - began) * 1000

    def result(self) -> Trace:
        if self.trace.target is not None:
            return self.trace
        self.trace.error_class = type(self._failure).__name__
        failures = ", ".join(f"{a.target} ({a.error_class})" for a in self.trace.attempts)
        error = NoAnswer(f"Every target failed: {failures}.")
        error.trace = self.trace
        raise error from self._failure


def _check_response(response: Any) -> None:
    if inspect.iscoroutine(response):
        response.close()
        raise InputError("`ask` is async. Use `await policy.arun(body, ask)`.")
    if response is None:
        raise InputError("`ask` returned None. Return the answer, or raise to try the next target.")


def _absolute(path: Any) -> Any:
    """Fix a path now: a reload must not depend on where the program has moved since."""
    return Path(path).absolute() if isinstance(path, Path | str) else path


def _read(body: Body, call: Call | None) -> tuple[Request, Call]:
    if call is not None:
        call = _checked(call)
    if not isinstance(body, str) and isinstance(body, Mapping) and {"targets", "group"} <= {*body}:
        request, own_call = read_route_body(body)
        return request, call or own_call
    return read_request(body, strict=True), call or _PLAIN_CALL


def _read_to_run(body: Body, call: Call | None) -> tuple[Request, Call]:
    """We lower a cap ourselves, where it stands in a provider's body and not in a `/route` one."""
    request, call = _read(body, call)
    if request.max_tokens:
        call = replace(call, lowers_cap=isinstance(body, Mapping) and any(map(body.get, CAPS)))
    return request, call


def _checked(call: Call) -> Call:
    if not isinstance(call, Call):
        raise InputError(f"`call` must be an lrp.Call, not {type(call).__name__}.")
    names: tuple[str, ...] = call.group, call.project, call.environment, call.conversation_key
    names += call.workload, call.claimed_workload, call.dialect
    if not all(isinstance(name, str) for name in names):
        raise InputError(
            "A call's group, project, environment, workload, dialect and conversation_key are "
            "strings."
        )
    given = call.offers
    if isinstance(given, str | Target | Mapping) or not isinstance(given, Iterable | None):
        raise InputError("A call's `offers` is a list of lrp.Offer or of names.")
    if not isinstance(call.cache, CacheHit | None):
        raise InputError("A call's `cache` must be an lrp.CacheHit.")
    cache = call.cache and replace(
        call.cache, target=call.cache.target and as_target(call.cache.target)
    )
    offers = None if given is None else [o if isinstance(o, Offer) else Offer(o) for o in given]
    return replace(call, offers=offers, cache=cache, served=call.served and as_target(call.served))
