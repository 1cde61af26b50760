"""`Policy`: a bundle and a configuration, ready to route."""

import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from lrp.bundle.store import Bundle
from lrp.core.decision import Call, Decision, Label
from lrp.dialects.request import Body, Request, read_request
from lrp.model.predictions import Prediction
from lrp.policy.config import Config
from lrp.policy.decider import Decider, passthrough_label
from lrp.policy.drift import DriftMonitor, of_group
from lrp.policy.explanation import explain_decision
from lrp.policy.shared_state import open_state
from lrp.policy.source import load_policy, locate
from lrp.policy.state import State
from lrp.policy.wire import read_route_body

_BATCH_ROWS = 1024
_PLAIN_CALL = Call()

_log = logging.getLogger(__name__)


class Policy:
    """Decides which target serves a request. Thread-safe.

    Example:
        >>> policy = Policy.load("policy")
        >>> model = policy.route("What is 17 plus 26?").model

    Attributes:
        drift: One monitor of live traffic per configured group.
    """

    def __init__(self, bundle: Bundle, config: Config, state: State | None = None) -> None:
        self.bundle = bundle
        self.config = config
        self._decider = Decider(bundle.manifest, config, state)
        self.observe = self._decider.observe
        self.drift = {
            name: DriftMonitor(
                of_group(bundle.manifest.traffic, name, config.groups),
                rules.psi_threshold,
                rules.embedding_drift_threshold,
            )
            for name, rules in config.groups.items()
        }
        self._ensembled = {name for name, rules in config.groups.items() if rules.uses_ensemble}

    @classmethod
    def load(
        cls,
        path: Path | str,
        *,
        config: Path | str | Config | None = None,
        trust: Path | str | None = None,
        require_signed: bool = False,
        state: State | Callable[[Config], State] | None = None,
    ) -> Self:
        """Load a policy, checking every byte of its bundle. Nothing is downloaded.

        Args:
            path: A folder written by `lrp fit`, a store, or a bundle folder.
            config: Takes the place of the folder's `lrp.yaml`.
            trust: The trust store, which a signed bundle needs.
            state: Where pins and latency evidence live; by default as `state_url` says.

        Raises:
            BundleError, ConfigError: If either part is missing or wrong.
        """
        location = locate(path)
        if isinstance(config, Path | str):
            location, config = location._replace(config=Path(config)), None
        bundle, config = load_policy(
            location, config=config, trust=trust, require_signed=require_signed
        )
        state = open_state if state is None else state
        return cls(bundle, config, state(config) if callable(state) else state)

    @property
    def version(self) -> str:
        """The bundle's version."""
        return self.bundle.manifest.version

    @property
    def state(self) -> State:
        return self._decider.memory.state

    @property
    def uncertainty(self) -> Literal["ok", "unavailable", "disabled"]:
        """Whether the groups that need an ensemble have one."""
        if not self._ensembled:
            return "disabled"
        return "ok" if self.bundle.manifest.ensemble_size > 1 else "unavailable"

    def route(self, body: Body, call: Call | None = None) -> Decision:
        """Decide one request.

        Args:
            body: A prompt, a list of messages, or a Chat, Responses, Messages or `/route` dict.
            call: The group, the project and the targets on offer. By default, every target of
                the bundle is offered at the bundle's price.

        Raises:
            RoutingError: If the group is unknown, or no offered target can serve.
        """
        request, call = _read(body, call)
        return self.decide(request, call, self._predict_or_none(request, call))

    def route_batch(self, bodies: Iterable[Body], call: Call | None = None) -> list[Decision]:
        """Decide many requests, in order; faster than `route` on each."""
        return self.decide_batch([_read(body, call) for body in bodies])

    def explain(self, body: Body, call: Call | None = None) -> dict[str, Any]:
        """Return what `route` would decide, with the numbers behind it. No state changes."""
        request, call = _read(body, call)
        return self.explanation(request, call, self._predict_or_none(request, call))

    def predict(self, request: Request, call: Call) -> Prediction | None:
        """Run the model, which touches no state. None if the request is empty or has an image."""
        if passthrough_label(request):
            return None
        spread = bool(self._ensembled) and self.config.group_name(call.group) in self._ensembled
        return self.bundle.predictor.one(self.bundle.featurizer.one(request), spread=spread)

    def decide(
        self,
        request: Request,
        call: Call,
        prediction: Prediction | None,
        *,
        degraded: Label | None = None,
        commit: bool = True,
    ) -> Decision:
        """Turn a prediction into a decision. Without `commit`, nothing is stored or explored."""
        name = self.config.group_name(call.group)
        monitor = self.drift[name]
        decision = self._decider.decide(
            request,
            call,
            prediction,
            degraded=degraded,
            drifted=monitor.drifted and self.config.groups[name].auto_shadow_on_drift,
            commit=commit,
            explore=commit,
        )
        if commit and decision.signals and not request.in_tool_loop:
            monitor.add(decision.signals)
        return decision

    def decide_batch(self, items: list[tuple[Request, Call]]) -> list[Decision]:
        """Predict and decide requests that are already read."""
        decisions = []
        for start in range(0, len(items), _BATCH_ROWS):
            chunk = items[start : start + _BATCH_ROWS]
            features = self.bundle.featurizer.batch([request for request, _ in chunk])
            predictions = self.bundle.predictor.batch(features, spread=bool(self._ensembled))
            for (request, call), prediction in zip(chunk, predictions.rows(), strict=True):
                usable = None if passthrough_label(request) else prediction
                decisions.append(self.decide(request, call, usable))
        return decisions

    def explanation(
        self,
        request: Request,
        call: Call,
        prediction: Prediction | None,
        *,
        degraded: Label | None = None,
    ) -> dict[str, Any]:
        """Explain the decision for a prediction. No state changes."""
        decision = self.decide(request, call, prediction, degraded=degraded, commit=False)
        menu = self._decider.menu(call)
        self._decider.add_latencies(call.group, menu.rules, decision.estimates)
        value, terms = menu.rules.quality_value_usd, None
        if prediction is not None:
            value *= self._decider.value_scale(request, prediction)
            terms = self.bundle.predictor.explain(self.bundle.featurizer.one(request))
        columns = [item.column for item in menu.items]
        contributions = [[] if terms is None or c is None else terms[c] for c in columns]
        return explain_decision(
            decision, call, menu.rules, value=value, contributions=contributions
        )

    def _predict_or_none(self, request: Request, call: Call) -> Prediction | None:
        self.config.group_name(call.group)
        try:
            return self.predict(request, call)
        except Exception as error:  # whatever a backend raises, traffic must still be served
            _log.error("Prediction failed (%s); using the strongest target.", type(error).__name__)
            return None


def _read(body: Body, call: Call | None) -> tuple[Request, Call]:
    if isinstance(body, Mapping) and "targets" in body and "group" in body:
        request, own_call = read_route_body(body)
        return request, call or own_call
    return read_request(body), call or _PLAIN_CALL
