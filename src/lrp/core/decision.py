"""What goes into a decision, and what comes out."""

from collections.abc import Sequence
from enum import StrEnum
from numbers import Real
from typing import NamedTuple

import msgspec

from lrp.core.prices import RATES, Price
from lrp.core.targets import Target, as_target
from lrp.errors import InputError

ANY_GROUP = "*"

# Why a target cannot be chosen on its merits, though it may still be a last fallback.
UNTRAINED = "unknown_or_undertrained"


class Exclusion(StrEnum):
    """Why a target cannot take a request."""

    WINDOW = "context_window_too_small"
    OUTPUT_CAP = "output_cap_too_small"
    NO_IMAGES = "takes_no_images"
    NO_FILES = "takes_no_files"
    NO_AUDIO = "takes_no_audio"
    NO_TOOLS = "takes_no_tools"
    NO_SCHEMA = "takes_no_schema"
    NO_REASONING = "does_no_reasoning"
    PARAMETER = "refuses_a_parameter"
    TRANSLATION = "lost_in_translation"
    STORED_STATE = "stored_state"
    HOSTED_TOOL = "hosted_tool"
    UNKNOWN_FIELD = "unknown_field"
    UNKNOWN_CONTENT = "unknown_content"


class Label(StrEnum):
    """Why a target was chosen."""

    CHEAPEST_ABOVE_FLOOR = "lrp:cheapest-above-floor"
    VALUE_ABOVE_FLOOR = "lrp:value-above-floor"
    NO_CANDIDATE_MET_FLOOR = "lrp:no-candidate-met-floor"
    UNKNOWN_PRICING = "lrp:unknown-pricing"
    LATENCY_CONSTRAINED = "lrp:latency-constrained"
    LATENCY_UNKNOWN_EXCLUDED = "lrp:latency-unknown-excluded"
    ALWAYS_ANCHOR = "lrp:always-anchor"
    SINGLE_MODEL = "lrp:single-model"
    FIXED_MIX = "lrp:fixed-mix"
    CASCADE = "lrp:cascade"
    PROTECTED_WORKLOAD = "lrp:protected-workload"
    UNFAMILIAR = "lrp:unfamiliar"
    SHADOW = "lrp:shadow"
    DRIFT_SHADOW = "lrp:drift-shadow"
    PINNED = "lrp:pinned"
    TOOL_LOOP = "lrp:tool-loop"
    EXPLORE = "lrp:explore"
    EXPLORE_THOMPSON = "lrp:explore-thompson"
    EXPLORE_COLD_START = "lrp:explore-cold-start"
    UNCERTAIN = "lrp:uncertain"
    UNCERTAIN_UNAVAILABLE = "lrp:uncertain-unavailable"
    LATENCY_FALLBACK = "lrp:latency-fallback"
    EMBEDDING_FALLBACK = "lrp:embedding-fallback"
    NO_REQUEST_CONTENT = "lrp:no-request-content"
    IMAGE_PASSTHROUGH = "lrp:image-passthrough"
    NO_KNOWN_TARGET = "lrp:no-known-target"


# The request could have had a prediction, but that was late or raised an error.
PREDICTION_FAILED = (Label.LATENCY_FALLBACK, Label.EMBEDDING_FALLBACK)


class Offer(msgspec.Struct, frozen=True, cache_hash=True):
    """A target that the caller may use for this request. None is unknown, and is taken to fit.

    Attributes:
        target: A `Target`, or a model's name.
        price: The live price. None takes the policy's own; `Price()` says that it is unknown.
        context_window: Tokens of input and output together.
        accepts_files, accepts_audio: Only the anchor gets these where it is unknown.
        dialect: The one in which the target is called, if a request is translated for it.
        refuses: A parameter of this request that the target is known to refuse.
        doubtful: The fields that a catalogue supplied. What only they rule out still serves if
            nothing else can, and the provider gets to judge.
    """

    target: Target
    price: Price | None = None
    accepts_images: bool | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    accepts_tools: bool | None = None
    accepts_schema: bool | None = None
    accepts_reasoning: bool | None = None
    accepts_files: bool | None = None
    accepts_audio: bool | None = None
    dialect: str = ""
    refuses: str = ""
    doubtful: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "target", as_target(self.target))
        if not isinstance(price := Price() if self.price is None else self.price, Price):
            raise InputError("An offer's price must be an lrp.Price, such as Price(0.15, 0.60).")
        rates = (getattr(price, name) for name in RATES)
        for number in (*rates, self.context_window, self.max_output_tokens):
            if not isinstance(number, int | float | None | Real):  # the quick tests first
                raise InputError("An offer's prices and limits must be numbers.")


