"""Split conversations between the policy and the anchor, by a keyed hash."""

import hmac
import logging
import secrets
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from lrp.core.decision import Call
from lrp.core.trace import Trace
from lrp.dialects.needs import Need
from lrp.dialects.request import Request
from lrp.errors import LrpError, UnknownGroup
from lrp.gateway.settings import Mode
from lrp.gateway.site_router import SiteRouter
from lrp.ledger.database import Database
from lrp.ledger.records import conversation_hash
from lrp.ledger.schema import requests
from lrp.policy.memory import LAST_CALL_TTL_S, State
from lrp.runtime.router import Router
from lrp.runtime.shared_state import SharedState
from lrp.site.messages import Control

_RECALLED_ROWS = 20_000
_RANDOM_DIGITS, _CHECK_DIGITS = 20, 12

log = logging.getLogger("lrp.gateway")


class Arm(NamedTuple):
    """Where a rollout puts one request.

    Attributes:
        mode: ``enforce`` if the policy routes it. In the others, the anchor alone may serve.
        key: A keyed hash of the caller's API key.
        chance: The chance that its conversation had of being routed; None if nothing is.
    """

    mode: Mode
    control: Control
    key: str
    session: str
    chance: float | None
    request_id: str

    def describe(self, trace: Trace) -> None:
        """Note it in the request's trace."""
        trace.request_id, trace.session = self.request_id, self.session
        if self.chance is not None:
            trace.arm = "routed" if self.mode == "enforce" else "control"
            trace.arm_chance, trace.policy_name = self.chance, self.control.policy


class Rollout:
    """Routes a fixed share of the conversations or, with a `SiteRouter`, the share that it says.

    Attributes:
        site: That router, if there is one.
    """

    def __init__(self, router: Router, share: float = 0.0, secret: str = "") -> None:
        self.site = router if isinstance(router, SiteRouter) else None
        self._router, self._secret = router, secret.encode(errors="replace")
        self._fixed = Control(share=share, tool_share=share)

    async def assign(
        self, request: Request, call: Call, metadata: Mapping[str, Any], mode: Mode
    ) -> Arm | None:
        """Return a request's arm; None if its group is held back from a rollout by hand."""
        if not self.site and mode != "enforce":
            return None
        control = self.site.control(call.group) if self.site else self._fixed
        auth, chance = metadata["user_api_key_auth"], None
        request_id = self._new_id(key := self.key_of(auth))
        if named := metadata.get("session_id"):  # with no group, so that side calls share it
            session = self.session_of(key, str(named))
        else:
            opening = request.opening or request_id
            session = self._hash("opening", key, str(auth.end_user_id), opening)
        if self.site and not control.policy:
            mode, control = "baseline", Control(learn_rate=control.learn_rate)
        if mode == "enforce":
            chance = await self._chance(request, call, control)
            mode = "enforce" if int(session[:13], 16) / 16**13 < chance else "shadow"
        elif request.tool_count:  # a promotion must not take over this turn's loop
            await self._chance(request, call, Control())
        return Arm(mode, control, key, session, chance, request_id)

    def key_of(self, auth: Any) -> str:
        """Return the hash that stands for an API key."""
        return self._hash("key", str(auth.api_key), str(auth.team_id))

    def session_of(self, key: str, name: str) -> str:
        """Return the hash that stands for a session which that key has named."""
        return self._hash("session", key, name)

    def is_own(self, key: str, request_id: str) -> bool:
        """Say whether an id was given to that key, by any gateway that has our secret."""
        expected = self._signed(key, request_id[:-_CHECK_DIGITS])
        return hmac.compare_digest(expected.encode(), request_id.encode(errors="replace"))

    def recall(self, ledger: str) -> None:
        """Learn the shares at which tool loops began before this start, which may raise them."""
        since, row = datetime.now(UTC) - timedelta(seconds=LAST_CALL_TTL_S), requests.c
        query = sa.select(row.group_name, row.conversation, row.mode, row.arm_chance)
        query = query.where(row.started_at > since, row.tool_count > 0)
        query = query.order_by(row.started_at.desc()).limit(_RECALLED_ROWS)
        rows: Sequence[Any] = ()
        try:
            with closing(Database(ledger)) as database, database.transaction() as connection:
                rows = connection.execute(query).all()
        except LrpError as error:
            log.warning("%s A tool loop from before this start may change its arm.", error)
        for group, conversation, mode, chance in reversed(rows):
            with suppress(UnknownGroup):
                state = self._router.memory_of(group).state
                if not isinstance(state, SharedState):  # which has kept them
                    share = float(mode == "enforce") if chance is None else chance
                    state.put(f"share:{conversation}", str(share), LAST_CALL_TTL_S)

    async def _chance(self, request: Request, call: Call, control: Control) -> float:
        state = self._router.memory_of(call.group).state
        job = partial(_share_for, request, call, control, state)
        return await state.run(job, time.monotonic()) if isinstance(state, SharedState) else job()

    def _new_id(self, key: str) -> str:
        return self._signed(key, f"lrp_{secrets.token_hex(_RANDOM_DIGITS // 2)}")

    def _signed(self, key: str, start: str) -> str:
        return start + self._hash("request", key, start)[:_CHECK_DIGITS]

    def _hash(self, *parts: str) -> str:
        secret = self.site.secret if self.site else self._secret
        return hmac.digest(secret, "\0".join(parts).encode(errors="replace"), "sha256").hex()[:32]


def _share_for(request: Request, call: Call, control: Control, state: State) -> float:
    """Return the share that applies to a request. A fall applies at once, and a rise later.

    A conversation with tools keeps the share at which its turn began, for the steps of the loop,
    side calls and subtasks. Only a person's next turn in the thread that began it takes a rise.
    """
    has_tools = request.tool_count or request.in_tool_loop
    share = min(control.share, control.tool_share)
    if not call.conversation_key:
        return share if has_tools else control.share
    key = f"share:{conversation_hash(call.conversation_key)}"
    began_at, _, owner = (state.get(key) or "").partition(" ")
    if not (has_tools or began_at):
        return control.share
    thread = str(zlib.crc32(request.opening.encode(errors="replace")))
    # A request that continues a stored response does not show how its thread opened.
    own = has_tools and (owner in ("", thread) or Need.PREVIOUS_RESPONSE in request.needs)
    if began_at and (request.in_tool_loop or not own):
        share = min(share, float(began_at))
    if own:
        state.put(key, f"{share} {owner or thread}", LAST_CALL_TTL_S)
    return share
