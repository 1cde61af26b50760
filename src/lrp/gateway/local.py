"""A policy in the gateway's own process, which follows its store as policies are promoted."""

import asyncio
import logging
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from lrp.core.decision import Label, Offer
from lrp.core.prices import Price
from lrp.core.targets import Target, find_target
from lrp.errors import ConfigError, LrpError, UnknownGroup
from lrp.gateway.advice import Advice, Question, with_state
from lrp.gateway.groups import Deployment, target_of
from lrp.gateway.settings import Settings
from lrp.ledger.rows import Entry
from lrp.model.predictions import Prediction
from lrp.policy.config import Config
from lrp.policy.menu import Menu
from lrp.policy.policy import Policy
from lrp.policy.shared_state import open_state
from lrp.policy.source import live_folder
from lrp.policy.state import State

POLL_S = 0.5

Groups = Mapping[str, Sequence[Deployment]]

log = logging.getLogger("lrp.gateway")


def check_match(policy: Policy, groups: Groups) -> list[str]:
    """Return warnings on how a policy and the routed groups fit together.

    Raises:
        ConfigError: If the policy has no rules for a group, or knows none of its targets.
    """
    manifest, warnings = policy.bundle.manifest, []
    known = [card.target for card in manifest.targets]
    for name, deployments in groups.items():
        try:
            policy.config.group_name(name)
        except UnknownGroup:
            raise ConfigError(
                f"The policy has no rules for the group {name!r}, only for "
                f'{", ".join(policy.config.groups)}. Add it, or "*", under `groups` in lrp.yaml.'
            ) from None
        offered = list(dict.fromkeys(map(target_of, deployments)))
        unknown = [target for target in offered if find_target(target, known) is None]
        if len(unknown) == len(offered):
            raise ConfigError(
                f"The policy matches no deployment of the group {name!r}, which offers "
                f"{_names(offered)}. Set model_info.lrp_model to the policy's names: "
                f"{', '.join(target.model for target in known)}."
            )
        if unknown:
            warnings.append(f"The policy does not know {_names(unknown)} in the group {name!r}.")
        if not offered[0].matches(manifest.anchor):
            warnings.append(
                f"The group {name!r} starts with {offered[0]}, not the anchor {manifest.anchor}. "
                "The first target serves in shadow, and requests that cannot be predicted."
            )
    return warnings


def price_of(policy: Policy, group: str, offer: Offer) -> Price:
    """Return the price by which the policy judges an offer."""
    rules = policy.config.groups[policy.config.group_name(group)]
    return Menu(policy.bundle.manifest, policy.config, rules, [offer]).items[0].price


class LocalPolicy:
    """An `Adviser` round a `Policy`.

    Attributes:
        warnings: What an operator should hear at start.

    Raises:
        LrpError: If the policy cannot be loaded, or does not match the groups.
    """

    def __init__(self, settings: Settings, groups: Groups) -> None:
        self._settings, self._groups = settings, groups
        self._folder = live_folder(Path(settings.policy))
        self.policy, self.epoch = self._load(self._folder, None), 0
        self.warnings = check_match(self.policy, groups)
        self._workers = ThreadPoolExecutor(self.policy.config.inference_workers, "lrp-predict")
        self._stop = threading.Event()

    @property
    def state(self) -> State:
        return self.policy.state

    def follow(self) -> None:
        """If the policy is a store, switch to each policy that becomes live in it."""
        if self._folder != Path(self._settings.policy):
            threading.Thread(target=self._poll, name="lrp-store", daemon=True).start()

    def complete(self, group: str, offer: Offer) -> Offer:
        try:
            return replace(offer, price=price_of(self.policy, group, offer))
        except UnknownGroup:  # deciding will report it
            return offer

    def wants_feedback(self) -> bool:
        # Who served is given with each call, so only the latency gate has anything to learn.
        groups = self.policy.config.groups.values()
        return any(rules.latency_p95_ms_max is not None for rules in groups)

    def anchor(self, offered: Sequence[Target]) -> Target:
        anchor = self.policy.bundle.manifest.anchor
        return anchor if (at := find_target(anchor, offered)) is None else offered[at]

    async def advise(self, question: Question) -> Advice:
        policy, request, call = self.policy, question.request, question.call
        prediction, degraded = await self._predict(policy, question)
        decision = await with_state(
            policy.state, lambda: policy.decide(request, call, prediction, degraded=degraded)
        )
        return Advice(
            order=[decision.index, *decision.fallback_indexes],
            withheld=decision.recommended_index,
            label=str(decision.label),
            probability=decision.probability,
            version=policy.version,
            estimates=decision.estimates,
            signals=decision.signals,
        )

    async def observe(self, entry: Entry, conversation_key: str) -> None:
        def tell() -> None:
            for attempt in entry.attempts:
                self.policy.observe(
                    group=entry.group,
                    target=attempt.target,
                    status=attempt.status or 0,
                    latency_ms=attempt.latency_ms,
                    ttfb_ms=attempt.ttfb_ms,
                    conversation_key=conversation_key,
                )

        await with_state(self.state, tell)

    async def close(self) -> None:
        self._stop.set()
        self._workers.shutdown(wait=False, cancel_futures=True)

    async def _predict(
        self, policy: Policy, question: Question
    ) -> tuple[Prediction | None, Label | None]:
        try:
            if policy.bundle.featurizer.fast:
                return policy.predict(question.request, question.call), None
            # At the deadline, work that has not begun leaves the queue.
            work = self._workers.submit(policy.predict, question.request, question.call)
            async with asyncio.timeout(policy.config.deadline_ms / 1000):
                return await asyncio.wrap_future(work), None
        except TimeoutError:
            return None, Label.LATENCY_FALLBACK
        except Exception as error:  # whatever a backend raises, traffic must still be served
            log.error("Prediction failed (%s); using the strongest target.", type(error).__name__)
            return None, Label.EMBEDDING_FALLBACK

    def _load(self, folder: Path, before: Policy | None) -> Policy:
        def state(config: Config) -> State:
            same = before is not None and before.config.state_url == config.state_url
            return before.state if before and same else open_state(config)

        trust, signed = self._settings.trust or None, self._settings.require_signed
        return Policy.load(folder, trust=trust, require_signed=signed, state=state)

    def _poll(self) -> None:
        while not self._stop.wait(POLL_S):
            try:
                folder = live_folder(Path(self._settings.policy))
                if folder == self._folder:
                    continue
                self._folder = folder  # one that fails is tried once
                policy = self._load(folder, self.policy)
                warnings = check_match(policy, self._groups)
            except Exception as error:  # the thread must outlive any broken policy
                cause = error if isinstance(error, LrpError | OSError) else type(error).__name__
                log.error(
                    "Keeping policy %s; the new one is refused: %s", self.policy.version, cause
                )
                continue
            self.policy = policy
            self.epoch += 1
            log.warning("%s", " ".join([f"Now routing by policy {policy.version}.", *warnings]))


def _names(targets: Sequence[Target]) -> str:
    return ", ".join(map(str, targets))
