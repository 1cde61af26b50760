"""Follow what a site's learner has published. No request waits for the site, or fails with it."""

import logging
import math
import secrets
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress

from msgspec.structs import replace

from lrp.core.decision import Call
from lrp.core.targets import Target
from lrp.dialects.request import Request
from lrp.errors import ConfigError, LrpError
from lrp.policy.memory import Memory, State
from lrp.runtime.loading import PolicySource
from lrp.runtime.router import Plan, Router
from lrp.site.database import SiteDatabase
from lrp.site.folder import Site
from lrp.site.messages import Control
from lrp.site.policies import drop_unpacked, unpack_policy

POLL_S = 0.5
RETRY_S = 10.0
# A gateway that cannot read the site would miss a rollback. So it stops routing once the site has
# failed, or been silent, for this long.
FAILING_S, SILENT_S = 2.0, 15.0
_ANCHOR_ALONE = Control()

log = logging.getLogger("lrp.gateway")


class SiteRouter(Router):
    """A router that starts with no policy, and has whichever each group's `Control` names.

    Args:
        anchors: The anchor of each routed group.

    Attributes:
        secret: The key of the site's hashes. It is a stand-in until the site has been read.
    """

    def __init__(self, site: Site, anchors: Mapping[str, Target], state: State) -> None:
        super().__init__({}, make_state=lambda _: state)
        self.secret = secrets.token_bytes(32)
        self._database, self._anchors, self._memory = SiteDatabase(site), anchors, Memory(state)
        self._controls: dict[str, Control] = {}
        self._loaded: dict[str, str] = {}
        self._rollbacks: dict[str, int] = {}
        self._retry_at: dict[tuple[str, str], float] = {}
        self._valid_until, self._away = -math.inf, False
        self._stop = threading.Event()

    def control(self, group: str) -> Control:
        """Return how to treat a group now. Any policy that it names is loaded."""
        controls = self._controls if time.monotonic() < self._valid_until else {}
        return controls.get(group, _ANCHOR_ALONE)

    def memory_of(self, group: str) -> Memory:
        policy = self.policies.get(group)  # a request may outlast its policy
        return policy.decider.memory if policy else self._memory

    async def aplan(self, request: Request, call: Call, arrived: float | None = None) -> Plan:
        # No pin or tool loop from before a rollback may keep a conversation on the model at fault.
        if (rollbacks := self._rollbacks.get(call.group)) and call.conversation_key:
            call = replace(call, conversation_key=f"{call.conversation_key}/{rollbacks}")
        return await super().aplan(request, call, arrived)

    def follow(self) -> None:
        """Read the site now, and from then on in a thread."""

        def keep_polling() -> None:
            with closing(self._database):
                while not self._stop.wait(POLL_S):
                    self.poll()

        self.poll()
        threading.Thread(target=keep_polling, name="lrp-site", daemon=True).start()

    async def close(self) -> None:
        self._stop.set()

    def poll(self) -> None:
        """Take the site's latest word. It never raises."""
        try:
            with self._database.transaction():
                secret, controls = self._database.secret(), self._database.controls()
        except Exception as error:  # whatever it is, the thread must live to try again
            self._valid_until = min(self._valid_until, time.monotonic() + FAILING_S)
            if not self._away:
                log.error("%s The anchor serves until it is back.", _cause(error))
            self._away = True
            return
        if self._away:
            log.info("The site's database is back.")
        self.secret, self._away = secret, False
        wanted = {group: controls.get(group, _ANCHOR_ALONE) for group in self._anchors}
        # Groups with nothing to load come first, so that going back to the anchor waits for none.
        new = {g for g, each in wanted.items() if each.policy not in (None, self._loaded.get(g))}
        for group in sorted(wanted, key=new.__contains__):
            self._apply(group, wanted[group])
        self._valid_until = time.monotonic() + SILENT_S

    def _apply(self, group: str, control: Control) -> None:
        name = control.policy
        if name and (name == self._loaded.get(group) or self._switch(group, name)):
            self._controls = {**self._controls, group: control}
            return
        self._controls = {**self._controls, group: replace(control, policy=None)}
        if self._loaded.pop(group, None):
            self.policies = {g: policy for g, policy in self.policies.items() if g != group}
            log.info("The anchor now serves all of the group %r.", group)

    def _switch(self, group: str, name: str) -> bool:
        """Load a published policy and serve by it, or log why not."""
        if time.monotonic() < (retry_at := self._retry_at.get((group, name), 0)):
            return False
        try:
            source = PolicySource(unpack_policy(self._database, name, again=bool(retry_at)))
            self.sources = {**self.sources, group: source}
            policy = self.load(group, source.locate())
            anchor = policy.decider.candidates(Call(group=group)).anchor_target
            if not anchor.matches(self._anchors[group]):
                raise ConfigError("It was proved against another anchor than this gateway's.")
            history = self._database.changes(group)
        except Exception as error:
            self._retry_at[group, name] = time.monotonic() + RETRY_S
            self.counts.count("lrp_reload_total", "failed")
            if not retry_at:
                log.error("The anchor serves in place of the policy %s. %s", name, _cause(error))
            return False
        policy.warnings = []  # the learner has judged it on fresh grades since its report
        self._rollbacks[group] = sum(change.action == "rollback" for change in history)
        self.use(group, policy)
        self._loaded[group] = name
        self.counts.count("lrp_reload_total", "ok")
        self._retry_at.pop((group, name), None)
        log.info("The policy %s now routes the group %r.", name, group)
        with suppress(LrpError, OSError):
            drop_unpacked(self._database)
        return True


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, LrpError) else f"{type(error).__name__}."
