"""`Policy`: the library's face of the router."""

import inspect
import logging
import math
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from lrp.bundle.store import Bundle
from lrp.core.decision import ANY_GROUP, CacheHit, Call, Decision, Offer
from lrp.core.targets import Target, as_target
from lrp.core.trace import Attempt, Trace
from lrp.dialects.request import CAPS, Body, Request, read_request
from lrp.errors import InputError
from lrp.graders.own import GRADER_SECONDS, FunctionGrader
from lrp.graders.protocol import Grader
from lrp.policy.config import Config
from lrp.policy.memory import State
from lrp.policy.source import live_folder
from lrp.policy.wire import read_route_body
from lrp.runtime.calls import LibraryCalls
from lrp.runtime.loading import NEEDS_CHECK, LoadedPolicy, PolicySource
from lrp.runtime.router import Router
from lrp.runtime.shared_state import open_state
from lrp.runtime.walk import TeamCheck, Walk, wants_one_answer

_PLAIN_CALL = Call()

_B = TypeVar("_B", bound=Body)
_log = logging.getLogger(__name__)


class Policy:
    """Decides which target serves a request, and can make the call. Thread-safe.

    Example:
        >>> policy = Policy.load("policy")
        >>> model = policy.route("What is 17 plus 26?").model
    """

    def __init__(self, router: Router) -> None:
        self.router = router
        self._warned_of: LoadedPolicy | None = None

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

    def run(
        self,
        body: _B,
        ask: Callable[[Target, _B], Any],
        call: Call | None = None,
        *,
        check: Grader | None = None,
        check_timeout: float = GRADER_SECONDS,
        timeout: float = math.inf,
    ) -> Trace:
        """Decide a request, ask the chosen target, and fall back in order while `ask` raises.

        If the policy has a cascade, further targets may be asked. The trace has the one answer
        that is accepted, and the cost of them all.

        Args:
            ask: Given a target and `body`, returns text or the provider's response: a dict, or
                an object of the OpenAI or Anthropic SDK. It must send the body that it is given,
                which is a copy with a lower output cap for a target that needs one.
            check: Your own test of an answer, written like a grader. With no cascade, an answer
                that fails it gives way to the anchor's.
            check_timeout: The seconds after which a check is abandoned, with no verdict.
            timeout: The seconds after which the best answer so far is returned, if there is one.

        Raises:
            NoAnswer: If every target failed.
        """
        own_check = _team_check(check, check_timeout, timeout)
        plan = self.router.plan(*_read_to_run(body, call, checks=bool(own_check)))
        calls = LibraryCalls(plan, body, ask)
        accepted = self._walk(calls, own_check, timeout).follow(calls.make)
        self.router.record(plan, calls.close(accepted))
        return calls.result()

    async def arun(
        self,
        body: _B,
        ask: Callable[[Target, _B], Awaitable[Any]],
        call: Call | None = None,
        *,
        check: Grader | None = None,
        check_timeout: float = GRADER_SECONDS,
        timeout: float = math.inf,
    ) -> Trace:
        """Do as `run`, with an `ask` that is async. It is cancelled at the `timeout`."""
        own_check = _team_check(check, check_timeout, timeout)
        plan = await self.router.aplan(*_read_to_run(body, call, checks=bool(own_check)))
        calls = LibraryCalls(plan, body, ask)
        accepted = await self._walk(calls, own_check, timeout).afollow(calls.amake)
        await self.router.arecord(plan, calls.close(accepted))
        return calls.result()

    def _walk(self, calls: LibraryCalls, check: TeamCheck | None, seconds: float) -> Walk:
        policy = self.router.policy_of(ANY_GROUP)
        if not check and policy is not self._warned_of and policy.needs_check:
            self._warned_of = policy
            _log.warning("%s Give `run` that check as check=.", NEEDS_CHECK)
        return Walk(calls.plan, calls.trace, self.router.counts, calls.body, check, seconds)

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


def _team_check(check: Grader | None, seconds: float, timeout: float) -> TeamCheck | None:
    if not all(isinstance(limit, Real) and limit > 0 for limit in (seconds, timeout)):
        raise InputError("`timeout` and `check_timeout` are numbers of seconds above 0.")
    if check is None:
        return None
    try:
        with suppress(ValueError):  # a function written in C may have no signature
            inspect.signature(check).bind(None, None)
    except TypeError:
        raise InputError("`check` must be a function of (request, response).") from None
    seconds = min(seconds, threading.TIMEOUT_MAX)
    return TeamCheck(FunctionGrader(check, timeout=seconds), seconds)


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


def _read_to_run(body: Body, call: Call | None, *, checks: bool) -> tuple[Request, Call]:
    """We lower a cap ourselves, where it stands in a provider's body and not in a `/route` one."""
    request, call = _read(body, call)
    if request.max_tokens:
        call = replace(call, lowers_cap=isinstance(body, Mapping) and any(map(body.get, CAPS)))
    cascades = wants_one_answer(body) and not call.shadow
    return request, replace(call, cascades=cascades, checks=cascades and checks)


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