class CacheHit(msgspec.Struct, frozen=True):
    """Evidence of a live prompt cache.

    Attributes:
        target: Whose cache is warm. None means the target that last served the conversation.
        tokens: How many input tokens are cached. None means all of them.
    """

    target: Target | None = None
    tokens: int | None = None


class Call(msgspec.Struct, frozen=True, kw_only=True):
    """The circumstances of a request: all that a decision takes beside the request itself.

    Attributes:
        offers: The eligible targets in configured order. None offers every target of the bundle.
        workload: The request's workload. It takes the place of the one that is recognised.
        claimed_workload: The same from a source that is not trusted, such as a header. It can
            only raise the protection.
        key_from_opening: The conversation's key is only a hash of how it began.
        served: The target that answered the previous call of this conversation, if known.
        shadow: Serve the offers in their order, and only record what the policy would choose.
        dialect: The caller's: ``openai-chat``, ``openai-responses`` or ``anthropic``.
        lowers_cap: The caller sends each target the `max_tokens` of its estimate, if it has one.
        cascades: The caller can make several calls, and look at each whole answer.
        checks: The caller runs the team's check on each of those answers.
    """

    group: str = ANY_GROUP
    offers: Sequence[Offer] | None = None
    project: str = ""
    environment: str = ""
    workload: str = ""
    claimed_workload: str = ""
    conversation_key: str = ""
    key_from_opening: bool = False
    cache: CacheHit | None = None
    served: Target | None = None
    shadow: bool = False
    dialect: str = ""
    lowers_cap: bool = False
    cascades: bool = False
    checks: bool = False


class Estimate(msgspec.Struct, gc=False):
    """What is expected of one offered target. None is unknown.

    Attributes:
        index: The position among the offers.
        est_cost: In USD. With caches, the mean over the calls that this user turn should take.
        excluded_reason: Why the target could not be chosen on its merits, if so.
        tuned_cost: What the rule weighs against quality: the cost of the task with as much
            context as training requests had, and no cache.
        max_tokens: The output cap to send it, if it cannot take the request's own.
    """

    index: int
    provider: str
    model: str
    quality: float | None
    out_tokens: float | None
    est_cost: float | None
    spread: float | None = None
    latency_p95_ms: float | None = None
    excluded_reason: str | None = None
    tuned_cost: float | None = None
    max_tokens: int | None = None

    @property
    def target(self) -> Target:
        return Target(self.provider, self.model)


class Signals(NamedTuple):
    """A scalar summary of a request, by which traffic is compared with the training set.

    Attributes:
        difficulty: One minus the mean predicted quality of the bundle's targets.
    """

    input_tokens: int
    user_turns: int
    tool_count: int
    difficulty: float
    novelty: float
    topic: int


class Decision(msgspec.Struct, kw_only=True):
    """Where to send a request, and why.

    Attributes:
        index: The chosen target's position among the offers.
        label: A `Label`, unless the decision came from another service.
        fallback_indexes: The positions to try if it fails, in order.
        estimates: One per offer, in the order of the offers.
        probability: The chance with which this target was chosen; below 1 only in a fixed mix,
            and where the project explores.
        signals: None when no prediction was made.
        recommended_index: Under the two shadow labels, what the policy would have chosen.
        note: What the label leaves unsaid, such as why a tool loop had to move.
        lost_cache_share: The share of the input that the policy's choice must be sent uncached,
            and that would be cached if one target served everything.
    """

    index: int
    label: str
    fallback_indexes: list[int]
    estimates: list[Estimate]
    probability: float = 1.0
    signals: Signals | None = None
    recommended_index: int | None = None
    note: str = ""
    lost_cache_share: float = 0.0

    @property
    def provider(self) -> str:
        """Empty when the outcomes named no provider."""
        return self.estimates[self.index].provider

    @property
    def model(self) -> str:
        return self.estimates[self.index].model

    @property
    def target(self) -> Target:
        return self.estimates[self.index].target

    @property
    def own_target(self) -> Target:
        """The target that the policy goes on from. In shadow it is the one that it recommends."""
        held = self.recommended_index if self.label == Label.SHADOW else None
        return self.estimates[self.index if held is None else held].target

    @property
    def max_tokens(self) -> int | None:
        """The output cap to send in place of the request's. Set only under `Call.lowers_cap`."""
        return self.estimates[self.index].max_tokens

    @property
    def fallbacks(self) -> list[Target]:
        return [self.estimates[index].target for index in self.fallback_indexes]
