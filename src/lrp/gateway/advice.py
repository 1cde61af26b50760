"""What the gateway asks of a policy and gets back, wherever that policy runs."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from lrp.core.decision import Call, Estimate, Offer, Signals
from lrp.core.targets import Target
from lrp.dialects.request import Request
from lrp.errors import LrpError
from lrp.ledger.rows import Entry
from lrp.policy.state import MemoryState, State

T = TypeVar("T")


class PolicyError(LrpError):
    """The policy gave no usable answer."""


class Question(NamedTuple):
    """One request, with the eligible targets in `call.offers`.

    Attributes:
        body: The provider's part of the caller's body, as the guardrails left it.
        share_content: Whether `body` may leave this process.
        key_source: Where `call.conversation_key` comes from, in the wire's words.
    """

    request: Request
    call: Call
    dialect: str
    body: Mapping[str, Any]
    share_content: bool
    key_source: str

    def __repr__(self) -> str:
        return f"Question({self.request!r})"


class Advice(NamedTuple):
    """A policy's answer.

    Attributes:
        order: Positions among the offers: the choice, then its fallbacks.
        withheld: What the policy would have chosen, if it holds itself in shadow.
    """

    order: Sequence[int]
    withheld: int | None
    label: str | None
    probability: float | None
    version: str | None
    estimates: Sequence[Estimate]
    signals: Signals | None


class Adviser(Protocol):
    """A policy as the gateway uses it.

    Attributes:
        epoch: Changes when what `complete` and `anchor` return may have changed.
    """

    epoch: int

    @property
    def state(self) -> State:
        """Where the gateway keeps what it knows of conversations."""

    def complete(self, group: str, offer: Offer) -> Offer:
        """Return the offer with what the policy knows beyond LiteLLM, such as a price."""

    def anchor(self, offered: Sequence[Target]) -> Target:
        """Return the target that savings are measured against, given those of the group."""

    async def advise(self, question: Question) -> Advice:
        """Decide, or raise."""

    def wants_feedback(self) -> bool:
        """Say whether `observe` is of any use."""

    async def observe(self, entry: Entry, conversation_key: str) -> None:
        """Learn how the attempts of a request went. It never raises."""

    async def close(self) -> None:
        """Release threads and connections."""


async def with_state(state: State, work: Callable[[], T]) -> T:
    """Run work that touches `state`: at once if that is memory, else off the event loop."""
    return work() if isinstance(state, MemoryState) else await asyncio.to_thread(work)
